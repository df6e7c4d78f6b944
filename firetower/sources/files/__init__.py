"""Folders, buckets and Delta tables as a source."""
