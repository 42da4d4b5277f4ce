-- Adds two 64-bit integers in decimal text. Gives the sum, or nil and an outcome letter.
-- Lua's numbers are exact only to 2^53, so long ones are split at the ninth digit.
local function add(count, amount)
  if count ~= '0' and (#count > 20 or not string.find(count, '^%-?[1-9]%d*$')) then return nil, 'i' end
  if #count < 16 and #amount < 16 then return format('%d', count + amount) end

  local function split(text)
    local sign, digits = string.match(text, '^(%-?)(%d+)$')
    local high, low = tonumber(string.sub(digits, 1, -10)) or 0, tonumber(string.sub(digits, -9))
    if sign == '-' then return -high, -low end
    return high, low
  end
  local function fits(high, low)
    return math.abs(high) < 9223372036
      or (math.abs(high) == 9223372036 and low <= 854775807 and low >= -854775808)
  end

  local high, low = split(count)
  if not fits(high, low) then return nil, 'i' end
  local more_high, more_low = split(amount)
  high, low = high + more_high, low + more_low
  if low >= 1e9 or (high < 0 and low > 0) then
    high, low = high + 1, low - 1e9
  elseif low <= -1e9 or (high > 0 and low < 0) then
    high, low = high - 1, low + 1e9
  end
  if not fits(high, low) then return nil, 'o' end
  if high == 0 then return format('%d', low) end
  return format('%d%09d', high, math.abs(low))
end
