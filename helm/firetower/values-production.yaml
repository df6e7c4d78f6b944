# A starting point: replace the image, the host, the namespaces and the address range.
image:
  repository: registry.example.com/firetower

existingSecret: firetower-credentials
postgresql: {builtIn: false}
redis: {builtIn: false}

service:
  autoscaling: {enabled: true}
worker:
  autoscaling: {enabled: true}

ingress:
  enabled: true
  className: traefik
  host: firetower.example.com
  tlsSecret: firetower-tls

networkPolicy:
  from:
    - namespaceSelector:
        matchExpressions:
          - {key: kubernetes.io/metadata.name, operator: In, values: [traefik, monitoring, models]}
  egress:
    - to: [{ipBlock: {cidr: 10.0.0.0/8}}]
      ports: [{port: 5432}, {port: 6379}]
    - ports: [{port: 443}] # channels and MLflow; add any other port, such as 587 for mail

monitoring:
  serviceMonitor: true
  prometheusRule: true
