-- The records of the first so many addresses: about a megabyte of them, or all.
local function fetch_some(addresses)
  local records, bytes, count, step = {}, 0, 0, 8
  while count < #addresses and bytes < 1048576 do
    local chunk = call('HMGET', DATA, unpack(addresses, count + 1, math.min(count + step, #addresses)))
    for i = 1, #chunk do
      local record = chunk[i]
      records[count + i] = record
      if record then bytes = bytes + #record end
    end
    count = count + #chunk
    if bytes < count * 4096 then step = 128 end
  end
  return records
end
