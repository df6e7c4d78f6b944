"""What a change of inputs does to single predictions."""
