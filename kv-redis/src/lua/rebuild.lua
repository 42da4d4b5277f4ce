-- One step in rebuilding an index or expiry set that was evicted or deleted. Gives the cursor of
-- the next step, or '0' after the last. A set counts as whole once it has its placeholder.
--
-- ARGV: the cursor, at first '0'.

--#include layout

local state = call('HGET', DATA, '!state')
if not state or string.byte(state) ~= VERSION or #state ~= STATE_BYTES then return '0' end
if call('ZSCORE', INDEX, PLACEHOLDER) and call('ZSCORE', EXPIRY, PLACEHOLDER) then return '0' end

local cursor, found = unpack(call('HSCAN', DATA, ARGV[1], 'COUNT', '64'))
for i = 1, #found, 2 do
  local address, record = found[i], found[i + 1]
  if address ~= '!state' and address ~= '!segments' then
    if string.sub(address, 1, 1) ~= '!' then call('ZADD', INDEX, '0', address) end
    local deadline = #record >= RECORD_BYTES and decode('<d', record, 17) or 0
    if deadline > 0 then call('ZADD', EXPIRY, format('%d', math.min(deadline, NEVER)), address) end
  end
end

if cursor == '0' then
  call('ZADD', INDEX, '0', PLACEHOLDER)
  call('ZADD', EXPIRY, format('%d', NEVER), PLACEHOLDER)
  local fields = { decode(STATE, state) }
  fields[8] = 0
  call('HSET', DATA, '!state', encode(STATE, unpack(fields, 1, 10)))
end
return cursor
