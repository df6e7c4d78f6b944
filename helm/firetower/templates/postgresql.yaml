{{- if .Values.postgresql.builtIn }}
{{- $which := list . "postgresql" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "firetower.metadata" $which | nindent 2 }}
spec:
  selector:
    {{- include "firetower.selector" $which | nindent 4 }}
  ports:
    - {name: postgresql, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "firetower.metadata" $which | nindent 2 }}
spec:
  serviceName: {{ include "firetower.name" . }}-postgresql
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
        runAsUser: 70 # the Alpine image's postgres
        runAsGroup: 70
        fsGroup: 70
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgresql
          image: {{ .Values.postgresql.image | quote }}
          env:
            - {name: POSTGRES_USER, value: firetower}
            - {name: POSTGRES_DB, value: firetower}
            # A volume's root belongs to root, and PostgreSQL must own its folder.
            - {name: PGDATA, value: /var/lib/postgresql/data/cluster}
            {{- include "firetower.secretEnv" (list . "POSTGRES_PASSWORD" "postgres-password") | nindent 12 }}
          ports:
            - {name: postgresql, containerPort: 5432}
          readinessProbe:
            exec: {command: [pg_isready, --host, 127.0.0.1, --port, "5432", --username, firetower]}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "firetower.restricted" . | nindent 10 }}
          resources: {{ toJson .Values.postgresql.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: scratch, mountPath: /tmp}
            # Parallel queries outgrow a pod's 64 MiB.
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 256Mi}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.postgresql.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.postgresql.storage | quote }}}
{{- end }}
