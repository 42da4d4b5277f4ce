-- The names, layouts and time that every script shares. `format/` holds the same in Rust.

local DATA, INDEX, EXPIRY, LOG = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local call, encode, decode = redis.call, struct.pack, struct.unpack

local VERSION = 1
-- Version, epoch, shards, bounds on events and bytes, last revision and its check byte, a time
-- before which nothing is due, and the events and bytes of the open segment of the log.
local STATE, STATE_BYTES = '<Bc8HdddBddd', 60
-- Revision, time of the write, and deadline or 0. The value follows.
local RECORD, RECORD_BYTES = '<ddd', 24
-- The revision before and its check byte, the first revision, and the time.
local ENTRY = '<dBdd'
-- Keeps a sorted set in being when it is empty: Cluster refuses a script during a migration if
-- one of its keys is absent.
local PLACEHOLDER = '!'
local NEVER = 2 ^ 53

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- `tostring` would round a revision to 14 digits.
local format = string.format
