-- One put with kv-redis's guarantees, written the plain way: a rising revision, the server's time,
-- an index for listing, deadlines, and a bounded log of events with old values.
local data, index, expiry, log = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local key, value = ARGV[1], ARGV[2]

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local previous, old = unpack(redis.call('HMGET', data, '!revision', key))
local revision = math.max(now, (previous or 0) + 1)
local id = string.format('%d', revision)
local record = struct.pack('<ddd', revision, now, 0) .. value

redis.call('XADD', log, 'MAXLEN', '~', '100000', id,
  'previous', previous or '', 'key', key, 'old', old or '', 'new', record)
if not old then
  redis.call('ZADD', index, '0', key)
elseif struct.unpack('<d', old, 17) > 0 then
  redis.call('ZREM', expiry, key)
end
redis.call('HSET', data, '!revision', id, key, record)
return revision
