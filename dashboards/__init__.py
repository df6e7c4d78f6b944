"""What Grafana, Prometheus and Alertmanager load, and the code that generates part of it."""
