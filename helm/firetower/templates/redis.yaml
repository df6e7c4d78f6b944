{{- if .Values.redis.builtIn }}
{{- $which := list . "redis" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "firetower.metadata" $which | nindent 2 }}
spec:
  selector:
    {{- include "firetower.selector" $which | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "firetower.metadata" $which | nindent 2 }}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "firetower.selector" $which | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "firetower.selector" $which | nindent 8 }}
    spec:
      {{- include "firetower.pod" . | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          # Messages only wake the workers, so Redis keeps nothing.
          command: [redis-server, --bind, 0.0.0.0, --port, "6379", --save, "", --requirepass, $(REDISCLI_AUTH)]
          env:
            {{- include "firetower.secretEnv" (list . "REDISCLI_AUTH" "redis-password") | nindent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [sh, -c, redis-cli -p 6379 ping | grep -q PONG]}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "firetower.restricted" . | nindent 10 }}
          resources: {{ toJson .Values.redis.resources }}
{{- end }}
