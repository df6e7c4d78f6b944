"""What the reference leads one to expect of labels, and the evidence that they differ."""
