"""Which labels have come, and when they may be judged."""
