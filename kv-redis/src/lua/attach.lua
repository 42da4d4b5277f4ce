-- Finds the shard, or creates it, and brings its format and lineage up to date.
--
-- `attach.rs` builds the arguments. The reply is the time; the state as it is stored, or false; the
-- lineage; whether the shard is new; and whether all is stored that should be.

--#include layout
--#include ownership

local creates, updates, durability, lost = ARGV[1] == '1', ARGV[2], ARGV[3], ARGV[4]
local handle_floor, known_step_at, new_step_by = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local replaces_bounds, max_events, max_bytes = ARGV[8] == '1', tonumber(ARGV[9]), tonumber(ARGV[10])

local created = not state
if created and not creates then return { now, false } end
if created then
  shard = decode_state(string.char(VERSION) .. string.rep('\0', STATE_BYTES - 1))
  shard.shards, shard.epoch = ARGV[11], encode('<I4I4', ARGV[12], ARGV[13])
  shard.last, shard.check, shard.issued, shard.due = now, now % 256, now, NEVER
end
if created or replaces_bounds then shard.max_events, shard.max_bytes = max_events, max_bytes end
local migrates = shard.version ~= VERSION
shard.version = VERSION

--#include lineage

-- No two lineages of one shard may share a mark, even if the clock is set back.
if lineage ~= stored_lineage then shard.marked = math.max(now, shard.marked + 1) end
local new_state = encode_state(shard)

local function store()
  if created then
    -- A full server refuses this, and would run the rest if a deletion came first.
    call('ZADD', INDEX, 'XX', '0', PLACEHOLDER)
    call('UNLINK', INDEX, EXPIRY, LOG)
    call('ZADD', INDEX, '0', PLACEHOLDER)
    call('ZADD', EXPIRY, format('%d', NEVER), PLACEHOLDER)
    -- An entry that follows nothing: a reader of an earlier log that meets it knows of the wipe.
    call('XADD', LOG, format('%d', now), 'kv', cmsgpack.pack({ encode(ENTRY, 0, 0, now + 1, now) }))
  else
    call('HDEL', DATA, PLACEHOLDER)
  end
  if created or migrates then
    call('UNLINK', VALUES)
    call('XADD', VALUES, 'MAXLEN', '0', '1', 'kv', '')
  end
  call('HSET', DATA, '!state', new_state, '!lineage', lineage)
  state = new_state
end

if new_state ~= state and not (migrates and updates == 'unless-converting') then
  if created or replaces_bounds or updates == 'always' then store() else pcall(store) end
end
return { now, state, lineage, created and 1 or 0, state == new_state and 1 or 0 }
