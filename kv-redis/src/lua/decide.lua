-- Decides what each transaction does, as `Transaction::plan` does in Rust. The plan gives one code
-- for each run of steps that are alike.

local PUT, DELETE, ADD, TOUCH = 0, 1, 2, 3
local ALWAYS, IF_ABSENT, IF_REVISION, IF_AT_MOST = 0, 1, 2, 3
local NO_TTL, AFTER, KEEP, AFTER_IF_NEW, AT = 0, 1, 2, 3, 4

-- A letter or more for each step, up to the last that did not simply succeed.
local outcomes
-- A place for those letters, then the record of each step that reads or is rejected.
local found
-- A '+' for each event whose commit goes on with the next, and a '.' for the others before it.
local marks
local grows = false
-- How many steps are decided. The rest must be sent again.
local decided = 0

-- The transaction's writes, which wait for its last step: address, old record, old deadline, new
-- value or false, new deadline.
local edits, edit_items, failed = { 0, 0, 0, 0, 0 }, 0, false
-- `stored[step + shift]` is a step's record, up to the step `fetched`.
local shift, fetched = 2, 1

local byte = string.byte
local run_end, action, reads, is_last, condition, high, low, rule, span = 0
for step = 1, count do
  if step > run_end then
    -- `decode` costs six times as much, and a transaction's steps seldom make a run.
    run_end, action, reads, is_last, condition, rule = byte(plan, at, at + 5)
    if condition >= IF_REVISION or rule ~= NO_TTL and rule ~= KEEP then high, low, span = decode('<ddd', plan, at + 6) end
    run_end, at = step + run_end - 1, at + 30
  end
  if step > fetched then
    fetched = math.min(count, fetched + math.ceil(SCRIPT_BYTES / (largest + 1)))
    stored, shift = call('HMGET', DATA, unpack(ARGV, 2 + step, 2 + fetched)), 1 - step
  end
  local address, outcome = ARGV[2 + step], nil
  local old = latest[address]
  if old == nil then old = stored[step + shift] end

  local old_revision, _, old_deadline, expired, damaged = nil, nil, 0, false, false
  if old then
    local length = #old
    read_bytes = read_bytes + length
    if length >= RECORD_BYTES then old_revision, _, old_deadline = decode(RECORD, old) end
    damaged = not (old_revision and old_revision >= 1 and old_revision <= revision
      and (old_deadline == 0 or old_deadline > 0 and old_deadline <= NEVER and old_deadline % 1 == 0))
    if old_deadline > 0 and old_deadline <= now and not damaged then
      events[items + 1], events[items + 2], events[items + 3] = address, old, ''
      revision, items = revision + 1, items + 3
      latest[address], listed[address], timed[address] = false, false, 0
      old, old_revision, old_deadline, expired = false, nil, 0, true
    end
  end

  if damaged then
    if action ~= DELETE or condition ~= ALWAYS or reads == 1 then outcome = 'd' end
    old, old_deadline = '?', NEVER
  elseif condition == IF_ABSENT and old or condition == IF_REVISION and high ~= old_revision then
    outcome = 'r'
  elseif condition == IF_AT_MOST and old then
    --#include count
    local own_high, own_low = parse_count(string.sub(old, RECORD_BYTES + 1))
    outcome = not own_high and 'f' or (own_high > high or own_high == high and own_low > low) and 'r'
  end
  if reads == 1 or outcome == 'r' then
    found = found or { '' }
    found[#found + 1] = old
  end

  local value
  if outcome then
    failed = true
  elseif action == PUT then
    value = ARGV[2 + count + step]
  elseif action == ADD then
    --#include add
    value, outcome = add(old and string.sub(old, RECORD_BYTES + 1) or '0', ARGV[2 + count + step])
    if value then outcome = 'c' .. value .. ';' else failed = true end
  elseif action == DELETE or action == TOUCH then
    if old then value = action == TOUCH and string.sub(old, RECORD_BYTES + 1) else outcome = 'n' end
  end

  if value ~= nil then
    local deadline = old_deadline
    if rule == NO_TTL or not value then
      deadline = 0
    elseif rule == AFTER or (rule == AFTER_IF_NEW and not old) then
      deadline = now + span
    elseif rule == AT then
      deadline = span
    end
    edits[edit_items + 1], edits[edit_items + 2], edits[edit_items + 3] = address, old, old_deadline
    edits[edit_items + 4], edits[edit_items + 5], edit_items = value, deadline, edit_items + 5
  end
  if expired then outcome = 'x' .. (outcome or 'a') end
  if outcome then
    outcomes = outcomes or {}
    for earlier = #outcomes + 1, step - 1 do outcomes[earlier] = 'a' end
    outcomes[step] = outcome
  end

  if is_last == 1 then
    if not failed then
      --#include edit
    end
    edit_items, failed, decided = 0, false, step
    if read_bytes > SCRIPT_BYTES then break end
  end
end
