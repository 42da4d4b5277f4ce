-- One step in trimming the log. Gives the number of events removed, and 1 if there may be more.
--
-- ARGV: the goal, as `trim.rs` names it; how many times the bounds on events and on bytes a
-- checkpoint can hold; then the checkpoints' revisions in rising order, or 'all' if they are unknown.
--
-- The log goes a segment at a time, so that it need not be read. A segment is its last revision,
-- and its count of events and of bytes.

--#include layout
--#include state

local SMALL_LOG = 65536

local shard = decode_state(call('HGET', DATA, '!state'))
if not shard or shard.version ~= VERSION then return { 0, 0 } end
local goal, stored = ARGV[1], call('HGET', DATA, '!segments') or ''

local segments, events, bytes = {}, shard.open_events, shard.open_bytes
for at = 1, #stored - 23, 24 do
  local segment = { decode('<ddd', stored, at) }
  if segment[1] > 0 and segment[1] <= shard.last then
    segments[#segments + 1] = segment
    events, bytes = events + segment[2], bytes + segment[3]
  end
end
if shard.open_events > 0 then segments[#segments + 1] = { shard.last, shard.open_events, shard.open_bytes } end
local events_before, trimmed_before = events, shard.trimmed
if goal == 'everything' then segments, events, shard.trimmed = {}, 0, shard.last end
local room = goal == 'room' and math.max(bytes / 2, SMALL_LOG)

local hold = 4
local function is_surplus(through, count, size)
  if room then return bytes > room end
  -- A checkpoint that has lagged holds nothing.
  while (tonumber(ARGV[hold]) or NEVER) < shard.trimmed do hold = hold + 1 end
  local is_held = ARGV[hold] == 'all' or (tonumber(ARGV[hold]) or NEVER) < through
  return events - count >= shard.max_events * (is_held and ARGV[2] or 1)
    or bytes - size >= shard.max_bytes * (is_held and ARGV[3] or 1)
end

-- The work is limited, since a lagging checkpoint frees ten times the usual at once.
local has_more = false
for step = 1, 8 do
  local oldest = segments[1]
  if not segments[2] or not is_surplus(unpack(oldest, 1, 3)) then break end
  table.remove(segments, 1)
  shard.trimmed, events, bytes, has_more = oldest[1], events - oldest[2], bytes - oldest[3], step == 8
end

local oldest, read_bytes = goal ~= 'segments' and segments[1], 0
while oldest and not has_more do
  local from, to = format('%d', shard.trimmed + 1), format('%d', oldest[1])
  local entry = call('XRANGE', LOG, from, to, 'COUNT', '1')[1]
  if not entry then break end
  local through, fields = tonumber(string.match(entry[1], '^%d+')), entry[2]
  local count = (#cmsgpack.unpack(fields[2]) - 1) / (fields[1] == 'kv' and 3 or 1)
  local size = count > 0 and #fields[2] + (fields[4] or 0) or 0
  if not is_surplus(through, count, size) then break end
  shard.trimmed, events, bytes = through, events - count, bytes - size
  oldest[2], oldest[3] = oldest[2] - count, oldest[3] - size
  read_bytes = read_bytes + #fields[2] + 2048
  has_more = read_bytes > SCRIPT_BYTES
end

local is_segment_full = shard.open_events * 16 >= shard.max_events or shard.open_bytes * 16 >= shard.max_bytes
if shard.trimmed == trimmed_before and not is_segment_full then return { 0, 0 } end

-- A deletion comes first, so that a full server runs the rest.
call('HDEL', DATA, PLACEHOLDER)
call('XTRIM', LOG, 'MINID', format('%d', shard.trimmed + 1))
call('XTRIM', VALUES, 'MINID', format('%d', shard.trimmed + 1))
for i, segment in ipairs(segments) do segments[i] = encode('<ddd', unpack(segment, 1, 3)) end
shard.open_events, shard.open_bytes = 0, 0
call('HSET', DATA, '!state', encode_state(shard), '!segments', table.concat(segments))
return { events_before - events, has_more and 1 or 0 }
