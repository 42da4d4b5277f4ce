-- Format 1. Times are microseconds since 1970.

-- One row. A new bucket's revisions start above those of every destroyed one.
CREATE TABLE file (revision_floor INTEGER NOT NULL) STRICT;
INSERT INTO file VALUES (0);

CREATE TABLE buckets (
    number         INTEGER PRIMARY KEY,
    name           TEXT NOT NULL UNIQUE,
    epoch          INTEGER NOT NULL, -- the store's id
    revision       INTEGER NOT NULL, -- of the newest event; each event takes the next
    revision_time  INTEGER NOT NULL, -- of that event, or 0
    trimmed        INTEGER NOT NULL, -- history holds every event after this revision
    trimmed_time   INTEGER NOT NULL, -- of that event, or 0
    history_bytes  INTEGER NOT NULL,
    max_events     INTEGER NOT NULL,
    max_bytes      INTEGER NOT NULL
) STRICT;

-- Not WITHOUT ROWID: a search there reads the whole of each large value that it passes.
CREATE TABLE entries (
    id          INTEGER PRIMARY KEY,
    bucket      INTEGER NOT NULL,
    address     BLOB NOT NULL, -- the encoded scope, then the key
    revision    INTEGER NOT NULL,
    written_at  INTEGER NOT NULL,
    expires_at  INTEGER,
    value       BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX entries_by_address ON entries (bucket, address);
CREATE INDEX entries_by_deadline ON entries (bucket, expires_at) WHERE expires_at IS NOT NULL;

-- A row is a chunk: consecutive events of one commit.
CREATE TABLE history (
    id             INTEGER PRIMARY KEY,
    bucket         INTEGER NOT NULL,
    last_revision  INTEGER NOT NULL,
    time           INTEGER NOT NULL,
    bytes          INTEGER NOT NULL, -- of the events' addresses and values
    events         BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX history_by_revision ON history (bucket, last_revision);
