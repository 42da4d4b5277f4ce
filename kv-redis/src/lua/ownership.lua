-- Reads the shard's state, or false if there is none, and ends the script if a key is not ours.

local function kind_of(key) return call('TYPE', key).ok end
local function foreign(key) return redis.error_reply('KVFOREIGN ' .. key) end

local data_kind = kind_of(DATA)
local state = data_kind == 'hash' and call('HGET', DATA, '!state')
if data_kind ~= 'none' and not state then return foreign(DATA) end
-- The client says what is wrong with a state that this version cannot read.
if state and (string.byte(state) ~= VERSION or #state ~= STATE_BYTES) then
  return { now, state, 0 }
end

-- Eviction can take the data and leave the rest.
local remains = false
for _, key in ipairs({ INDEX, EXPIRY, LOG }) do
  local kind = kind_of(key)
  if kind ~= 'none' then
    if kind ~= (key == LOG and 'stream' or 'zset') then return foreign(key) end
    if not state and key == LOG then
      local newest = call('XREVRANGE', LOG, '+', '-', 'COUNT', '1')[1]
      if not newest or newest[2][1] ~= 'kv' then return foreign(key) end
    elseif not state and not call('ZSCORE', key, PLACEHOLDER) then
      return foreign(key)
    end
    remains = true
  end
end
