"""Append-only logs of rows, found again by position, by time or by id."""
