-- Writes what `apply.lua` decided.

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

if items > 0 then
  local packed = cmsgpack.pack(events)
  -- A reader takes whole entries, so a large batch gets one for each event.
  local apart = #packed > 1048576
  for through = apart and first or revision, revision do
    local from = apart and through or first
    if apart then
      local item = (from - first) * 3
      packed = cmsgpack.pack({ unpack(events, item + 1, item + 3) })
    end
    local entry = encode(ENTRY, last, check, from, now) .. packed
    call('XADD', LOG, format('%d', through), 'kv', entry)
    last, check, open_bytes = through, now % 256, open_bytes + #entry
  end
  open_events = open_events + items / 3
end

if relists then
  local added, removed = {}, {}
  for address, present in pairs(listed) do
    if present then
      local size = #added
      added[size + 1], added[size + 2] = '0', address
    else
      removed[#removed + 1] = address
    end
  end
  if added[1] then call('ZADD', INDEX, unpack(added)) end
  if removed[1] then call('ZREM', INDEX, unpack(removed)) end
end

if retimes then
  local added, removed = {}, {}
  for address, deadline in pairs(timed) do
    if deadline > 0 then
      local size = #added
      added[size + 1], added[size + 2] = format('%d', math.min(deadline, NEVER)), address
      if deadline < due then due = deadline end
    else
      removed[#removed + 1] = address
    end
  end
  if added[1] then call('ZADD', EXPIRY, unpack(added)) end
  if removed[1] then call('ZREM', EXPIRY, unpack(removed)) end
end
if sweeping then due = tonumber(call('ZRANGE', EXPIRY, '0', '0', 'WITHSCORES')[2]) or NEVER end

local fields, size, removed = { '!state', '', '', '' }, 2, nil
for address, record in pairs(latest) do
  if record then
    fields[size + 1], fields[size + 2] = address, record
    size = size + 2
  else
    removed = removed or {}
    removed[#removed + 1] = address
  end
end
if open_events * 16 >= max_events or open_bytes * 16 >= max_bytes then
  local segments, kept_events, kept_bytes = close_segment(last, open_events, open_bytes)
  drop_segments(segments, kept_events, kept_bytes, max_events, max_bytes)
  fields[size + 1], fields[size + 2] = '!segments', encode_segments(segments)
  size, open_events, open_bytes = size + 2, 0, 0
end
fields[2] =
  encode(STATE, version, epoch, shards, max_events, max_bytes, last, check, due, open_events, open_bytes)
call('HSET', DATA, unpack(fields, 1, size))
if removed then call('HDEL', DATA, unpack(removed)) end

reply[1] = encode('<c1dd', 'A', now, due) .. summary
return reply
