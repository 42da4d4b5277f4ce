-- A shard's state as a table, for the scripts that can afford one.

local STATE_FIELDS = {
  'version', 'epoch', 'shards', 'max_events', 'max_bytes',
  -- The revision of the newest event, and its check byte.
  'last', 'check',
  -- A time before which nothing is due.
  'due',
  -- What the log has gained since its last segment.
  'open_events', 'open_bytes',
  -- From format 2 on: the highest revision, which may have had no event; when the lineage last
  -- changed; a size that no record exceeds; the last revision that was trimmed from the log.
  'issued', 'marked', 'largest', 'trimmed',
}

-- Gives nil for a state that this version cannot read. One in format 1 is filled in.
local function decode_state(stored)
  local version = stored and string.byte(stored)
  if version == 1 and #stored == 60 then
    stored = stored .. encode('<dddd', (decode('<d', stored, 28)), 0, 1000000 + RECORD_BYTES, 0)
  elseif version ~= VERSION or #stored ~= STATE_BYTES then
    return nil
  end
  local values, shard = { decode(STATE, stored) }, {}
  for i, name in ipairs(STATE_FIELDS) do shard[name] = values[i] end
  return shard
end

local function encode_state(shard)
  local values = {}
  for i, name in ipairs(STATE_FIELDS) do values[i] = shard[name] end
  return encode(STATE, unpack(values))
end
