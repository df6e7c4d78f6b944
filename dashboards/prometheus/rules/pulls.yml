# A pull that ran once counts only for an hour after it was last seen, and not if it never stored a
# row: that is someone's typo. A follower counts until it is forgotten.
groups:
  - name: firetower-pulls
    rules:
      - alert: FiretowerPullFailing
        expr: |
          max by (namespace, model, pull, source) (
            firetower_pull_failing == 1
            and (
              firetower_pull_interval_seconds
              or (time() - firetower_pull_seen_timestamp_seconds < 3600 and firetower_pull_rows_total > 0)
            )
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Pull {{ $labels.pull }} of {{ $labels.model }} fails, so its rows do not arrive."
          runbook: docs/reference/runbook.md#firetowerpullfailing

      # Where the age of what waits is unknown, a backlog that only grows stands in for it.
      - alert: FiretowerPullBehind
        expr: |
          max by (namespace, model, pull, source) (
            (
              firetower_pull_lag_seconds > 900
              or
              (
                min_over_time(firetower_pull_lag_items[15m]) > max_over_time(firetower_pull_lag_items[15m] offset 20m)
                unless firetower_pull_lag_seconds
              )
            )
            and time() - firetower_pull_seen_timestamp_seconds < 900
            unless firetower_pull_failing == 1
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Pull {{ $labels.pull }} of {{ $labels.model }} does not keep up with its source."
          runbook: docs/reference/runbook.md#firetowerpullbehind

      # The wait lets a follower come back after an outage of the service itself.
      - alert: FiretowerPullStopped
        expr: |
          max by (namespace, model, pull, source) (
            time() - firetower_pull_seen_timestamp_seconds > 2 * firetower_pull_interval_seconds + 600
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Pull {{ $labels.pull }} of {{ $labels.model }} has died or hangs, so its rows do not arrive."
          runbook: docs/reference/runbook.md#firetowerpullstopped
