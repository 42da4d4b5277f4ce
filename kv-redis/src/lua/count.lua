-- Reads a 64-bit integer in decimal text, or gives nil. Lua's numbers are exact only to 2^53, so
-- it is split at the ninth digit, into two parts of the same sign.
local function parse_count(text)
  if text == '0' then return 0, 0 end
  local sign, digits = string.match(#text <= 20 and text or '', '^(%-?)([1-9]%d*)$')
  if not sign then return nil end
  local high, low = tonumber(string.sub(digits, 1, -10)) or 0, tonumber(string.sub(digits, -9))
  if high > 9223372036 or high == 9223372036 and low > 854775807 + #sign then return nil end
  if sign == '-' then return -high, -low end
  return high, low
end
