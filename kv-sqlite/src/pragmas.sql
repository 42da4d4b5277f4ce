-- Set on every connection. None of them changes the file.
PRAGMA cache_size = -32768; -- KiB, taken only as it is needed
PRAGMA wal_autocheckpoint = 16384; -- pages of 1 KiB
PRAGMA journal_size_limit = 33554432;
PRAGMA checkpoint_fullfsync = ON;
