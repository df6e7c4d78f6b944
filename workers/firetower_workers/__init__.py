"""Celery workers that keep every model's results current."""
