-- Removes some overdue entries, then applies a batch of writes, which may be empty.
--
-- ARGV: the plan; '!state'; the writer's receipt field; an address for each write; an operand for
-- each write. `write.rs` builds the plan and reads the reply.
--
-- Scripts do not roll back, so everything is decided in memory before anything is written.

local PUT, DELETE, ADD = 0, 1, 2
local ALWAYS, IF_ABSENT = -1, -2
local NO_TTL, AFTER, AFTER_IF_NEW, AT = 0, 1, 3, 4

local ARGV, plan, writer = ARGV, ARGV[1], ARGV[3]
local expected_epoch, sequence, valid_until, count, sweep_quota, at = decode('<c8ddHH', plan)
local stored = call('HMGET', DATA, unpack(ARGV, 2, 3 + count))
local now = server_time()

local state, receipt = stored[1], stored[2]
if not state or #state ~= STATE_BYTES then return { encode('<c1dd', 'D', now, NEVER) } end
local version, epoch, shards, max_events, max_bytes, last, check, due, open_events, open_bytes =
  decode(STATE, state)
if version ~= VERSION or epoch ~= expected_epoch or not (last >= 0 and last < NEVER) then
  return { encode('<c1dd', 'D', now, NEVER) }
end

-- A receipt is laid out as a record. It outlasts every batch that it could have to turn away.
local keep_until = valid_until
if receipt and #receipt >= RECORD_BYTES then
  local applied, _, deadline = decode(RECORD, receipt)
  if applied == sequence then
    -- Written again, so that a WAIT on this connection covers it.
    call('HDEL', DATA, PLACEHOLDER)
    call('HSET', DATA, writer, receipt)
    return { encode('<c1dd', 'A', now, due) .. string.sub(receipt, RECORD_BYTES + 1) }
  end
  if applied > sequence then valid_until = 0 end
  if deadline > keep_until then keep_until = deadline end
end
if count > 0 and now >= valid_until then return { encode('<c1dd', 'L', now, due) } end

local first = last < now and now or last + 1
local revision = first - 1
-- Three items for each event: address, old record, new record.
local events, items = {}, 0
-- By address: the new record or false; whether it is now in the index; the new deadline or 0.
local latest, listed, timed = {}, {}, {}

local function remove(address, old, deadline)
  revision = revision + 1
  events[items + 1], events[items + 2], events[items + 3] = address, old, ''
  items = items + 3
  latest[address], listed[address] = false, false
  if deadline ~= 0 then timed[address] = 0 end
end

local sweeping = due <= now
if sweeping then
  local overdue = call('ZRANGEBYSCORE', EXPIRY, '-inf', format('%d', now), 'LIMIT', '0', sweep_quota)
  local records = fetch_some(overdue)
  for i = 1, #records do
    local address, record = overdue[i], records[i]
    local deadline = record and #record >= RECORD_BYTES and decode('<d', record, 17) or 0
    if deadline > now then
      timed[address] = deadline
    elseif not (deadline > 0) then
      timed[address] = 0
    elseif string.sub(address, 1, 1) == '!' then
      latest[address], timed[address] = false, 0
    else
      remove(address, record, deadline)
    end
  end
end
local swept = items / 3

local reply, outcomes, grows = { '' }, {}, false
for i = 1, count do
  local action, condition, rule, span
  action, condition, rule, span, at = decode('<BdBd', plan, at)
  local address, outcome = ARGV[3 + i], 'a'
  local old = latest[address]
  if old == nil then old = stored[2 + i] end

  local old_revision, old_deadline, expired, damaged = nil, 0, false, false
  if old then
    if #old >= RECORD_BYTES then old_revision, old_deadline = decode('<dxxxxxxxxd', old) end
    damaged = not (old_revision and old_revision >= 1 and old_revision <= revision
      and old_deadline >= 0 and old_deadline <= NEVER and old_deadline % 1 == 0)
    if old_deadline > 0 and old_deadline <= now and not damaged then
      remove(address, old, old_deadline)
      old, old_revision, old_deadline, expired = false, nil, 0, true
    end
  end

  if damaged then
    if action == DELETE and condition == ALWAYS then remove(address, '?', -1) else outcome = 'd' end
  elseif condition ~= ALWAYS and condition ~= (old_revision or IF_ABSENT) then
    outcome = old and 'e' or 'r'
    if old then reply[#reply + 1] = old end
  elseif not old and action ~= PUT and action ~= ADD then
    outcome = 'n'
  elseif action == DELETE then
    remove(address, old, old_deadline)
  else
    local value = ARGV[3 + count + i]
    if action == ADD then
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
      local record = encode(RECORD, revision, now, deadline) .. value
      events[items + 1], events[items + 2], events[items + 3] = address, old or '', record
      items = items + 3
      latest[address], grows = record, true
      if not old then listed[address] = true end
      if deadline ~= old_deadline then timed[address] = deadline end
    end
  end
  outcomes[i] = expired and 'x' .. outcome or outcome
end

local summary = encode('<dH', first, swept) .. table.concat(outcomes)
if count > 0 then
  latest[writer] = encode(RECORD, sequence, now, keep_until) .. summary
  if not receipt or timed[writer] then timed[writer] = keep_until end
elseif not sweeping then
  return { encode('<c1dd', 'A', now, due) .. summary }
end
