"""A team's own metrics: means, sums and ratios of row-wise SQL."""
