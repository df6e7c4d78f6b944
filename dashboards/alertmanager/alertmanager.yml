# Critical alerts go to `page`, all others to `notify`. Until you give the two receivers a
# destination, alerts show only in Alertmanager's own page. See docs/reference/runbook.md.
templates: [notifications.tmpl]

route:
  receiver: notify
  group_by: [namespace, alertname, model]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 24h
  routes:
    - receiver: page
      matchers: ['severity="critical"']
      repeat_interval: 4h

inhibit_rules:
  # Without workers, the backlog and the age of the results are only symptoms.
  - source_matchers: ['alertname="FiretowerWorkersSilent"']
    target_matchers: ['alertname=~"FiretowerBacklogGrowing|FiretowerResultsStale"']
    equal: [namespace]
  - source_matchers: ['alertname="FiretowerWorkFailing"']
    target_matchers: ['alertname=~"FiretowerBacklogGrowing|FiretowerResultsStale"']
    equal: [namespace, model, version]
  - source_matchers: ['alertname="FiretowerPullStopped"']
    target_matchers: ['alertname="FiretowerPullFailing"']
    equal: [namespace, model, pull]

receivers:
  - name: page
  - name: notify
