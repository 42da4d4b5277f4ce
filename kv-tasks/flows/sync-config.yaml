# Takes a lock, makes the keys under config/ equal to a list, counts the run and releases the lock.
#
#   kv run sync-config.yaml
#   kv run sync-config.yaml --store redis://localhost
#   kv run sync-config.yaml --store nats://localhost
#
# Run it twice: the second run finds nothing to write. Then change or remove an entry.
flow:
  name: sync-config
  tasks:
    # If another run holds the lock, the tasks after this one do not run.
    - concurrency_lock:
        name: lock
        ttl: 30

    - nats_kv_store:
        name: reconcile
        operation: put
        url: "{{store.url}}"
        bucket: "{{store.bucket}}"
        key_prefix: config/
        prune: true
        entries:
          - key: checkout/currency
            value: EUR
          - key: checkout/retries
            value: 3
          - key: search/limits
            value: { page_size: 50, timeout_ms: 800 }

    - kv_storage:
        name: count
        operation: incrementValue
        key: runs
        ttl: 24h

    - concurrency_lock:
        name: release
        operation: release
