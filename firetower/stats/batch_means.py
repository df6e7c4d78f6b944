"""The mean of a series whose neighbouring values are alike, by the method of batch means."""

import numpy as np

from firetower.contract.results.base import Estimate
from firetower.stats.intervals import around, student_quantile
from firetower.stats.summaries import Floats, Integers

_BATCHES = 30
_MOST_CORRELATION = 0.8
"""Of neighbouring batches. Nearer to 1, its estimate's own error would set the width."""


def batch_starts(rows: int, batches: int) -> Integers:
    return np.unique(np.arange(batches) * rows // batches)


def _terms(values: Floats, weights: Floats) -> Floats:
    return np.asarray(weights * (values - np.average(values, weights=weights)) / weights.sum())


def _variance(terms: Floats) -> tuple[float, float]:
    """That of their sum, and the number of independent batches that it rests on.

    Batches that are still correlated count as an autoregression of order 1.
    """
    sums = np.add.reduceat(terms, batch_starts(len(terms), _BATCHES))
    if not (squares := float(sums @ sums)) or len(sums) < 2:
        return 0.0, len(sums)
    correlation = float(sums[1:] @ sums[:-1]) / squares
    correlation += (1 + 4 * correlation) / len(sums)  # its estimate is too low by so much
    correlation = min(max(correlation, 0.0), _MOST_CORRELATION)
    inflation = (1 + correlation) / (1 - correlation)
    return squares * inflation * len(sums) / (len(sums) - 1), len(sums) / inflation


def design_effect(values: Floats, weights: Floats) -> float:
    """How many of the rows tell as much about their mean as one independent row; at least 1."""
    terms = _terms(values, weights)
    return max(_variance(terms)[0] / max(float(terms @ terms), 1e-300), 1.0)


def serial_mean(values: Floats, weights: Floats) -> Estimate:
    """Of rows in order of time."""
    mean = float(np.average(values, weights=weights))
    variance, batches = _variance(_terms(values, weights))
    half = student_quantile(batches, skew=0.0) * variance**0.5
    return around(mean, mean - half, mean + half)
