-- Picks the wanted keys out of many scopes. It sifts small scopes, and leaps through large ones.

-- Whether the key that follows so many bytes of an address is below `bound`. Lua's `<` would
-- follow the server's locale.
local function precedes(address, skipped, bound)
  for i = 1, #bound do
    local own, other = string.byte(address, skipped + i), string.byte(bound, i)
    if own ~= other then return not own or own < other end
  end
  return false
end

addresses = {}
for _ = 1, 8 do
  local found, scope_bytes, is_below, is_above = advance(128), nil, nil, nil
  for _, address in ipairs(found) do
    scope_bytes = 3 + (string.byte(address, 2) or 0)
    is_below = precedes(address, scope_bytes, low)
    is_above = not is_below and not precedes(address, scope_bytes, high)
    if not (is_below or is_above) then
      addresses[#addresses + 1] = address
      if #addresses == most then
        from = '(' .. address
        break
      end
    end
  end
  if not from or #addresses == most then break end

  local scope = string.sub(found[#found], 1, scope_bytes)
  if is_below then
    from = backward and '(' .. scope or '[' .. scope .. low
  elseif is_above then
    from = '(' .. scope .. (backward and high or '\255')
  end
end
