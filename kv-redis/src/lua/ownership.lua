-- Reads the shard's state, or false if there is none, and ends the script if a key is not ours.

--#include state

local function kind_of(key) return call('TYPE', key).ok end
local function foreign(key) return redis.error_reply('KVFOREIGN ' .. key) end

local data_kind = kind_of(DATA)
local state = data_kind == 'hash' and call('HGET', DATA, '!state')
if data_kind ~= 'none' and not state then return foreign(DATA) end
local shard = decode_state(state)
-- The client says what is wrong with a state that this version cannot read.
if state and not shard then return { now, state } end

-- Eviction can take the data and leave the rest.
for _, key in ipairs({ INDEX, EXPIRY, LOG, VALUES }) do
  local kind, is_stream = kind_of(key), key == LOG or key == VALUES
  if kind ~= 'none' then
    if kind ~= (is_stream and 'stream' or 'zset') then return foreign(key) end
    if not state and is_stream then
      local newest = call('XREVRANGE', key, '+', '-', 'COUNT', '1')[1]
      if newest and string.sub(newest[2][1], 1, 2) ~= 'kv' then return foreign(key) end
    elseif not state and not call('ZSCORE', key, PLACEHOLDER) then
      return foreign(key)
    end
  end
end
