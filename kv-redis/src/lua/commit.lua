-- Writes what was decided, and replies with the receipt.

-- A full server lets a script run to its end if its first write is a deletion.
if not grows then call('HDEL', DATA, PLACEHOLDER) end
-- These change nothing, but fail on a key of another type, or for want of a permission.
local relists, retimes = next(listed), next(timed)
if relists then call('ZADD', INDEX, 'XX', '0', PLACEHOLDER) end
if retimes then call('ZADD', EXPIRY, 'XX', '9007199254740992', PLACEHOLDER) end
if not receipt then
  call('HSET', DATA, '!state', state)
  call('HDEL', DATA, PLACEHOLDER)
  call('ZREM', EXPIRY, '')
  call('ZRANGE', EXPIRY, '0', '0')
  call('XTRIM', LOG, 'MINID', '0')
end

if items > 1 then
  -- A reader takes whole entries, so a batch that displaces large values gets one for each event.
  local apart = old_bytes > 1048576
  for through = apart and first or revision, revision do
    local entry, from = events, first
    if apart then
      local before = 1 + (through - first) * 3
      entry, from = { unpack(events, before, before + 3) }, through
    end
    entry[1] = encode(ENTRY, last, check, from, now)
    entry = cmsgpack.pack(entry)
    call('XADD', LOG, format('%d', through), 'kv', entry)
    last, check, open_bytes = through, now % 256, open_bytes + #entry
  end
  open_events = open_events + revision - first + 1
end

local gone
if relists then
  local added = {}
  for address, present in pairs(listed) do
    if present then
      local length = #added
      added[length + 1], added[length + 2] = '0', address
    else
      gone = gone or {}
      gone[#gone + 1] = address
    end
  end
  if added[1] then call('ZADD', INDEX, unpack(added)) end
  if gone then call('ZREM', INDEX, unpack(gone)) end
end

if retimes then
  local added, removed = {}, {}
  for address, deadline in pairs(timed) do
    if deadline > 0 then
      local length = #added
      added[length + 1], added[length + 2] = format('%d', math.min(deadline, NEVER)), address
      if deadline < due then due = deadline end
    else
      removed[#removed + 1] = address
    end
  end
  if added[1] then call('ZADD', EXPIRY, unpack(added)) end
  if removed[1] then call('ZREM', EXPIRY, unpack(removed)) end
end
if sweeping then due = tonumber(call('ZRANGE', EXPIRY, '0', '0', 'WITHSCORES')[2]) or NEVER end

if open_events * 16 >= max_events or open_bytes * 16 >= max_bytes then
  --#include segments
  local segments, kept_events, kept_bytes = close_segment(last, open_events, open_bytes)
  drop_segments(segments, kept_events, kept_bytes, max_events, max_bytes)
  fields[size + 1], fields[size + 2] = '!segments', encode_segments(segments)
  size, open_events, open_bytes = size + 2, 0, 0
end

receipt = encode('<dddc1ddH', sequence, now, keep_until, 'A', due, first, swept)
if outcomes then receipt = receipt .. table.concat(outcomes) end
if count > 0 then
  fields[size + 1], fields[size + 2] = writer, receipt
  size = size + 2
end
fields[2] =
  encode(STATE, version, epoch, shards, max_events, max_bytes, last, check, due, open_events, open_bytes)
call('HSET', DATA, unpack(fields, 1, size))
if gone then call('HDEL', DATA, unpack(gone)) end

if not rejections then return receipt end
rejections[1] = receipt
return rejections
