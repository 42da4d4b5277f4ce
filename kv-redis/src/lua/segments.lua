-- The log is trimmed a segment at a time, so that no write has to read it. A segment is its last
-- revision, and its count of events and of bytes.

-- Closes the open segment. Gives all segments, oldest first, and their totals.
local function close_segment(last, open_events, open_bytes)
  local stored = call('HGET', DATA, '!segments') or ''
  local segments, events, bytes = {}, open_events, open_bytes
  for at = 1, #stored - 23, 24 do
    local segment = { decode('<ddd', stored, at) }
    if segment[1] > 0 and segment[1] <= last then
      segments[#segments + 1] = segment
      events, bytes = events + segment[2], bytes + segment[3]
    end
  end
  if open_events > 0 then segments[#segments + 1] = { last, open_events, open_bytes } end
  return segments, events, bytes
end

-- Drops old segments while the rest still fills a bound. Gives the totals that remain.
local function drop_segments(segments, events, bytes, max_events, max_bytes)
  local through
  while segments[2] and (events - segments[1][2] >= max_events or bytes - segments[1][3] >= max_bytes) do
    local oldest = table.remove(segments, 1)
    through, events, bytes = oldest[1], events - oldest[2], bytes - oldest[3]
  end
  if through then call('XTRIM', LOG, 'MINID', format('%d', through + 1)) end
  return events, bytes
end

local function encode_segments(segments)
  local parts = {}
  for i, segment in ipairs(segments) do
    parts[i] = encode('<ddd', segment[1], segment[2], segment[3])
  end
  return table.concat(parts)
end
