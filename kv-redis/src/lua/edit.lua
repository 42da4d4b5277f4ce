-- Adds a transaction's writes to those of the batch.

for i = 1, edit_items, 5 do
  local address, old, old_deadline, value, deadline = edits[i], edits[i + 1], edits[i + 2], edits[i + 3], edits[i + 4]
  if i > 1 then
    marks = marks or {}
    for earlier = #marks + 1, revision - first do marks[earlier] = '.' end
    marks[revision - first + 1] = '+'
  end
  revision = revision + 1

  local record = false
  if value then
    -- `encode` saves a string, but copies byte by byte.
    record = #value < 100 and encode('<dddc0', revision, now, deadline, value)
      or encode(RECORD, revision, now, deadline) .. value
    fields[size + 1], fields[size + 2] = address, record
    size, grows = size + 2, true
    if #record > largest then largest = #record end
  end
  events[items + 1], events[items + 2], events[items + 3] = address, old or '', record or ''
  latest[address], items = record, items + 3
  if not (old and record) then listed[address] = not old end
  if deadline ~= old_deadline then timed[address] = deadline end
end
