-- Decides to remove overdue entries and receipts, and corrects deadlines that have moved.

--#include fetch

local CHECKPOINTS = 'n\13kv.checkpoints'

local overdue = call('ZRANGE', EXPIRY, '-inf', format('%d', now), 'BYSCORE', 'LIMIT', '0', sweep_quota)
local records = fetch_some(overdue, largest)
for i = 1, #records do
  local address, record = overdue[i], records[i]
  local deadline = record and #record >= RECORD_BYTES and decode('<d', record, 17) or 0
  timed[address] = deadline > now and deadline or 0
  if deadline > 0 and deadline <= now then
    latest[address], listed[address] = false, false
    if string.sub(address, 1, 1) ~= '!' and string.sub(address, 1, #CHECKPOINTS) ~= CHECKPOINTS then
      events[items + 1], events[items + 2], events[items + 3] = address, record, ''
      revision, items, read_bytes = revision + 1, items + 3, read_bytes + #record
    end
  end
end
