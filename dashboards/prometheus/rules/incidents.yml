# Every replica exports the same series, so each rule takes `max` and drops `instance`.
# `namespace`, where Prometheus sets it, keeps installations apart.
groups:
  - name: firetower-incidents
    rules:
      # No `for`: the workers open an incident only when the evidence suffices.
      # A new `update` makes a new alert, so that a worsening is sent at once.
      # The last part keeps an alert firing while no replica can be scraped, when the series
      # vanish although nothing has recovered.
      - alert: FiretowerIncident
        expr: |
          (
            (
              max by (namespace, model, version, kind, severity, subject, update) (
                firetower_incident_info
              )
              or ignoring (update)
              max by (namespace, model, version, kind, severity, subject) (
                firetower_incident_open{severity=~"warning|critical"} == 1
              )
            )
            and on (namespace, model, version) firetower_version_info{state="active"}
            unless on (namespace, model, version, kind, severity, subject) firetower_incident_in_maintenance
          )
          or
          (
            max by (namespace, model, version, kind, severity, subject, update) (
              ALERTS{alertname="FiretowerIncident"}
            )
            unless on (namespace) up{job="firetower"} == 1
          )
        annotations:
          summary: &summary >-
            {{ $labels.model }}, version {{ $labels.version }}:
            {{ with printf "firetower_incident_info{namespace=%q, model=%q, version=%q, kind=%q, severity=%q, subject=%q}" $labels.namespace $labels.model $labels.version $labels.kind $labels.severity $labels.subject | query }}{{ . | first | label "summary" }}{{ else }}{{ $labels.kind }} in {{ $labels.subject }}{{ end }}
          link: &link >-
            {{ with printf "firetower_version_info{namespace=%q, model=%q}" $labels.namespace $labels.model | query }}{{ . | first | label "url" }}{{ end -}}
            /models/{{ $labels.model }}/incidents
            {{- with printf "firetower_incident_info{namespace=%q, model=%q, version=%q, kind=%q, severity=%q, subject=%q}" $labels.namespace $labels.model $labels.version $labels.kind $labels.severity $labels.subject | query }}/{{ . | first | label "id" }}{{ end }}
          incidents: >-
            {{ with printf "firetower_version_info{namespace=%q, model=%q}" $labels.namespace $labels.model | query }}{{ . | first | label "url" }}{{ end -}}
            /models/{{ $labels.model }}/incidents?kind={{ $labels.kind }}&open=1
          runbook: docs/reference/runbook.md#firetowerincident

      # kube-prometheus-stack lets a critical alert inhibit every warning of the same name and
      # namespace, whichever model it is about. Under another name, the warning still gets through.
      - alert: FiretowerConcurrentWarning
        expr: |
          max by (namespace, model, version, kind, severity, subject, update) (
            ALERTS{alertname="FiretowerIncident", severity="warning", namespace!=""}
          )
          and on (namespace) ALERTS{alertname="FiretowerIncident", severity="critical"}
        annotations:
          summary: *summary
          link: *link
          incidents: >-
            {{ with printf "firetower_version_info{namespace=%q, model=%q}" $labels.namespace $labels.model | query }}{{ . | first | label "url" }}{{ end -}}
            /models/{{ $labels.model }}/incidents?kind={{ $labels.kind }}&open=1
          runbook: docs/reference/runbook.md#firetowerconcurrentwarning
