-- One page of a listing. Gives the time; the state; the bound at which the next page starts, or
-- false; the addresses; and the records of the first so many of them.
--
-- ARGV: the first and the last bound, as ZRANGE takes them; the most addresses to give; '1' to go
-- backwards; '1' to leave the values out. For a whole kind of scope, also the first key that is
-- wanted in each scope, and the first after that which is not.

--#include layout
--#include state
--#include fetch

local from, to, most, backward, low, high = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1', ARGV[6], ARGV[7]

local state = call('HGET', DATA, '!state')
local shard = decode_state(state)
if not shard then return { now, state, false, '\144', '\144' } end
if not call('ZSCORE', INDEX, PLACEHOLDER) then return redis.error_reply('KVMISSING ' .. INDEX) end

-- The next addresses. It moves `from` past them.
local function advance(count)
  local found = backward and call('ZRANGE', INDEX, from, to, 'BYLEX', 'REV', 'LIMIT', '0', count)
    or call('ZRANGE', INDEX, from, to, 'BYLEX', 'LIMIT', '0', count)
  from = #found == count and '(' .. found[count]
  return found
end

local addresses
if low then
  --#include select
else
  addresses = advance(most)
end

local records = fetch_some(addresses, shard.largest)
if #records < #addresses then from = '(' .. addresses[#records] end
if ARGV[5] == '1' then
  for i = 1, #records do
    records[i] = records[i] and string.sub(records[i], 1, RECORD_BYTES)
  end
end
return { now, state, from, cmsgpack.pack({ unpack(addresses, 1, #records) }), cmsgpack.pack(records) }
