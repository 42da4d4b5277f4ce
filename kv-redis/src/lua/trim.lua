-- Trims the log to its bounds, entry by entry, up to 1,024 entries a call. Gives the number of
-- events removed.
--
-- ARGV: '1' to make room on a full server, by halving a log of more than 64 KiB.

--#include layout
--#include segments

local state = call('HGET', DATA, '!state')
if not state or string.byte(state) ~= VERSION or #state ~= STATE_BYTES then return 0 end
local fields = { decode(STATE, state) }
local max_events, max_bytes = fields[4], fields[5]

local segments, total_events, total_bytes = close_segment(fields[6], fields[9], fields[10])
if ARGV[1] == '1' then max_bytes = math.min(max_bytes, math.max(total_bytes / 2, 65536)) end
if total_events <= max_events and total_bytes <= max_bytes then return 0 end

-- A deletion comes first, so that a full server runs the rest.
call('HDEL', DATA, PLACEHOLDER)
local events, bytes = drop_segments(segments, total_events, total_bytes, max_events, max_bytes)
local oldest = segments[1]
for _ = 1, 1024 do
  local entry = oldest and call('XRANGE', LOG, '-', format('%d', oldest[1] - 1), 'COUNT', '1')[1]
  if not entry then break end
  local through, body = tonumber(string.match(entry[1], '^%d+')), entry[2][2]
  local count = (#cmsgpack.unpack(body) - 1) / 3
  local size = count > 0 and #body or 0
  if events - count < max_events and bytes - size < max_bytes then break end
  call('XTRIM', LOG, 'MINID', format('%d', through + 1))
  events, bytes = events - count, bytes - size
  oldest[2], oldest[3] = oldest[2] - count, oldest[3] - size
end

if events < total_events then
  fields[9], fields[10] = 0, 0
  call('HSET', DATA, '!state', encode(STATE, unpack(fields, 1, 10)), '!segments', encode_segments(segments))
end
return total_events - events
