"""The audit log: writing, redacting and reading it."""
