-- Removes some overdue entries, then commits a batch of transactions, which may be empty.
--
-- ARGV: the plan; the writer's receipt field; an address for each step; an operand for each step.
-- `write/plan.rs` builds the plan, and `write/report.rs` reads the reply.
--
-- Scripts do not roll back, so everything is decided in memory before anything is written. Each
-- table and closure costs about a hundredth of a lone put, so functions are included in the branch
-- that needs them.

--#include layout

-- The start of the reply, and of a receipt: a record whose revision is the batch's sequence number,
-- then a status letter and the time before which nothing is due.
local REPORT = '<dddc1d'

local ARGV, plan, writer = ARGV, ARGV[1], ARGV[2]
local known_epoch, known_mark, seen, floor, known_history, sequence, valid_until, count, sweep_quota, quiet, at =
  decode('<c8dddsddHHB', plan)
local stored = call('HMGET', DATA, '!state', writer, ARGV[3] or writer)

local state, receipt = stored[1], stored[2]
if not state or #state ~= STATE_BYTES then return encode(REPORT, 0, now, 0, 'D', NEVER) end
local version, epoch, shards, max_events, max_bytes, last, check, due, open_events, open_bytes,
  issued, marked, largest, trimmed = decode(STATE, state)
if version ~= VERSION or epoch ~= known_epoch or marked ~= known_mark
  or not (last >= 0 and last <= issued and seen <= issued and issued < NEVER)
  or known_history ~= '' and not string.find(call('INFO', 'replication'), known_history, 1, true)
then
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

if floor < issued then floor = issued end
local first = floor < now and now or floor + 1
local revision = first - 1
-- A place for a log entry's header, then the address, old record and new record of each event.
local events, items, read_bytes = { '', '', '', '' }, 1, 0
-- The arguments of HSET, with room for one write and the receipt.
local fields, size = { '!state', '', '', '', '', '' }, 2
-- By address: the new record or false; whether it has come or gone; the new deadline or 0.
local latest, listed, timed = {}, {}, {}

local sweeping = due <= now and sweep_quota > 0
if sweeping then
  --#include sweep
elseif count == 0 then
  return encode(REPORT .. 'ddHHB', 0, now, 0, 'A', due, issued, first, 0, 0, 0)
end
local swept = revision - first + 1

--#include decide

if count > 0 and (not receipt or timed[writer]) then
  listed[writer], timed[writer] = nil, keep_until
end

--#include store
