"""The service and its workers, with one model or a few."""
