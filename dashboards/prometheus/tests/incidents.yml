rule_files: [../rules/incidents.yml]
evaluation_interval: 1m

tests:
  - name: an incident on two replicas is one alert, which ends with it
    interval: 1m
    input_series:
      - {series: 'up{job="firetower", instance="a"}', values: 1x20}
      - series: firetower_version_info{model="m", version="1", state="active", url="https://ft.example", instance="a"}
        values: 1x20
      - series: firetower_version_info{model="m", version="1", state="active", url="https://ft.example", instance="b"}
        values: 1x20
      - series: firetower_incident_open{model="m", version="1", kind="data_quality", severity="critical", subject="age", instance="a"}
        values: _x5 1x5 stale
      - series: firetower_incident_open{model="m", version="1", kind="data_quality", severity="critical", subject="age", instance="b"}
        values: _x5 1x5 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: FiretowerIncident}
      - eval_time: 5m
        alertname: FiretowerIncident
        exp_alerts:
          - exp_labels: &labels {model: m, version: "1", kind: data_quality, severity: critical, subject: age}
            exp_annotations:
              summary: "m, version 1: data_quality in age"
              link: https://ft.example/models/m/incidents
              incidents: https://ft.example/models/m/incidents?kind=data_quality&open=1
              runbook: docs/reference/runbook.md#firetowerincident
      - {eval_time: 11m, alertname: FiretowerIncident}

  - name: each rule is an alert of its own, with its own severity
    interval: 1m
    input_series:
      - {series: 'up{job="firetower"}', values: 1x5}
      - series: firetower_version_info{model="m", version="1", state="active", url="https://ft.example"}
        values: 1x5
      - series: firetower_incident_open{model="m", version="1", kind="rule", severity="critical", subject="low approvals"}
        values: 1x5
      - series: firetower_incident_open{model="m", version="1", kind="rule", severity="info", subject="recall"}
        values: 1x5
    alert_rule_test:
      - eval_time: 1m
        alertname: FiretowerIncident
        exp_alerts:
          - exp_labels: {model: m, version: "1", kind: rule, severity: critical, subject: low approvals}
            exp_annotations:
              summary: "m, version 1: rule in low approvals"
              link: https://ft.example/models/m/incidents
              incidents: https://ft.example/models/m/incidents?kind=rule&open=1
              runbook: docs/reference/runbook.md#firetowerincident

  - name: an alert carries the summary and the link, and a worsening is a new alert
    interval: 1m
    input_series:
      - {series: 'up{job="firetower"}', values: 1x20}
      - series: firetower_version_info{model="m", version="1", state="active", url="https://ft.example"}
        values: 1x20
      - series: firetower_incident_open{model="m", version="1", kind="performance", severity="critical", subject="city = \"Ulm\""}
        values: 1x20
      - series: firetower_incident_info{model="m", version="1", kind="performance", severity="critical", subject="city = \"Ulm\"", id="a1", summary="Errors are up."}
        values: 1x5 stale
      - series: firetower_incident_info{model="m", version="1", kind="performance", severity="critical", subject="city = \"Ulm\"", id="a1", summary="Labels look inverted.", update="1"}
        values: _x6 1x14
    alert_rule_test:
      - eval_time: 5m
        alertname: FiretowerIncident
        exp_alerts:
          - exp_labels: {model: m, version: "1", kind: performance, severity: critical, subject: city = "Ulm"}
            exp_annotations:
              summary: "m, version 1: Errors are up."
              link: https://ft.example/models/m/incidents/a1
              incidents: https://ft.example/models/m/incidents?kind=performance&open=1
              runbook: docs/reference/runbook.md#firetowerincident
      - eval_time: 6m
        alertname: FiretowerIncident
        exp_alerts:
          - exp_labels: {model: m, version: "1", kind: performance, severity: critical, subject: city = "Ulm", update: "1"}
            exp_annotations:
              summary: "m, version 1: Labels look inverted."
              link: https://ft.example/models/m/incidents/a1
              incidents: https://ft.example/models/m/incidents?kind=performance&open=1
              runbook: docs/reference/runbook.md#firetowerincident

  - name: a maintenance window holds back the alert of the incident that it covers, until its end
    interval: 1m
    input_series:
      - {series: 'up{job="firetower"}', values: 1x20}
      - {series: 'firetower_version_info{model="m", version="1", state="active", url="https://ft.example"}', values: 1x20}
      - {series: 'firetower_incident_open{model="m", version="1", kind="data_quality", severity="critical", subject="age"}', values: 1x20}
      - {series: 'firetower_incident_in_maintenance{model="m", version="1", kind="data_quality", severity="critical", subject="age"}', values: 1x5 stale}
      - {series: 'firetower_incident_in_maintenance{model="m", version="1", kind="data_quality", severity="critical", subject="city"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: FiretowerIncident}
      - eval_time: 6m
        alertname: FiretowerIncident
        exp_alerts:
          - exp_labels: *labels
            exp_annotations:
              summary: "m, version 1: data_quality in age"
              link: https://ft.example/models/m/incidents
              incidents: https://ft.example/models/m/incidents?kind=data_quality&open=1
              runbook: docs/reference/runbook.md#firetowerincident

  - name: info, shadow versions and retired versions raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="firetower"}', values: 1x10}
      - {series: 'firetower_version_info{model="m", version="1", state="active"}', values: 1x10}
      - {series: 'firetower_version_info{model="m", version="2", state="shadow"}', values: 1x10}
      - {series: 'firetower_version_info{model="m", version="0", state="retired"}', values: 1x10}
      - {series: 'firetower_incident_open{model="m", version="1", severity="info"}', values: 1x10}
      - {series: 'firetower_incident_open{model="m", version="2", severity="critical"}', values: 1x10}
      - {series: 'firetower_incident_open{model="m", version="0", severity="critical"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: FiretowerIncident}

  - name: an outage of Firetower resolves nothing
    interval: 1m
    input_series:
      - {series: 'up{job="firetower"}', values: 1x4 0x19 1x5}
      - series: firetower_version_info{model="m", version="1", state="active"}
        values: 1x4 stale _x19 1x5
      - series: firetower_incident_open{model="m", version="1", kind="data_quality", severity="critical", subject="age"}
        values: 1x4 stale
    alert_rule_test:
      - eval_time: 24m
        alertname: FiretowerIncident
        exp_alerts:
          - exp_labels: *labels
            exp_annotations:
              summary: "m, version 1: data_quality in age"
              link: /models/m/incidents
              incidents: /models/m/incidents?kind=data_quality&open=1
              runbook: docs/reference/runbook.md#firetowerincident
      - {eval_time: 25m, alertname: FiretowerIncident}

  - name: a warning gets another name while a critical incident could inhibit it
    interval: 1m
    input_series:
      - {series: 'up{job="firetower", namespace="a"}', values: 1x20}
      - {series: 'firetower_version_info{namespace="a", model="m", version="1", state="active"}', values: 1x20}
      - {series: 'firetower_version_info{namespace="a", model="n", version="1", state="active"}', values: 1x20}
      - {series: 'firetower_version_info{namespace="b", model="n", version="1", state="active"}', values: 1x20}
      - series: firetower_incident_open{namespace="a", model="m", version="1", kind="parity", severity="critical", subject="score"}
        values: _x5 1x5 stale
      - series: firetower_incident_open{namespace="a", model="n", version="1", kind="data_drift", severity="warning", subject="age"}
        values: 1x20
      - series: firetower_incident_open{namespace="b", model="n", version="1", kind="data_drift", severity="warning", subject="age"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: FiretowerConcurrentWarning}
      - eval_time: 5m
        alertname: FiretowerConcurrentWarning
        exp_alerts:
          - exp_labels: {namespace: a, model: n, version: "1", kind: data_drift, severity: warning, subject: age}
            exp_annotations:
              summary: "n, version 1: data_drift in age"
              link: /models/n/incidents
              incidents: /models/n/incidents?kind=data_drift&open=1
              runbook: docs/reference/runbook.md#firetowerconcurrentwarning
      - {eval_time: 11m, alertname: FiretowerConcurrentWarning}
