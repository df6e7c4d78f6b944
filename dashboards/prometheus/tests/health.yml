rule_files: [../rules/health.yml]
evaluation_interval: 1m

tests:
  - name: one replica down is fine, both are not
    interval: 1m
    input_series:
      - series: up{job="firetower", instance="a"}
        values: 0x30
      - series: up{job="firetower", instance="b"}
        values: 1x10 0x9 1x9
    alert_rule_test:
      - {eval_time: 15m, alertname: FiretowerDown}
      - eval_time: 17m
        alertname: FiretowerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Firetower can be scraped, so no model is watched.
              runbook: docs/reference/runbook.md#firetowerdown
      - {eval_time: 22m, alertname: FiretowerDown}

  - name: the targets vanish
    interval: 1m
    input_series:
      - series: up{job="firetower"}
        values: 1x10 stale _x9 1x9
    alert_rule_test:
      - {eval_time: 10m, alertname: FiretowerDown}
      - eval_time: 17m
        alertname: FiretowerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Firetower can be scraped, so no model is watched.
              runbook: docs/reference/runbook.md#firetowerdown
      - {eval_time: 22m, alertname: FiretowerDown}

  - name: the targets of one installation vanish, while another is up
    interval: 1m
    input_series:
      - {series: 'up{job="firetower", namespace="a", pod="1"}', values: 1x30}
      - {series: 'up{job="firetower", namespace="b", pod="1"}', values: 1x10 stale}
      - {series: 'up{job="firetower", namespace="b", pod="2"}', values: _x20 1x10}
    alert_rule_test:
      - {eval_time: 15m, alertname: FiretowerDown}
      - eval_time: 17m
        alertname: FiretowerDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: b}
            exp_annotations:
              summary: No replica of Firetower can be scraped, so no model is watched.
              runbook: docs/reference/runbook.md#firetowerdown
      - {eval_time: 22m, alertname: FiretowerDown}

  - name: the heartbeat stops
    interval: 1m
    input_series:
      - series: firetower_worker_heartbeat_timestamp_seconds{model="m", version="1", instance="a"}
        values: 0+60x10 600x14 1560+60x5
      - series: firetower_worker_heartbeat_timestamp_seconds{model="m", version="1", instance="b"}
        values: 0+60x10 600x14 1560+60x5
    alert_rule_test:
      - {eval_time: 19m, alertname: FiretowerWorkersSilent}
      - eval_time: 22m
        alertname: FiretowerWorkersSilent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker takes tasks. Predictions are stored, but nothing judges them.
              runbook: docs/reference/runbook.md#firetowerworkerssilent
      - {eval_time: 27m, alertname: FiretowerWorkersSilent}

  - name: a backlog that grows, beside a backfill that shrinks and a small one
    interval: 1m
    input_series:
      - series: firetower_backlog_rows{model="m", version="1", instance="a"}
        values: 0+20000x50 0x15
      - series: firetower_backlog_rows{model="m", version="1", instance="b"}
        values: 0+20000x50 0x15
      - series: firetower_backlog_rows{model="backfill", version="1"}
        values: 9000000-50000x65
      - series: firetower_backlog_rows{model="small", version="1", instance="a"}
        values: 60000+100x65
      - series: firetower_backlog_rows{model="small", version="1", instance="b"}
        values: 60000+100x65
    alert_rule_test:
      - {eval_time: 30m, alertname: FiretowerBacklogGrowing}
      - eval_time: 40m
        alertname: FiretowerBacklogGrowing
        exp_alerts:
          - exp_labels: {model: m, version: '1', severity: warning}
            exp_annotations:
              summary: Rows of m, version 1, arrive faster than workers judge them.
              runbook: docs/reference/runbook.md#firetowerbackloggrowing
      - {eval_time: 52m, alertname: FiretowerBacklogGrowing}

  - name: rows wait, beside a model without traffic
    interval: 1m
    input_series:
      - series: firetower_backlog_rows{model="m", version="1", instance="a"}
        values: 0x10 5x29
      - series: firetower_backlog_rows{model="m", version="1", instance="b"}
        values: 0x10 5x29
      - series: firetower_published_timestamp_seconds{model="m", version="1", instance="a"}
        values: 0x30 1860+60x9
      - series: firetower_published_timestamp_seconds{model="m", version="1", instance="b"}
        values: 0x30 1860+60x9
      - series: firetower_backlog_rows{model="idle", version="1"}
        values: 0x40
      - series: firetower_published_timestamp_seconds{model="idle", version="1"}
        values: 0x40
    alert_rule_test:
      - {eval_time: 20m, alertname: FiretowerResultsStale}
      - eval_time: 28m
        alertname: FiretowerResultsStale
        exp_alerts:
          - exp_labels: {model: m, version: '1', severity: warning}
            exp_annotations:
              summary: The figures of m, version 1, leave out rows that have arrived.
              runbook: docs/reference/runbook.md#firetowerresultsstale
      - {eval_time: 32m, alertname: FiretowerResultsStale}

  - name: one failure passes, a lasting one does not
    interval: 1m
    input_series:
      - series: firetower_work_failing{model="m", version="1", instance="a"}
        values: 1 0x9 1x14 0x5
      - series: firetower_work_failing{model="m", version="1", instance="b"}
        values: 1 0x9 1x14 0x5
    alert_rule_test:
      - {eval_time: 10m, alertname: FiretowerWorkFailing}
      - eval_time: 23m
        alertname: FiretowerWorkFailing
        exp_alerts:
          - exp_labels: {model: m, version: '1', severity: warning}
            exp_annotations:
              summary: Workers keep failing on m, version 1.
              runbook: docs/reference/runbook.md#firetowerworkfailing
      - {eval_time: 27m, alertname: FiretowerWorkFailing}

  - name: a version that is set aside raises one alert, until it is back
    interval: 1m
    input_series:
      - series: firetower_work_failing{model="m", version="1", instance="a"}
        values: 0x4 1x19 0x5
      - series: firetower_work_set_aside{model="m", version="1", instance="a"}
        values: 0x6 1x17 0x5
      - series: firetower_work_set_aside{model="m", version="2", instance="a"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 8m, alertname: FiretowerWorkSetAside}
      - eval_time: 20m
        alertname: FiretowerWorkSetAside
        exp_alerts:
          - exp_labels: {model: m, version: '1', severity: warning}
            exp_annotations:
              summary: Workers have set m, version 1, aside. Its rows are stored, but not judged.
              runbook: docs/reference/runbook.md#firetowerworksetaside
      - {eval_time: 20m, alertname: FiretowerWorkFailing}
      - {eval_time: 27m, alertname: FiretowerWorkSetAside}

  - name: a check and a detector fail
    interval: 1m
    input_series:
      - series: firetower_check_success{model="m", version="1", check="drift", instance="a"}
        values: 1x10 0x14 1x5
      - series: firetower_check_success{model="m", version="1", check="drift", instance="b"}
        values: 1x10 0x14 1x5
      - series: firetower_detector_state{model="m", version="1", detector="parity", state="failed", instance="a"}
        values: _x11 1x14 stale
      - series: firetower_detector_state{model="m", version="1", detector="parity", state="failed", instance="b"}
        values: _x11 1x14 stale
      - series: firetower_check_success{model="m", version="1", check="fairness"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 10m, alertname: FiretowerCheckFailed}
      - eval_time: 23m
        alertname: FiretowerCheckFailed
        exp_alerts:
          - exp_labels: {model: m, version: '1', check: drift, severity: warning}
            exp_annotations:
              summary: The check drift fails on m, version 1.
              runbook: docs/reference/runbook.md#firetowercheckfailed
          - exp_labels: {model: m, version: '1', check: parity, severity: warning}
            exp_annotations:
              summary: The check parity fails on m, version 1.
              runbook: docs/reference/runbook.md#firetowercheckfailed
      - {eval_time: 27m, alertname: FiretowerCheckFailed}

  - name: labels stop, beside a model whose labels are only late
    interval: 5m
    input_series:
      - series: firetower_version_info{model="m", version="1", state="active"}
        values: 1x400
      - series: firetower_detector_state{model="m", version="1", detector="concept_drift", state="waiting", instance="a"}
        values: 1x300 stale
      - series: firetower_detector_state{model="m", version="1", detector="concept_drift", state="waiting", instance="b"}
        values: 1x300 stale
      - series: firetower_detector_pending_rows{model="m", version="1", detector="concept_drift"}
        values: 0+10x400
      - series: firetower_labels_total{model="m", version="1"}
        values: 7x400
      - series: firetower_version_info{model="late", version="1", state="active"}
        values: 1x400
      - series: firetower_detector_state{model="late", version="1", detector="concept_drift", state="waiting"}
        values: 1x400
      - series: firetower_detector_pending_rows{model="late", version="1", detector="concept_drift"}
        values: 0+10x199 1000+10x200
      - series: firetower_labels_total{model="late", version="1"}
        values: 0+10x400
    alert_rule_test:
      - {eval_time: 23h, alertname: FiretowerCheckCannotJudge}
      - eval_time: 25h
        alertname: FiretowerCheckCannotJudge
        exp_alerts:
          - exp_labels: {model: m, version: '1', detector: concept_drift, severity: warning}
            exp_annotations:
              summary: The detector concept_drift has been unable to judge m, version 1, for over a day.
              runbook: docs/reference/runbook.md#firetowercheckcannotjudge
      - {eval_time: 26h, alertname: FiretowerCheckCannotJudge}

  - name: a channel whose message waits, and one that has lost a message
    interval: 1m
    input_series:
      - {series: 'firetower_channel_oldest_message_timestamp_seconds{channel="chat", instance="a"}', values: 0x20 stale}
      - {series: 'firetower_channel_oldest_message_timestamp_seconds{channel="chat", instance="b"}', values: 0x20 stale}
      - {series: 'firetower_channel_oldest_message_timestamp_seconds{channel="busy"}', values: 0+60x100}
      - {series: 'firetower_channel_given_up_total{channel="chat"}', values: 3x100}
      - {series: 'firetower_channel_given_up_total{channel="mail"}', values: 0x29 1x70}
    alert_rule_test:
      - {eval_time: 14m, alertname: FiretowerChannelFailing}
      - eval_time: 16m
        alertname: FiretowerChannelFailing
        exp_alerts:
          - exp_labels: {channel: chat, severity: warning}
            exp_annotations:
              summary: Messages do not reach the channel chat.
              runbook: docs/reference/runbook.md#firetowerchannelfailing
      - {eval_time: 25m, alertname: FiretowerChannelFailing}
      - eval_time: 31m
        alertname: FiretowerChannelFailing
        exp_alerts:
          - exp_labels: {channel: mail, severity: warning}
            exp_annotations:
              summary: Messages do not reach the channel mail.
              runbook: docs/reference/runbook.md#firetowerchannelfailing
      - {eval_time: 95m, alertname: FiretowerChannelFailing}

  - name: a surrogate that stops following, unlike one on narrow, hard or little traffic
    interval: 1m
    input_series:
      - {series: 'firetower_surrogate_fidelity{model="m", version="1"}', values: 0.95x9 0.4x20 0.95x20}
      - {series: 'firetower_surrogate_followed_share{model="m", version="1"}', values: 0.97x9 0.5x20 0.97x20}
      - {series: 'firetower_surrogate_held_out_fidelity{model="m", version="1"}', values: 0.96x50}
      - {series: 'firetower_window_rows{model="m", version="1"}', values: 5000x50}
      - {series: 'firetower_surrogate_fidelity{model="narrow", version="1"}', values: 0.4x50}
      - {series: 'firetower_surrogate_followed_share{model="narrow", version="1"}', values: 0.97x50}
      - {series: 'firetower_surrogate_held_out_fidelity{model="narrow", version="1"}', values: 0.96x50}
      - {series: 'firetower_window_rows{model="narrow", version="1"}', values: 5000x50}
      - {series: 'firetower_surrogate_fidelity{model="never", version="1"}', values: 0.4x50}
      - {series: 'firetower_surrogate_followed_share{model="never", version="1"}', values: 0x50}
      - {series: 'firetower_surrogate_held_out_fidelity{model="never", version="1"}', values: 0.5x50}
      - {series: 'firetower_window_rows{model="never", version="1"}', values: 5000x50}
      - {series: 'firetower_surrogate_fidelity{model="few", version="1"}', values: 0.4x50}
      - {series: 'firetower_surrogate_followed_share{model="few", version="1"}', values: 0.5x50}
      - {series: 'firetower_surrogate_held_out_fidelity{model="few", version="1"}', values: 0.96x50}
      - {series: 'firetower_window_rows{model="few", version="1"}', values: 150x50}
    alert_rule_test:
      - {eval_time: 19m, alertname: FiretowerSurrogateUnfaithful}
      - eval_time: 21m
        alertname: FiretowerSurrogateUnfaithful
        exp_alerts:
          - exp_labels: {model: m, version: '1', severity: warning}
            exp_annotations:
              summary: The surrogate no longer follows m, version 1, so its predictions get no reasons.
              runbook: docs/reference/runbook.md#firetowersurrogateunfaithful
      - {eval_time: 32m, alertname: FiretowerSurrogateUnfaithful}
