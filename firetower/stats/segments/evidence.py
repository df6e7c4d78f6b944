"""The evidence in one segment's run of rows that it has changed, or has come back.

It is the two-sample likelihood ratio against the segment's level, which allows for how few rows
that level rests on. Scores are tested as shares, which is safe for any distribution in [0, 1]
(Hoeffding, 1963). Distances are between angles, 2 asin(sqrt(share)), on which a row's standard
deviation is 1.
"""

from typing import NamedTuple

import numpy as np

from firetower.stats import empirical
from firetower.stats.kernels import subroutine
from firetower.stats.segments.levels import FIRST_SCORE, ROWS, Levels
from firetower.stats.summaries import Floats

FIGURES = 6
OWN, USUAL, OTHERS, SHIFT, EXCESS, PRECISION = range(FIGURES)
"""For each score: the run's share; the share at the segment's level; the others' share over the
same span; the angle by which they have moved, less its standard error; that as a share; and how
many rows of a plain share one row is worth."""
_MOST_PRECISION = 4.0


class Sizes(NamedTuple):
    rows: float
    unknown: float
    """The share of those whose scores may be anything."""
    level_rows: float
    other_rows: float
    days: float


@subroutine
def _angle(share: float) -> float:
    return float(2 * np.arcsin(np.sqrt(min(max(share, 0.0), 1.0))))


@subroutine
def _share(angle: float) -> float:
    return float(np.sin(min(max(angle, 0.0), np.pi) / 2) ** 2)


@subroutine
def _divergence(share: float, null: float) -> float:
    share = min(max(share, 1e-12), 1 - 1e-12)
    null = min(max(null, 1e-12), 1 - 1e-12)
    return float(share * np.log(share / null) + (1 - share) * np.log((1 - share) / (1 - null)))


@subroutine
def two_sample_evidence(share: float, rows: float, other: float, other_rows: float) -> float:
    """The log-likelihood ratio of two shares against one: half of the G statistic."""
    pooled = (share * rows + other * other_rows) / (rows + other_rows)
    return rows * _divergence(share, pooled) + other_rows * _divergence(other, pooled)


@subroutine
def compare(
    runs: Floats,
    means: Floats,
    known: Floats,
    total: Floats,
    marks: Floats,
    overall: Floats,
    found: Floats,
    other_rows: Floats,
) -> None:
    """Fill `found`, (subjects, FIGURES, scores), and the other segments' rows by subject."""
    scores = means.shape[1]
    for subject in range(len(means)):
        rows = runs[subject, ROWS]
        if rows <= 0 or known[subject] < empirical.SEGMENT_LOOK_ROWS / 2:
            continue
        others = other_rows[subject] = max(total[subject, 0] - marks[subject, 0] - rows, 0.0)
        for score in range(scores):
            residual, level = runs[subject, FIRST_SCORE + score], means[subject, score]
            expected, precision, whole = 0.0, 1.0, overall[subject, score]
            if runs.shape[1] > FIRST_SCORE + scores:
                expected = runs[subject, FIRST_SCORE + scores + score] / rows
                variance = runs[subject, FIRST_SCORE + 2 * scores + score] / rows
                precision = expected * (1 - expected) / max(variance, 1e-300)
            excess = total[subject, 1 + score] - marks[subject, 1 + score] - residual + rows * level
            excess = excess / others if others >= 1 else 0.0
            found[subject, OWN, score] = residual / rows + expected
            found[subject, USUAL, score] = min(max(level + expected, 0.0), 1.0)
            found[subject, OTHERS, score] = whole + excess
            found[subject, PRECISION, score] = min(max(precision, 1.0), _MOST_PRECISION)
            if excess * excess * others > whole * (1 - whole) / 2:
                shift = _angle(whole + excess) - _angle(whole)
                sure = max(1 - 1 / np.sqrt(others) / max(abs(shift), 1e-12), 0.0)
                found[subject, SHIFT, score] = sure * shift
                found[subject, EXCESS, score] = sure * excess


@subroutine
def evidence_of_change(
    found: Floats, sizes: Sizes, levels: Levels, segment: int, subject: int
) -> tuple[bool, float, int, float]:
    """Whether the run goes on; and the most evidence, with its score and its signed size."""
    # A change everywhere moves each segment in its own way, even against the others. How far an
    # ordinary day does is part of the variance between days.
    moved = 0.0
    for score in range(found.shape[1]):
        moved = max(moved, abs(found[SHIFT, score]) - levels.common_sd[subject, score])
    noise = empirical.SEGMENT_RUN_Z * np.sqrt(1 / sizes.rows + 1 / sizes.level_rows)
    goes_on, most, leader, size = False, 0.0, 0, 0.0
    for score in range(found.shape[1]):
        own, usual, precision = found[OWN, score], found[USUAL, score], found[PRECISION, score]
        sign = 1.0 if own > usual else -1.0
        own -= sign * sizes.unknown
        if sign * (own - usual) <= levels.floor or (sign < 0 and not levels.falls):
            continue
        daily = levels.day_variance[segment, subject, score]
        band = empirical.LONG_RUN_BAND * np.sqrt(daily)
        tolerance = levels.tolerances[subject, score] / np.sqrt(precision)
        start = _angle(usual) + sign * max(sign * found[SHIFT, score], 0.0)
        beyond = sign * (_angle(own) - start)
        if beyond <= max(tolerance + band, noise / np.sqrt(precision)):
            continue
        goes_on = True
        null = _share(start + sign * (tolerance / 2 + band + moved))
        if moved > empirical.SEGMENT_GROSS_SHIFT:  # it may only have gone where the others are now
            null = sign * max(sign * null, sign * found[OTHERS, score] + levels.floor)
        if sign * (own - null) <= 0 or sizes.other_rows < 1:
            continue
        unsteady = empirical.SEGMENT_DAY_FACTOR * daily
        unsteady += levels.hour_variance[segment, subject, score]
        variance = (1 / sizes.rows + 1 / sizes.other_rows) / precision + unsteady / sizes.days
        known = sizes.level_rows * precision
        if usual == 0 == levels.overall[subject, score]:  # all of the reference vouches for it
            known *= 1 + empirical.SEGMENT_BORROWED_ROWS
        evidence = two_sample_evidence(own, 1 / variance, null, known)
        if evidence > most:
            most, leader, size = evidence, score, sign * min(beyond, empirical.SEGMENT_GROSS_SHIFT)
    return goes_on, most, leader, size


@subroutine
def evidence_of_return(
    found: Floats, sizes: Sizes, day_variance: float, score: int, size: float
) -> float:
    """The log-likelihood ratio of no change against one of this signed size."""
    sign = np.sign(size)
    beyond = sign * (_angle(found[OWN, score] + sign * sizes.unknown) - _angle(found[USUAL, score]))
    beyond -= max(sign * found[SHIFT, score], 0.0)
    variance = 1 / sizes.rows / found[PRECISION, score] + day_variance / sizes.days
    return float(abs(size) * (abs(size) / 2 - beyond) / variance)
