-- Appends the events to the log. Every watcher reads the log, so a large entry goes to the stream
-- of values, and the log gets only its outline: its header and addresses.

-- A reader takes an entry whole or not at all, so one has this much at most, or one event.
local ENTRY_BYTES = 65536
local INLINE_BYTES = 1024

local from, is_split = first, read_bytes + written_bytes > ENTRY_BYTES
-- A key of another type must fail the script before the log has an entry.
if is_split then call('XRANGE', VALUES, '0', '0') end
while from <= revision do
  local entry, through = events, revision
  if is_split then
    local start = 1 + (from - first) * 3
    local stop, bytes = start, 0
    while stop < items do
      bytes = bytes + #events[stop + 1] + #events[stop + 2] + #events[stop + 3]
      if bytes > ENTRY_BYTES and stop > start then break end
      stop = stop + 3
    end
    entry, through = { unpack(events, start, stop) }, from + (stop - start) / 3 - 1
  end

  entry[1] = encode(ENTRY, last, check, from, now)
  if continued then
    local marks = {}
    for event = from, through do marks[#marks + 1] = continued[event] and '+' or '.' end
    entry[1] = entry[1] .. table.concat(marks)
  end
  local id, body = format('%d', through), cmsgpack.pack(entry)
  if #body <= INLINE_BYTES then
    call('XADD', LOG, id, 'kv', body)
  else
    if not is_split then call('XRANGE', VALUES, '0', '0') end
    local outline = { entry[1] }
    for event = 1, through - from + 1 do outline[event + 1] = entry[event * 3 - 1] end
    outline = cmsgpack.pack(outline)
    call('XADD', LOG, id, 'kv-outline', outline, 'bytes', format('%d', #body))
    call('XADD', VALUES, id, 'kv', body)
    open_bytes = open_bytes + #outline
  end
  last, check, open_bytes, from = through, now % 256, open_bytes + #body, through + 1
end
open_events = open_events + revision - first + 1
