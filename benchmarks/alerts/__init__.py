"""Alert trials, through `Monitor.replay` with default settings."""
