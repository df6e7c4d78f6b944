{{- if .Values.networkPolicy.enabled }}
{{- $ours := list "service" "worker" }}
{{- $stores := dict }}
{{- range $component, $port := dict "postgresql" 5432 "redis" 6379 }}
{{- if (get $.Values $component).builtIn }}{{ $_ := set $stores $component $port }}{{ end }}
{{- end }}
{{- $pulls := list }}
{{- range $name, $_ := .Values.pulls }}{{ $pulls = append $pulls (print "pull-" $name) }}{{ end }}

{{- range $component := concat $ours $pulls }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "firetower.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "firetower.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $.Values.networkPolicy.egress }}, Egress{{ end }}]
  {{- if eq $component "service" }}
  ingress:
    - ports: [{port: 8370}]
      {{- with $.Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
        {{- range $pulls }}
        - podSelector:
            matchLabels:
              {{- include "firetower.selector" (list $ .) | nindent 14 }}
        {{- end }}
      {{- end }}
  {{- end }}
  {{- with $.Values.networkPolicy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range $peer, $port := has $component $pulls | ternary (dict "service" 8370) $stores }}
    - ports: [{port: {{ $port }}}]
      to:
        - podSelector:
            matchLabels:
              {{- include "firetower.selector" (list $ $peer) | nindent 14 }}
    {{- end }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- range $store, $port := $stores }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "firetower.metadata" (list $ $store) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "firetower.selector" (list $ $store) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ $port }}}]
      from:
        {{- range $ours }}
        - podSelector:
            matchLabels:
              {{- include "firetower.selector" (list $ .) | nindent 14 }}
        {{- end }}
{{- end }}
{{- end }}
