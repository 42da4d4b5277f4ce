-- One page of a listing. Gives the time, the state, the addresses, and the records of the first so
-- many of them.
--
-- ARGV: the lower and upper bound; the most addresses to give; '1' to leave the values out.

--#include layout
--#include fetch

local state = call('HGET', DATA, '!state')
if not state or string.byte(state) ~= VERSION then return { now, state, '\144', '\144' } end
if not call('ZSCORE', INDEX, PLACEHOLDER) then return redis.error_reply('KVMISSING ' .. INDEX) end

local addresses = call('ZRANGEBYLEX', INDEX, ARGV[1], ARGV[2], 'LIMIT', '0', ARGV[3])
local records = fetch_some(addresses)
if ARGV[4] == '1' then
  for i = 1, #records do
    records[i] = records[i] and string.sub(records[i], 1, RECORD_BYTES)
  end
end
return { now, state, cmsgpack.pack(addresses), cmsgpack.pack(records) }
