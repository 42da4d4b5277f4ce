-- Creates the shard if it is missing. Gives the time, the state, and 1 if it is new.
--
-- ARGV: the two halves of the epoch, the shard count and the two history bounds for a new shard;
-- '1' to store those bounds in an existing shard as well.

--#include layout
--#include ownership

local epoch, shards = encode('<I4I4', ARGV[1], ARGV[2]), ARGV[3]
local max_events, max_bytes = tonumber(ARGV[4]), tonumber(ARGV[5])

if state then
  local fields = { decode(STATE, state) }
  if ARGV[6] == '1' and (fields[4] ~= max_events or fields[5] ~= max_bytes) then
    fields[4], fields[5] = max_events, max_bytes
    state = encode(STATE, unpack(fields, 1, 10))
    call('HSET', DATA, '!state', state)
  end
  return { now, state, 0 }
end

if remains then call('UNLINK', INDEX, EXPIRY, LOG) end
call('ZADD', INDEX, '0', PLACEHOLDER)
call('ZADD', EXPIRY, format('%d', NEVER), PLACEHOLDER)
-- An entry that follows nothing: a reader of an earlier log that meets it knows of the wipe.
call('XADD', LOG, format('%d', now), 'kv', cmsgpack.pack({ encode(ENTRY, 0, 0, now + 1, now) }))
state = encode(STATE, VERSION, epoch, shards, max_events, max_bytes, now, now % 256, NEVER, 0, 0)
call('HSET', DATA, '!state', state)
return { now, state, 1 }
