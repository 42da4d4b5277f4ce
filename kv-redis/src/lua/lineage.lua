-- Works out the shard's lineage: which server it is on, and what may have cost it writes. It is
-- stored, so that every handle hears of a disruption, and of the same time for it.

local LINEAGE, LINEAGE_BYTES = '<c40c40Bddddddddd', 153
local MINUTE, DAY = 60e6, 86400e6

local stored_lineage = not created and call('HGET', DATA, '!lineage')
if stored_lineage and #stored_lineage ~= LINEAGE_BYTES then stored_lineage = false end
-- The server's replication id and run id, and 1 unless it is suspected of not syncing each write.
-- The revisions between `kept` and `broke_at` were lost when the server last changed, if there
-- were any. New ones are above `floor`. A time is 0 for never.
local history, run, synced, born, kept, broke_at, floor, restart_at, failover_at, wipe_at, step_at, step_by =
  decode(LINEAGE, stored_lineage or string.rep('\0', LINEAGE_BYTES))
if not stored_lineage then born, synced = now, 1 end

if durability ~= 'none' then
  local replication = call('INFO', 'replication')
  local new_history = string.match(replication, 'master_replid:(%x+)')
  if not new_history or #new_history ~= 40 then
    return redis.error_reply('KVOPAQUE master_replid')
  end
  if new_history ~= history then
    local server = call('INFO', 'server')
    local new_run = string.match(server, 'run_id:(%x+)') or ''
    if #new_run ~= 40 then new_run = new_history end
    -- The uptime is a difference of whole seconds.
    local started = now - math.max((string.match(server, 'uptime_in_seconds:(%d+)') or 0) - 1, 0) * 1e6
    -- A primary also takes a new id when its first replica comes or its last has long gone, but
    -- then it keeps no second one.
    local promoted = string.find(replication, 'master_replid2:0*[1-9a-f]')

    if promoted then
      -- Redis does not tell when. Under full durability, a bucket that is missing was never there.
      if not created or durability ~= 'full' then failover_at = now end
    elseif new_run ~= run and (durability ~= 'full' or synced == 0) then
      if created then wipe_at = started else restart_at = started end
    end
    if (promoted or new_run ~= run) and not created then
      local highest = math.max(shard.issued, floor)
      -- Revisions that are ahead of the clock rise by one, and any number of those may be lost. The
      -- leap grows with time, in case the same snapshot is loaded again.
      local leap = MINUTE + math.floor(now % DAY / 100)
      kept, broke_at, floor = shard.issued, now, highest > now and highest + leap or now
    end
    history, run, synced = new_history, new_run, durability == 'full' and 1 or 0
  elseif durability == 'full' then
    synced = 1
  end

  if lost == 'bucket' then wipe_at = math.max(wipe_at, born) end
  if lost == 'writes' then wipe_at = now end
  -- Several handles may notice one step.
  if new_step_by > 0 and (step_at == known_step_at or new_step_by > step_by + 1e6) then
    -- A small step must not hide a large one.
    step_at, step_by = now, new_step_by + (now - step_at < DAY and step_by or 0)
  end
end
if lost ~= '' then floor = math.max(floor, handle_floor) end

-- After the clock is set back, a disruption must still grow old.
local function past(time) return math.min(time, now) end
local lineage = encode(LINEAGE, history, run, synced, born, kept, broke_at, floor,
  past(restart_at), past(failover_at), past(wipe_at), past(step_at), step_by)
