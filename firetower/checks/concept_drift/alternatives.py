"""The ways in which outcomes may have changed, each as a likelihood ratio for every row.

Two kinds cover what happens in practice. The world changes, which multiplies an outcome's odds; or
the labels are mishandled, which replaces a share of them whatever the features say. Evidence for a
change grows only while the truth is more than about half way to it, so the mildest alternative is
twice the tolerance, and changes below the tolerance gather no evidence however many rows there are.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from firetower.checks.concept_drift.expectation.expected_outcome import BAND_QUANTILES, Classes
from firetower.stats import empirical
from firetower.stats.summaries import Floats

DEFAULT_TOLERANCE = 0.2
"""In log-odds, or for regression in standard deviations of the residual."""
_TOLERANCES = (0.01, 3.0)
# Each alternative costs time for every row and segment.
_MOST_CLASSES, _MOST_TWO_SIDED_CLASSES = 14, 4


@dataclass(frozen=True)
class Alternatives:
    """Under alternative `a`, class `c` has chance `(1 - replaced) * tilted[c] + injected[c, a]`."""

    odds: Floats
    """(classes, alternatives): factors on each class's odds."""
    injected: Floats
    upsets: Floats
    """Further alternatives: factors on the odds of all but a row's likeliest class."""

    def __len__(self) -> int:
        return int(self.odds.shape[1] + len(self.upsets))

    def log_ratios(self, shares: Floats, classes: Classes, *, capped: bool = True) -> Floats:
        """(rows, alternatives), for rows that expected `shares` and turned out as `classes`."""
        chance = shares[np.arange(len(shares)), classes][:, None]
        kept = self.odds * (1 - self.injected.sum(axis=0))
        ratios = kept.take(classes, axis=0) / np.einsum("rc,ca->ra", shares, self.odds)
        ratios += self.injected.take(classes, axis=0) / chance
        if len(self.upsets):
            best = shares.max(axis=1, keepdims=True)
            upset = np.where(chance < best, self.upsets, 1) / (best + (1 - best) * self.upsets)
            ratios = np.hstack([ratios, upset])
        return np.asarray(np.log(ratios.clip(max=empirical.MOST_ROW_RATIO) if capped else ratios))

    def every_log_ratio(self, shares: Floats) -> Floats:
        """(classes, rows, alternatives)"""
        outcomes = (np.full(len(shares), index) for index in range(shares.shape[1]))
        return np.array([self.log_ratios(shares, classes) for classes in outcomes])


def class_alternatives(frequencies: Floats, tolerance: float) -> Alternatives:
    mild, strong, replaced = _sizes(tolerance)
    count = len(frequencies)
    unit = np.eye(count)
    noise = np.full(count, replaced / 2 / count)
    if count == 2:
        shifts = [size * unit[index] for size in (mild, strong) for index in (0, 1)]
        return _built(shifts, [*(replaced * unit), noise])
    common = unit[np.argsort(-frequencies, kind="stable")[:_MOST_CLASSES]]
    signs = (1, -1) if count <= _MOST_TWO_SIDED_CLASSES else (1,)
    shifts = [sign * np.sqrt(mild * strong) * row for sign in signs for row in common]
    return _built(shifts, [*(replaced * common), noise], (mild, strong))


def band_alternatives(tolerance: float) -> Alternatives:
    """Residuals move up or down, spread out, or are partly replaced by extreme ones."""
    mild, strong, replaced = _sizes(tolerance)
    bounds = np.r_[0, BAND_QUANTILES, 1]
    normal_density = np.exp(-(ndtri(bounds) ** 2) / 2) / np.sqrt(2 * np.pi)
    centres = -np.diff(normal_density) / np.diff(bounds)
    shifts = [size * centres for size in (mild, -mild, strong, -strong)]
    extremes = replaced * np.eye(len(centres))[[0, -1]]
    return _built([*shifts, mild * centres**2 / 2], list(extremes))


def _sizes(tolerance: float) -> tuple[float, float, float]:
    """A mild and a strong shift of the log-odds, and the share of labels replaced."""
    bounded = float(np.clip(tolerance, *_TOLERANCES))
    strong = empirical.STRONG_SHIFT_TOLERANCES * bounded + empirical.STRONG_SHIFT_MARGIN
    return 2 * bounded, strong, float(1 - np.exp(-empirical.REPLACED_TOLERANCES * bounded))


def _built(
    shifts: list[Floats], injections: list[Floats], upsets: tuple[float, ...] = ()
) -> Alternatives:
    none = np.zeros_like(shifts[0])
    odds = np.exp(np.column_stack([*shifts, *(none for _ in injections)]))
    injected = np.column_stack([*(none for _ in shifts), *injections])
    return Alternatives(odds, injected, np.exp(upsets))
