"""The mean of a series whose neighbouring values are alike, by the method of batch means."""

import numpy as np

from firetower.contract.results import Estimate
from firetower.stats.intervals import around, student_quantile
from firetower.stats.summaries import Floats, Integers

_BATCHES = 30
_MOST_CORRELATION = 0.8
"""Of neighbouring batches. Nearer to 1, its estimate's own error would set the width."""


def batch_starts(rows: int, batches: int) -> Integers:
    return np.unique(np.arange(batches) * rows // batches)


def variance_of_mean(values: Floats, weights: Floats) -> float:
    """Batches that are still correlated count as an autoregression of order 1."""
    terms = weights * (values - np.average(values, weights=weights)) / weights.sum()
    sums = np.add.reduceat(terms, batch_starts(len(terms), _BATCHES))
    if not (squares := float(sums @ sums)) or len(sums) < 2:
        return 0.0
    correlation = min(max(float(sums[1:] @ sums[:-1]) / squares, 0.0), _MOST_CORRELATION)
    return squares * len(sums) / (len(sums) - 1) * (1 + correlation) / (1 - correlation)


def design_effect(values: Floats, weights: Floats) -> float:
    """How many of the rows tell as much about their mean as one independent row; at least 1."""
    terms = weights * (values - np.average(values, weights=weights)) / weights.sum()
    return max(variance_of_mean(values, weights) / max(float(terms @ terms), 1e-300), 1.0)


def serial_mean(values: Floats, weights: Floats) -> Estimate:
    """Of rows in order of time."""
    mean, error = float(np.average(values, weights=weights)), variance_of_mean(values, weights)
    half = student_quantile(min(_BATCHES, len(values)), skew=0.0) * error**0.5
    return around(mean, mean - half, mean + half)
