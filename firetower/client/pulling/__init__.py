"""Pulling from a source: preparing its batches, one pass over it, and following it."""
