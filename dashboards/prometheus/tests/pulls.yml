rule_files: [../rules/pulls.yml]
evaluation_interval: 1m

tests:
  - name: a follower that fails until it recovers, and a single run that failed
    interval: 1m
    input_series:
      - {series: 'firetower_pull_failing{model="m", pull="1", instance="a"}', values: 1x89 0x30}
      - {series: 'firetower_pull_failing{model="m", pull="1", instance="b"}', values: 1x89 0x30}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="1", instance="a"}', values: 0+60x120}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="1", instance="b"}', values: 0+60x120}
      - {series: 'firetower_pull_interval_seconds{model="m", pull="1", instance="a"}', values: 30x120}
      - {series: 'firetower_pull_interval_seconds{model="m", pull="1", instance="b"}', values: 30x120}
      - {series: 'firetower_pull_failing{model="m", pull="typo"}', values: 1x120}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="typo"}', values: 0x120}
      - {series: 'firetower_pull_rows_total{model="m", pull="typo"}', values: 0x120}
      - {series: 'firetower_pull_rows_total{model="m", pull="2"}', values: 50x120}
      - {series: 'firetower_pull_failing{model="m", pull="2"}', values: 1x120}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="2"}', values: 0x120}
    alert_rule_test:
      - {eval_time: 9m, alertname: FiretowerPullFailing}
      - eval_time: 11m
        alertname: FiretowerPullFailing
        exp_alerts:
          - &failing
            exp_labels: {model: m, pull: '1', severity: warning}
            exp_annotations:
              summary: Pull 1 of m fails, so its rows do not arrive.
              runbook: docs/reference/runbook.md#firetowerpullfailing
          - exp_labels: {model: m, pull: '2', severity: warning}
            exp_annotations:
              summary: Pull 2 of m fails, so its rows do not arrive.
              runbook: docs/reference/runbook.md#firetowerpullfailing
      - {eval_time: 61m, alertname: FiretowerPullFailing, exp_alerts: [*failing]}
      - {eval_time: 91m, alertname: FiretowerPullFailing}
      - {eval_time: 120m, alertname: FiretowerPullStopped}

  - name: a follower that has died, unlike one that lives, looks hourly or ran once
    interval: 1m
    input_series:
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="1"}', values: 0x60 stale}
      - {series: 'firetower_pull_interval_seconds{model="m", pull="1"}', values: 30x60 stale}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="2"}', values: 0+60x70}
      - {series: 'firetower_pull_interval_seconds{model="m", pull="2"}', values: 30x70}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="3"}', values: 0x70}
      - {series: 'firetower_pull_interval_seconds{model="m", pull="3"}', values: 3600x70}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="4"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 20m, alertname: FiretowerPullStopped}
      - eval_time: 60m
        alertname: FiretowerPullStopped
        exp_alerts:
          - exp_labels: {model: m, pull: '1', severity: warning}
            exp_annotations:
              summary: Pull 1 of m has died or hangs, so its rows do not arrive.
              runbook: docs/reference/runbook.md#firetowerpullstopped
      - {eval_time: 65m, alertname: FiretowerPullStopped}

  - name: an old or growing backlog, unlike a steady one or that of a killed run
    interval: 1m
    input_series:
      - {series: 'firetower_pull_lag_seconds{model="m", pull="1"}', values: 2000x59 5x30}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="1"}', values: 0+60x90}
      - {series: 'firetower_pull_lag_items{model="m", pull="2"}', values: 0+100x59 0x30}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="2"}', values: 0+60x90}
      - {series: 'firetower_pull_lag_items{model="m", pull="3"}', values: 500x90}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="3"}', values: 0+60x90}
      - {series: 'firetower_pull_lag_seconds{model="m", pull="4"}', values: 2000x90}
      - {series: 'firetower_pull_seen_timestamp_seconds{model="m", pull="4"}', values: 0x90}
    alert_rule_test:
      - {eval_time: 29m, alertname: FiretowerPullBehind}
      - eval_time: 55m
        alertname: FiretowerPullBehind
        exp_alerts:
          - exp_labels: {model: m, pull: '1', severity: warning}
            exp_annotations:
              summary: Pull 1 of m does not keep up with its source.
              runbook: docs/reference/runbook.md#firetowerpullbehind
          - exp_labels: {model: m, pull: '2', severity: warning}
            exp_annotations:
              summary: Pull 2 of m does not keep up with its source.
              runbook: docs/reference/runbook.md#firetowerpullbehind
      - {eval_time: 61m, alertname: FiretowerPullBehind}
