# Records the last change to each key of two workflows, until it is stopped. After a restart it
# catches up on what it missed.
#
#   kv run audit-changes.yaml        # and, in another terminal:
#   kv run sync-config.yaml
flow:
  name: audit-changes
  tasks:
    - kv_storage_trigger:
        name: change
        scope: WORKFLOW
        specifier: sync-config, count-logins
        checkpoint: audit-changes

    - kv_storage:
        name: record
        operation: setValue
        key: "{{event.data.specifier}}/{{event.data.key}}"
        val:
          change: "{{event.data.eventType}}"
          to: "{{event.data.val}}"
          at: "{{event.data.timestamp}}"
        ttl: 7d
