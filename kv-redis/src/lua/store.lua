-- Writes what was decided, and replies with the receipt.

-- A receipt keeps the records that the batch found, unless they are larger than this.
local RECEIPT_BYTES = 262144

-- The members to add to and remove from the index and the expiry set.
local come, gone, timed_now, timed_before
for address, present in pairs(listed) do
  if present then
    come = come or {}
    local length = #come
    come[length + 1], come[length + 2] = '0', address
  else
    gone = gone or {}
    gone[#gone + 1] = address
  end
end
for address, deadline in pairs(timed) do
  if deadline > 0 then
    timed_now = timed_now or {}
    local length = #timed_now
    timed_now[length + 1], timed_now[length + 2] = format('%d', math.min(deadline, NEVER)), address
    if deadline < due then due = deadline end
  else
    timed_before = timed_before or {}
    timed_before[#timed_before + 1] = address
  end
end

-- A full server lets a script run to its end if its first write is a deletion.
if not grows then call('HDEL', DATA, PLACEHOLDER) end
-- Nothing may fail once the log has an entry. These change nothing, but fail as the writes after
-- that would: on a key of another type, or for want of a permission.
if come or gone then call('ZADD', INDEX, 'XX', '0', PLACEHOLDER) end
if timed_now or timed_before then call('ZADD', EXPIRY, 'XX', '9007199254740992', PLACEHOLDER) end
if not (redis.acl_check_cmd and redis.acl_check_cmd('HSET', DATA, '', '')) then
  call('HSET', DATA, '!state', state)
end
if gone or timed_before or not receipt then call('ZREM', EXPIRY, '') end
if grows and (gone or not receipt) then call('HDEL', DATA, PLACEHOLDER) end
-- A writer that could not sweep or trim would fill the server.
if not receipt then
  call('ZRANGE', EXPIRY, '0', '0')
  call('XTRIM', LOG, 'MINID', '0')
end

if items > 1 then
  issued = revision
  if quiet == 0 then
    --#include append
  end
end

if come then call('ZADD', INDEX, unpack(come)) end
if gone then call('ZREM', INDEX, unpack(gone)) end
if timed_now then call('ZADD', EXPIRY, unpack(timed_now)) end
if timed_before then call('ZREM', EXPIRY, unpack(timed_before)) end
if sweeping then due = tonumber(call('ZRANGE', EXPIRY, '0', '0', 'WITHSCORES')[2]) or NEVER end

local wants_trim = (open_events * 16 >= max_events or open_bytes * 16 >= max_bytes) and 1 or 0
local reply = encode('<dddc1dddHHB', sequence, now, keep_until, 'A', due, issued, first, swept, decided, wants_trim)
receipt = reply
if outcomes or found then
  found = found or {}
  found[1] = outcomes and table.concat(outcomes) or ''
  reply = receipt .. cmsgpack.pack(found)
  receipt = #reply <= RECEIPT_BYTES and reply or receipt .. cmsgpack.pack({ found[1] })
end
if count > 0 then
  fields[size + 1], fields[size + 2] = writer, receipt
  size = size + 2
end
fields[2] = encode(STATE, version, epoch, shards, max_events, max_bytes, last, check, due, open_events,
  open_bytes, issued, marked, largest, trimmed)
call('HSET', DATA, unpack(fields, 1, size))
if gone then call('HDEL', DATA, unpack(gone)) end
return reply
