"""What workers derive from the logs. Each step reads one snapshot and returns its writes."""
