"""What /metrics serves."""
