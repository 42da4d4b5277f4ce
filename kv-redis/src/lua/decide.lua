-- Decides what each write does. The plan gives one code for each run of writes that are alike.

local PUT, DELETE, ADD = 0, 1, 2
local ALWAYS, IF_ABSENT = -1, -2
local NO_TTL, AFTER, AFTER_IF_NEW, AT = 0, 1, 3, 4

-- A letter or more for each write, up to the last that was not simply applied.
local outcomes
-- A place for the receipt, then the entries that made conditions fail.
local rejections
local grows = false

local run_end, action, condition, rule, span = 0
for step = 1, count do
  if step > run_end then run_end, action, condition, rule, span, at = decode('<HBdBd', plan, at) end
  local address, outcome = ARGV[2 + step], nil
  local old = latest[address]
  if old == nil then old = stored[2 + step] end

  local old_revision, _, old_deadline, expired, damaged = nil, nil, 0, false, false
  if old then
    local length = #old
    old_bytes = old_bytes + length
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

  if damaged and not (action == DELETE and condition == ALWAYS) then
    outcome = 'd'
  elseif condition ~= ALWAYS and condition ~= (old_revision or IF_ABSENT) then
    outcome = old and 'e' or 'r'
    if old then
      rejections = rejections or { '' }
      rejections[#rejections + 1] = old
    end
  elseif not old and action ~= PUT and action ~= ADD then
    outcome = 'n'
  elseif action == DELETE then
    events[items + 1], events[items + 2], events[items + 3] = address, damaged and '?' or old, ''
    revision, items = revision + 1, items + 3
    latest[address], listed[address] = false, false
    if old_deadline ~= 0 or damaged then timed[address] = 0 end
  else
    local value = ARGV[2 + count + step]
    if action == ADD then
      --#include counter
      value, outcome = add(old and string.sub(old, RECORD_BYTES + 1) or '0', value)
      if value then outcome = 'c' .. value .. ';' end
    elseif action ~= PUT then
      value = string.sub(old, RECORD_BYTES + 1)
    end
    if value then
      local deadline = old_deadline
      if rule == NO_TTL then
        deadline = 0
      elseif rule == AFTER or (rule == AFTER_IF_NEW and not old) then
        deadline = now + span
      elseif rule == AT then
        deadline = span
      end
      revision = revision + 1
      -- `encode` saves a string, but copies byte by byte.
      local record = #value < 100 and encode('<dddc0', revision, now, deadline, value)
        or encode(RECORD, revision, now, deadline) .. value
      events[items + 1], events[items + 2], events[items + 3] = address, old or '', record
      fields[size + 1], fields[size + 2] = address, record
      items, size = items + 3, size + 2
      latest[address], grows = record, true
      if not old then listed[address] = true end
      if deadline ~= old_deadline then timed[address] = deadline end
    end
  end

  if expired then outcome = 'x' .. (outcome or 'a') end
  if outcome then
    outcomes = outcomes or {}
    for earlier = #outcomes + 1, step - 1 do outcomes[earlier] = 'a' end
    outcomes[step] = outcome
  end
end
