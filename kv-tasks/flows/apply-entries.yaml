# Makes the keys under flows.TEAM/ equal to the event's entries, one run per team at a time.
#
#   kv run apply-entries.yaml --event apply-entries.event.json
flow:
  name: apply-entries
  tasks:
    - concurrency_lock:
        name: lock
        namespace: deployments
        workflow_id: "{{input.team}}"
        ttl: 2m
        ignore_in_test_mode: true

    # The lock passes the event's data on, so this task finds event.data.entries.
    - nats_kv_store:
        name: apply
        operation: put
        url: "{{store.url}}"
        bucket: "{{store.bucket}}"
        key_prefix: "flows.{{input.team}}/"
        prune: true

    - concurrency_lock:
        name: release
        operation: release

    - kv_storage:
        name: count_skipped
        depends_on: [lock.running]
        operation: incrementValue
        key: "skipped.{{input.team}}"
        expire: false
