-- Removes some overdue entries, then applies a batch of writes, which may be empty.
--
-- ARGV: the plan; the writer's receipt field; an address for each write; an operand for each write.
-- `plan.rs` builds the plan and reads the reply.
--
-- Scripts do not roll back, so everything is decided in memory before anything is written. Each
-- table and closure costs about a hundredth of a lone put, so functions are included in the branch
-- that needs them.

--#include layout

-- The start of the reply, and of a receipt: a record whose revision is the batch's sequence number,
-- then a status letter and the time before which nothing is due.
local REPORT = '<dddc1d'

local ARGV, plan, writer = ARGV, ARGV[1], ARGV[2]
local expected_epoch, sequence, valid_until, count, sweep_quota, at = decode('<c8ddHH', plan)
-- From the second on, `stored[i]` is what the field `ARGV[i]` holds.
local stored = call('HMGET', DATA, '!state', unpack(ARGV, 2, 2 + count))

local state, receipt = stored[1], stored[2]
if not state or #state ~= STATE_BYTES then return encode(REPORT, 0, now, 0, 'D', NEVER) end
local version, epoch, shards, max_events, max_bytes, last, check, due, open_events, open_bytes =
  decode(STATE, state)
if version ~= VERSION or epoch ~= expected_epoch or not (last >= 0 and last < NEVER) then
  return encode(REPORT, 0, now, 0, 'D', NEVER)
end

-- A receipt outlasts every batch that it could have to turn away.
local keep_until = valid_until
if receipt and #receipt >= RECORD_BYTES then
  local applied, _, deadline = decode(RECORD, receipt)
  if applied == sequence then
    receipt = encode(RECORD, sequence, now, deadline) .. string.sub(receipt, RECORD_BYTES + 1)
    -- Written again, so that a WAIT on this connection covers it.
    call('HDEL', DATA, PLACEHOLDER)
    call('HSET', DATA, writer, receipt)
    return receipt
  end
  if applied > sequence then valid_until = 0 end
  if deadline > keep_until then keep_until = deadline end
end
if count > 0 and now >= valid_until then return encode(REPORT, 0, now, 0, 'L', due) end

local first = last < now and now or last + 1
local revision = first - 1
-- The log entry: its header, then the address, old record and new record of each event.
local events, items, old_bytes = { '', '', '', '' }, 1, 0
-- The arguments of HSET, with room for one write and the receipt.
local fields, size = { '!state', '', '', '', '', '' }, 2
-- By address: the new record or false; whether it has come or gone; the new deadline or 0.
local latest, listed, timed = {}, {}, {}

local sweeping = due <= now
if sweeping then
  --#include sweep
elseif count == 0 then
  return encode(REPORT .. 'dH', 0, now, 0, 'A', due, first, 0)
end
local swept = revision - first + 1

--#include decide

if count > 0 and (not receipt or timed[writer]) then
  listed[writer], timed[writer] = nil, keep_until
end

--#include commit
