-- Appends the events to the log. Every watcher reads the log, so a large entry goes to the stream
-- of values, and the log gets only its outline: its header and addresses.

-- A reader takes an entry whole or not at all, so one has this much at most, or one event.
local ENTRY_BYTES = 65536
local INLINE_BYTES = 1024

-- An entry is `events[start]` to `events[stop]`. Its header takes the place before its first event.
local start, from = 1, first
while start < items do
  local stop, bytes = start, 0
  repeat
    local more = bytes + #events[stop + 1] + #events[stop + 2] + #events[stop + 3]
    if more > ENTRY_BYTES and stop > start then break end
    stop, bytes = stop + 3, more
  until stop == items
  local event_count, is_only = (stop - start) / 3, start == 1 and stop == items
  local through = from + event_count - 1

  local id, header = format('%d', through), encode(ENTRY, last, check, from, now)
  if marks then header = header .. table.concat(marks, '', from - first + 1, math.min(through - first + 1, #marks)) end
  events[start] = header

  if is_only and bytes <= INLINE_BYTES then
    local body = cmsgpack.pack(events)
    call('XADD', LOG, id, 'kv', body)
    bytes = #body
  else
    -- A key of another type must fail the script before the log has an entry.
    if start == 1 then call('XRANGE', VALUES, '0', '0') end
    local outline = { header }
    for event = 1, event_count do outline[event + 1] = events[start + event * 3 - 2] end
    outline = cmsgpack.pack(outline)
    call('XADD', LOG, id, 'kv-outline', outline, 'bytes', format('%d', bytes))
    -- Packing would make Lua hash every record again, which costs a tenth of a batch. A stream takes
    -- its items in pairs, so an empty one may have to come first.
    events[start - 1] = ''
    call('XADD', VALUES, id, 'kv', unpack(events, start - event_count % 2, stop))
    bytes = bytes + #outline
  end
  last, check, open_bytes, start, from = through, now % 256, open_bytes + bytes, stop, through + 1
end
open_events = open_events + revision - first + 1
