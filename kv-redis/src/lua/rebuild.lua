-- One step in rebuilding an index or expiry set that was evicted or deleted. Gives the cursor of
-- the next step, or '0' after the last. A set counts as whole once it has its placeholder.
--
-- ARGV: the cursor, at first '0'.

--#include layout
--#include state

local shard = decode_state(call('HGET', DATA, '!state'))
if not shard or shard.version ~= VERSION then return '0' end
if call('ZSCORE', INDEX, PLACEHOLDER) and call('ZSCORE', EXPIRY, PLACEHOLDER) then return '0' end

local width = math.min(64, math.ceil(SCRIPT_BYTES / (shard.largest + 1)))
local cursor, found = unpack(call('HSCAN', DATA, ARGV[1], 'COUNT', width))
for i = 1, #found, 2 do
  local address, record = found[i], found[i + 1]
  local is_entry = string.sub(address, 1, 1) ~= '!'
  if is_entry or string.sub(address, 1, 3) == '!w:' then
    if is_entry then call('ZADD', INDEX, '0', address) end
    local deadline = #record >= RECORD_BYTES and decode('<d', record, 17) or 0
    if deadline > 0 then call('ZADD', EXPIRY, format('%d', math.min(deadline, NEVER)), address) end
  end
end

if cursor == '0' then
  call('ZADD', INDEX, '0', PLACEHOLDER)
  call('ZADD', EXPIRY, format('%d', NEVER), PLACEHOLDER)
  shard.due = 0
  call('HSET', DATA, '!state', encode_state(shard))
end
return cursor
