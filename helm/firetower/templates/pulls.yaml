{{- range $name, $own := .Values.pulls }}
{{- $which := list $ (print "pull-" $name) }}

{{- /* Whoever may list pods can read their arguments and variables. */}}
{{- $inUrl := `(?i)://[^/@]*:.*@|[?&;][^=&]*(pass|pwd|secret|token|key|sig|credential|odbc_connect)[^=&]*=` }}
{{- if regexMatch $inUrl ($own.source | default "") }}
{{- fail (printf "pulls.%s.source holds a credential. Put the URL in the Secret %s, as FIRETOWER_PULL_SOURCE." $name $own.secret) }}
{{- end }}
{{- range $own.env }}
{{- if and .value (or (regexMatch `(?i)(password|passphrase|pwd|secret|token|key|key_pem|connection_string)$` .name) (regexMatch $inUrl (toString .value))) }}
{{- fail (printf "pulls.%s.env gives the credential %s. Put it in the Secret %s." $name .name $own.secret) }}
{{- end }}
{{- end }}

{{- $arguments := list }}
{{- range $option, $value := pick $own "table" "query" "cursor" "version" "interval" }}
{{- if $value }}{{ $arguments = append $arguments (printf "--%s=%v" $option $value) }}{{ end }}
{{- end }}
{{- range $theirs, $ours := $own.rename }}
{{- $arguments = append $arguments (printf "--rename=%s=%s" $theirs $ours) }}
{{- end }}
{{- if $own.labels }}{{ $arguments = append $arguments "--labels" }}{{ end }}
{{- if $own.makeIds }}{{ $arguments = append $arguments "--make-ids" }}{{ end }}
{{- $arguments = concat $arguments (compact (list "--" $own.model $own.source)) }}
{{- $pod := include "firetower.pod" $ | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "firetower.metadata" $which | nindent 2 }}
spec:
  # A second would count nothing twice, but would only contend for the position.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "firetower.selector" $which | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "firetower.labels" $which | nindent 8 }}
      {{- with $own.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- merge (pick $own "serviceAccountName" "nodeSelector" "tolerations" "affinity") $pod | toYaml | nindent 6 }}
      securityContext: {{ toJson $.Values.podSecurityContext }}
      containers:
        - name: pull
          image: {{ include "firetower.image" $ }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command:
            - firetower
            - pull
            - --follow
            {{- /* Kubernetes would expand $(NAME) from the Secret. */}}
            {{- range $arguments }}
            - {{ replace "$" "$$" . | toJson }}
            {{- end }}
          envFrom:
            - secretRef: {name: {{ quote $own.secret }}}
          env:
            - name: FIRETOWER_URL
              value: http://{{ include "firetower.name" $ }}-service:{{ $.Values.service.port }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          {{- include "firetower.restricted" $ | nindent 10 }}
          {{- with $own.resources }}
          resources: {{ toJson . }}
          {{- else }}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          {{- end }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
