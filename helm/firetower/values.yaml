# The defaults are for a trial. values-production.yaml shows what to change.

image:
  # Build the Dockerfile and push it where the cluster can pull it.
  repository: firetower
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret of your own, with the keys
#   admin-token, metrics-token
#   database-url and redis-url, or postgres-password and redis-password for the built-in servers
#   channels, default-channels, webhook-url, webhook-secret, oidc-client-secret (optional)
# Without it `helm install` generates one. `helm template`, and so Argo CD, needs it.
existingSecret: ""

# Where people reach Firetower, for links in dashboards and alerts. Defaults to the Ingress.
publicUrl: ""
mlflowTrackingUri: ""

# Signing in through an OpenID provider, as in docs/reference/service/sign-in.md. It needs publicUrl or the Ingress.
oidc:
  issuer: ""
  clientId: ""
  # Each group's scope, on every model or on some:
  #   ml-platform: admin
  #   risk: {"credit-*": admin, churn: read}
  groups: {}
  groupsClaim: groups
  scopes: openid profile email
  sessionHours: 8

# Any other setting of docs/reference/service/settings.md, for the service and the workers, as Kubernetes EnvVars:
#   - {name: FIRETOWER_LOG_LEVEL, value: debug}
extraEnv: []
# Files for both, such as MLflow's CA, as Kubernetes Volumes and VolumeMounts.
extraVolumes: []
extraVolumeMounts: []

service:
  replicas: 2
  type: ClusterIP
  port: 8370
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 8, cpuPercent: 70}
  maxUnavailable: 1
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  replicas: 1
  # Child processes in each pod. Left alone, a worker would start one for each core of the node.
  # The limit allows each 4Gi: about 2.5Gi for a model of 4,000 features, and the rest for an X-ray.
  concurrency: 2
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 8Gi}
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 8, cpuPercent: 80}
  maxUnavailable: 1
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# A Deployment of `firetower pull --follow` for each entry. Credentials go only in its Secret.
#   scores:
#     model: loans
#     # Each key becomes a variable: FIRETOWER_TOKEN, an ingest token, and the source's credentials,
#     # such as PGPASSWORD, FIRETOWER_KAFKA_SASL_PASSWORD or a whole URL in FIRETOWER_PULL_SOURCE.
#     secret: loans-scores
#     source: postgresql://reader@warehouse/ml
#     table: scores
# Optional: query, cursor, labels, version, interval, rename (theirs: ours), makeIds, and the pod's
# env, volumes, volumeMounts, serviceAccountName, resources, podAnnotations, nodeSelector,
# tolerations and affinity.
pulls: {}

# Of the service, the workers and the pulls. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

serviceAccount:
  annotations: {}

# One pod each, without backups. Turn them off to use the URLs in existingSecret.
postgresql:
  builtIn: true
  image: postgres:17.6-alpine
  storage: 10Gi
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
redis:
  builtIn: true
  image: redis:7.4.6-alpine
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # Raise the controller's limit on request bodies here; Firetower's own is 256 MiB.
  annotations: {}

networkPolicy:
  enabled: true
  # NetworkPolicyPeers that may reach the service. Empty lets anyone try a token.
  from: []
  # NetworkPolicyEgressRules, beside DNS and the chart's own pods. Empty leaves egress open.
  egress: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  interval: 30s
  # kube-prometheus-stack ignores both unless `release` is the name of its own release.
  labels:
    release: kube-prometheus-stack
  # ConfigMaps for Grafana's dashboard sidecar.
  dashboards: true
  dashboardLabels:
    grafana_dashboard: "1"
