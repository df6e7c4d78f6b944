{{/* What every pod shares. */}}
{{- define "firetower.pod" -}}
serviceAccountName: {{ include "firetower.name" . }}-pods
automountServiceAccountToken: false
{{- /* A Service's variables would begin with FIRETOWER_, like the settings. */}}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "firetower.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ variable key), and "optional" as a fourth if the key may be absent. */}}
{{- define "firetower.secretEnv" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef:
      name: {{ include "firetower.secret" (first .) | quote }}
      key: {{ index . 2 }}
      optional: {{ eq (last .) "optional" }}
{{- end }}

{{- define "firetower.settings" -}}
{{- $name := include "firetower.name" . -}}
{{- if .Values.postgresql.builtIn -}}
{{ include "firetower.secretEnv" (list . "POSTGRES_PASSWORD" "postgres-password") }}
- name: FIRETOWER_DATABASE_URL
  value: postgresql://firetower:$(POSTGRES_PASSWORD)@{{ $name }}-postgresql:5432/firetower
{{- else -}}
{{ include "firetower.secretEnv" (list . "FIRETOWER_DATABASE_URL" "database-url") }}
{{- end }}
{{- if .Values.redis.builtIn }}
{{ include "firetower.secretEnv" (list . "REDIS_PASSWORD" "redis-password") }}
- name: FIRETOWER_REDIS_URL
  value: redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379/0
{{- else }}
{{ include "firetower.secretEnv" (list . "FIRETOWER_REDIS_URL" "redis-url") }}
{{- end }}
{{ include "firetower.secretEnv" (list . "FIRETOWER_CHANNELS" "channels" "optional") }}
{{ include "firetower.secretEnv" (list . "FIRETOWER_DEFAULT_CHANNELS" "default-channels" "optional") }}
{{ include "firetower.secretEnv" (list . "FIRETOWER_WEBHOOK_URL" "webhook-url" "optional") }}
{{ include "firetower.secretEnv" (list . "FIRETOWER_WEBHOOK_SECRET" "webhook-secret" "optional") }}
- name: FIRETOWER_PUBLIC_URL
  value: {{ include "firetower.publicUrl" . | quote }}
- name: FIRETOWER_MLFLOW_TRACKING_URI
  value: {{ .Values.mlflowTrackingUri | quote }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "firetower.oidc" -}}
{{- if not (and .Values.oidc.clientId .Values.oidc.groups (include "firetower.publicUrl" .)) -}}
{{- fail "oidc.issuer needs oidc.clientId, oidc.groups, and publicUrl or an Ingress." -}}
{{- end -}}
{{ include "firetower.secretEnv" (list . "FIRETOWER_OIDC_CLIENT_SECRET" "oidc-client-secret" "optional") }}
{{- with .Values.oidc }}
- {name: FIRETOWER_OIDC_ISSUER, value: {{ .issuer | quote }}}
- {name: FIRETOWER_OIDC_CLIENT_ID, value: {{ .clientId | quote }}}
- {name: FIRETOWER_OIDC_GROUPS, value: {{ toJson .groups | quote }}}
- {name: FIRETOWER_OIDC_GROUPS_CLAIM, value: {{ .groupsClaim | quote }}}
- {name: FIRETOWER_OIDC_SCOPES, value: {{ .scopes | quote }}}
- {name: FIRETOWER_OIDC_SESSION_HOURS, value: {{ .sessionHours | quote }}}
{{- end }}
{{- end }}

{{/* Each process migrates the database as it starts, under a lock, so there is no Job. */}}
{{- define "firetower.service" -}}
command: [firetower, serve, --host, 0.0.0.0, --port, "8370"]
ports:
  - {name: http, containerPort: 8370}
env:
  {{- include "firetower.secretEnv" (list . "FIRETOWER_ADMIN_TOKEN" "admin-token") | nindent 2 }}
  {{- include "firetower.secretEnv" (list . "FIRETOWER_METRICS_TOKEN" "metrics-token") | nindent 2 }}
  {{- if (.Values.oidc).issuer }}
  {{- include "firetower.oidc" . | nindent 2 }}
  {{- end }}
  {{- include "firetower.settings" . | nindent 2 }}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
lifecycle:
  {{- /* Requests keep arriving until every proxy has dropped the pod. */}}
  preStop:
    exec: {command: [sleep, "5"]}
{{- end }}

{{- define "firetower.worker" -}}
command: [firetower, worker, --concurrency, {{ .Values.worker.concurrency | quote }}]
env:
  - {name: FIRETOWER_LIVENESS_FILE, value: /tmp/alive}
  {{- include "firetower.settings" . | nindent 2 }}
startupProbe:
  exec: {command: [python, -m, firetower_workers.liveness]}
  periodSeconds: 5
  timeoutSeconds: 15
  failureThreshold: 60
livenessProbe:
  exec: {command: [python, -m, firetower_workers.liveness]}
  periodSeconds: 30
  timeoutSeconds: 15
{{- end }}
