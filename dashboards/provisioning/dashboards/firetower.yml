apiVersion: 1
providers:
  - name: firetower
    folder: Firetower
    type: file
    options:
      path: /etc/firetower/dashboards
