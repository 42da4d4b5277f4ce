//! Fenced locks, semaphores and elections for kv-core stores.
