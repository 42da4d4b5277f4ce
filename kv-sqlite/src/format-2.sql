-- Turns format 1 into format 2, in which revisions follow the time and so have gaps.

ALTER TABLE buckets ADD COLUMN issued INTEGER NOT NULL DEFAULT 0; -- the highest revision given out
ALTER TABLE buckets ADD COLUMN history_events INTEGER NOT NULL DEFAULT 0;
UPDATE buckets SET issued = revision, history_events = revision - trimmed;

-- The machine's clock as last seen. An uptime is in microseconds since `boot`.
ALTER TABLE buckets ADD COLUMN boot TEXT;
ALTER TABLE buckets ADD COLUMN boot_time INTEGER NOT NULL DEFAULT 0; -- the time less the uptime
ALTER TABLE buckets ADD COLUMN written_uptime INTEGER NOT NULL DEFAULT 0; -- of the last write
ALTER TABLE buckets ADD COLUMN unsynced INTEGER NOT NULL DEFAULT 0; -- whether this boot has `normal`
ALTER TABLE buckets ADD COLUMN restarted INTEGER NOT NULL DEFAULT 0; -- whether the last one had
ALTER TABLE buckets ADD COLUMN stepped_uptime INTEGER NOT NULL DEFAULT 0; -- of a jump forward
ALTER TABLE buckets ADD COLUMN stepped_by INTEGER NOT NULL DEFAULT 0;

-- A chunk of format 1 has none of these: it directly follows the one before.
ALTER TABLE history ADD COLUMN previous INTEGER; -- the revision of the event before the chunk
ALTER TABLE history ADD COLUMN count INTEGER;
ALTER TABLE history ADD COLUMN outline BLOB; -- `events` with empty values, if that is far smaller
