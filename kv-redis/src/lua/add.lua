-- Adds two 64-bit integers in decimal text. Gives the sum, or nil and an outcome letter.
local function add(count, amount)
  if #count < 16 and #amount < 16 and (count == '0' or string.find(count, '^%-?[1-9]%d*$')) then
    return format('%d', count + amount)
  end

  --#include count
  local high, low = parse_count(count)
  if not high then return nil, 'i' end
  local more_high, more_low = parse_count(amount)
  high, low = high + more_high, low + more_low
  if low >= 1e9 or (high < 0 and low > 0) then
    high, low = high + 1, low - 1e9
  elseif low <= -1e9 or (high > 0 and low < 0) then
    high, low = high - 1, low + 1e9
  end
  local sum = high == 0 and format('%d', low) or format('%d%09d', high, math.abs(low))
  if not parse_count(sum) then return nil, 'o' end
  return sum
end
