-- Decides to remove overdue entries and receipts, and corrects deadlines that have moved.

--#include fetch

local overdue = call('ZRANGEBYSCORE', EXPIRY, '-inf', format('%d', now), 'LIMIT', '0', sweep_quota)
local records = fetch_some(overdue)
for i = 1, #records do
  local address, record = overdue[i], records[i]
  local deadline = record and #record >= RECORD_BYTES and decode('<d', record, 17) or 0
  timed[address] = deadline > now and deadline or 0
  if deadline > 0 and deadline <= now then
    latest[address], listed[address] = false, false
    if string.sub(address, 1, 1) ~= '!' then
      events[items + 1], events[items + 2], events[items + 3] = address, record, ''
      revision, items, old_bytes = revision + 1, items + 3, old_bytes + #record
    end
  end
end
