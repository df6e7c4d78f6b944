# Firetower's own health. Only what blinds it to every model is critical.
groups:
  - name: firetower-health
    rules:
      # An installation whose targets vanish has no `up` series, so those of the last day count.
      - alert: FiretowerDown
        expr: |
          (
            max by (namespace) (last_over_time(up{job="firetower"}[1d]))
            unless on (namespace) up{job="firetower"} == 1
          )
          or on () max(absent(up{job="firetower"}))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of Firetower can be scraped, so no model is watched.
          runbook: docs/reference/runbook.md#firetowerdown

      - alert: FiretowerWorkersSilent
        expr: time() - max by (namespace) (firetower_worker_heartbeat_timestamp_seconds) > 300
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No worker takes tasks. Predictions are stored, but nothing judges them.
          runbook: docs/reference/runbook.md#firetowerworkerssilent

      # A backfill is large too, but shrinks.
      - alert: FiretowerBacklogGrowing
        expr: |
          max by (namespace, model, version) (firetower_backlog_rows) > 100000
          and
          max by (namespace, model, version) (deriv(firetower_backlog_rows[10m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Rows of {{ $labels.model }}, version {{ $labels.version }}, arrive faster than workers judge them."
          runbook: docs/reference/runbook.md#firetowerbackloggrowing

      # Old results are fine while nothing new has arrived.
      - alert: FiretowerResultsStale
        expr: |
          max by (namespace, model, version) (firetower_backlog_rows) > 0
          unless
          time() - max by (namespace, model, version) (firetower_published_timestamp_seconds) < 300
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The figures of {{ $labels.model }}, version {{ $labels.version }}, leave out rows that have arrived."
          runbook: docs/reference/runbook.md#firetowerresultsstale

      - alert: FiretowerWorkFailing
        expr: |
          max by (namespace, model, version) (firetower_work_failing) == 1
          unless
          max by (namespace, model, version) (firetower_work_set_aside) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Workers keep failing on {{ $labels.model }}, version {{ $labels.version }}."
          runbook: docs/reference/runbook.md#firetowerworkfailing

      - alert: FiretowerWorkSetAside
        expr: max by (namespace, model, version) (firetower_work_set_aside) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Workers have set {{ $labels.model }}, version {{ $labels.version }}, aside. Its rows are stored, but not judged."
          runbook: docs/reference/runbook.md#firetowerworksetaside

      # Retries are at most 10 minutes apart, so a short outage raises nothing.
      - alert: FiretowerChannelFailing
        expr: |
          time() - max by (namespace, channel) (firetower_channel_oldest_message_timestamp_seconds) > 900
          or
          max by (namespace, channel) (increase(firetower_channel_given_up_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Messages do not reach the channel {{ $labels.channel }}."
          runbook: docs/reference/runbook.md#firetowerchannelfailing

      - alert: FiretowerCheckFailed
        expr: |
          max by (namespace, model, version, check) (
            firetower_check_success == bool 0
            or
            label_replace(firetower_detector_state{state="failed"}, "check", "$1", "detector", "(.*)")
          ) == 1
          unless on (namespace, model, version) firetower_version_info{state="retired"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The check {{ $labels.check }} fails on {{ $labels.model }}, version {{ $labels.version }}."
          runbook: docs/reference/runbook.md#firetowercheckfailed

      # With late labels a detector always waits for the newest rows. It is at work as long as
      # labels arrive and its pending rows fall now and then. `silence` only learns the usual pauses.
      - alert: FiretowerCheckCannotJudge
        expr: |
          max by (namespace, model, version, detector) (
            firetower_detector_state{state="waiting", detector!="silence"}
          )
          and on (namespace, model, version) firetower_version_info{state="active"}
          unless
          (
            max by (namespace, model, version, detector) (resets(firetower_detector_pending_rows[1d])) > 0
            and on (namespace, model, version)
            changes(firetower_labels_total[1d]) > 0
          )
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: "The detector {{ $labels.detector }} has been unable to judge {{ $labels.model }}, version {{ $labels.version }}, for over a day."
          runbook: docs/reference/runbook.md#firetowercheckcannotjudge

      # The service withholds reasons on the same condition. The fidelity alone also falls where
      # outputs merely vary less. A surrogate that never was faithful shows that from the start.
      - alert: FiretowerSurrogateUnfaithful
        expr: |
          max by (namespace, model, version) (firetower_surrogate_fidelity) < 0.8
          and max by (namespace, model, version) (firetower_surrogate_followed_share) < 0.8
          and max by (namespace, model, version) (firetower_surrogate_held_out_fidelity) >= 0.8
          and max by (namespace, model, version) (firetower_window_rows) >= 200
          unless on (namespace, model, version) firetower_version_info{state="retired"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The surrogate no longer follows {{ $labels.model }}, version {{ $labels.version }}, so its predictions get no reasons."
          runbook: docs/reference/runbook.md#firetowersurrogateunfaithful
