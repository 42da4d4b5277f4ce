-- The names, layouts and time that every script shares. `format/` holds the same in Rust.

local DATA, INDEX, EXPIRY, LOG, VALUES = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local call, encode, decode = redis.call, struct.pack, struct.unpack

local VERSION = 2
-- `state.lua` names the fields.
local STATE, STATE_BYTES = '<Bc8HdddBddddddd', 92
-- Revision, time of the write, and deadline or 0. The value follows.
local RECORD, RECORD_BYTES = '<ddd', 24
-- The revision before and its check byte, the first revision, and the time.
local ENTRY = '<dBdd'
-- Keeps a sorted set in being when it is empty: Cluster refuses a script during a migration if
-- one of its keys is absent.
local PLACEHOLDER = '!'
local NEVER = 2 ^ 53
-- A script holds up the whole server, so it takes on no more work once it has read this much.
local SCRIPT_BYTES = 2 ^ 21

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- `tostring` would round a revision to 14 digits.
local format = string.format
