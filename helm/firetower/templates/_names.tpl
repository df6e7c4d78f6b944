{{/* Short enough for the longest suffix, and for the hash that a StatefulSet adds to it. */}}
{{- define "firetower.name" -}}
{{- contains "firetower" .Release.Name | ternary .Release.Name (printf "%s-firetower" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "firetower.secret" -}}
{{- .Values.existingSecret | default (include "firetower.name" .) -}}
{{- end }}

{{- define "firetower.image" -}}
"{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
{{- end }}

{{/* These take (list $ component). */}}
{{- define "firetower.selector" -}}
app.kubernetes.io/name: firetower
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "firetower.labels" -}}
{{ include "firetower.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Ends with the labels, so that a template can add its own. */}}
{{- define "firetower.metadata" -}}
name: {{ include "firetower.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "firetower.labels" . | nindent 2 }}
{{- end }}

{{- define "firetower.publicUrl" -}}
{{- if .Values.publicUrl -}}
{{ .Values.publicUrl }}
{{- else if .Values.ingress.enabled -}}
http{{ if .Values.ingress.tlsSecret }}s{{ end }}://{{ .Values.ingress.host }}
{{- end -}}
{{- end }}
