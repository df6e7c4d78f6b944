"""Judging rows that were logged before an edit of the settings."""
