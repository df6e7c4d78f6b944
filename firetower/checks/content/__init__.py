"""Drift and quality of features that are free text or vectors."""
