"""The dashboards, one module each, built with the Grafana Foundation SDK."""
