"""The pages behind the overview: one feature, segment, metric or rule; performance; history."""
