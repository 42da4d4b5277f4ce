-- The records of the first so many addresses, as many as one script should read.
local function fetch_some(addresses, largest)
  local records, bytes, count, width = {}, 0, 0, math.ceil(SCRIPT_BYTES / (largest + 1))
  while count < #addresses and bytes < SCRIPT_BYTES / 2 do
    local chunk = call('HMGET', DATA, unpack(addresses, count + 1, math.min(count + width, #addresses)))
    for i = 1, #chunk do
      local record = chunk[i]
      records[count + i] = record
      if record then bytes = bytes + #record end
    end
    count = count + #chunk
  end
  return records
end
