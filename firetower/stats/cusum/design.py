"""The tests of a `CusumBank`: their break-even points, slopes and alarm levels.

A statistic is a share of rows, or the mean of a score whose variance is at most 1. Each test gains
evidence while its statistic lies beyond a break-even point (Page's reference value, k) and loses it
otherwise. That point is the reference's mean, moved out by its day-to-day band and then by the
tolerance or by the reference's sampling error, whichever is larger. So a change within the
tolerance gathers nothing, however many rows show it.

A statistic that follows a cycle gets a further test, of its distance from what that time had. The
others allow for the whole cycle, so they need no timestamps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from firetower.stats import empirical
from firetower.stats.cusum.recursion import alarm_level, excursion_rate
from firetower.stats.expectation import Expectation
from firetower.stats.false_alarm_budget import BUDGET
from firetower.stats.summaries import Floats, Integers
from firetower.stats.variation import ReferenceVariation

FIRST_LEVEL = float(alarm_level(1, 1, 0))
RIGHT_ANGLE = np.pi / 2


class Tests(NamedTuple):
    statistic: Integers
    sign: Floats
    slope: Floats
    """Log-likelihood ratio for each unit of the sum beyond `even`."""
    even: Floats
    recovery: Floats
    """Takes the place of `even` while the test is in alarm."""
    level: Floats
    """At the first row."""
    allowance: Floats
    """What ordinary hours and days can add to the evidence, for each row of a day."""
    least_days: Floats
    """How long a change must last."""
    recovery_days: Floats
    """An allowance takes long to drain; this many calm days clear a test as well."""
    group_ends: Integers
    sample: Floats
    """For tests that refine the reference: its share, its size, the tolerance, and the standard
    errors to allow for. Otherwise empty."""
    shares: NDArray[np.bool_]
    """Whether each test is of a share."""
    cycle: Integers
    """Its column in the `Expectation` that is taken from its statistic, or -1."""


def _margins(size: Floats, tolerance: Floats, z: Floats) -> tuple[Floats, Floats]:
    """The null and the break-even point, in standard deviations from normal."""
    error = 1 / np.sqrt(np.maximum(size, 1e-9))
    even = np.maximum(tolerance, z * error)
    # Averaged over the reference's possible errors, false alarms come as if it erred by this.
    return np.minimum(even / 2, FIRST_LEVEL * error**2 / even), even


def _angle(share: Floats) -> Floats:
    """On this scale a share's standard deviation is 1/2, wherever it lies."""
    return np.arcsin(np.sqrt(np.clip(share, 0, 1)))


def _share_tests(
    share: Floats, band: Floats, null: Floats, even: Floats, floor: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """(usual, slope, break-even, divergence) of upward tests; no slope where none is possible."""
    usual = _angle(share + band)
    middle = np.maximum(usual + even / 2, _angle(np.sin(usual) ** 2 + floor))
    low = np.maximum(usual + null / 2, _angle(np.sin(usual) ** 2 + floor / 2))
    low = np.minimum(low, middle - (middle - usual) / 4)
    high = np.minimum(2 * middle - low, (middle + RIGHT_ANGLE) / 2)
    possible = middle < RIGHT_ANGLE - 1e-3
    p0, p1 = (np.sin(np.where(possible, a, b)) ** 2 for a, b in ((low, 0.5), (high, 0.6)))
    slope = special.logit(p1) - special.logit(p0)
    break_even = np.log((1 - p0) / (1 - p1)) / slope
    return np.sin(usual) ** 2, slope * possible, break_even, slope * (p1 - break_even)


def _cycles(
    variation: ReferenceVariation, wanted: Integers, shares: NDArray[np.bool_], tolerated: Floats
) -> Expectation | None:
    if variation.fit_cycles is None:
        return None
    movement = variation.hourly_sd[wanted] / np.maximum(tolerated[wanted], 1e-9)
    order = np.lexsort([-movement, shares[wanted]])
    return variation.fit_cycles(wanted[order][movement[order] > 1], shares, tolerated)


def design(
    variation: ReferenceVariation,
    shares: NDArray[np.bool_],
    groups: Integers,
    budget: float,
    tolerance: ArrayLike,
    floor: float,
    falls: bool | NDArray[np.bool_],
    refines: bool,
    cyclic: bool | NDArray[np.bool_],
) -> tuple[Tests, Expectation | None]:
    """See `CusumBank.of`."""
    tolerances = np.broadcast_to(np.asarray(tolerance, dtype=np.float64), shares.shape)
    unit = np.where(shares, np.sqrt(np.abs(variation.mean * (1 - variation.mean))), 1)
    tolerated = np.maximum(tolerances * unit, floor * shares)
    seasonal = variation.band > empirical.SEASONAL_TOLERANCES * tolerated
    # A seasonal statistic gets a second test, for a change that is within the band but lasts.
    watched = np.flatnonzero((groups >= 0) & (variation.size > 0))
    expected = _cycles(
        variation, watched[np.broadcast_to(cyclic, shares.shape)[watched]], shares, tolerated
    )
    kinds = [watched, watched[seasonal[watched]], expected.statistics if expected else watched[:0]]
    statistic = np.repeat(np.concatenate(kinds), 2)
    long_run = np.repeat([False, True, False], [2 * len(kind) for kind in kinds])
    cycle = np.maximum(np.arange(-len(statistic) // 2, 0).repeat(2) + len(kinds[2]), -1)
    sign = np.resize([1.0, -1.0], len(statistic))
    wanted = (sign > 0) | np.broadcast_to(falls, shares.shape)[statistic]
    statistic, long_run, sign, cycle = (a[wanted] for a in (statistic, long_run, sign, cycle))
    share, mean = shares[statistic], variation.mean[statistic]
    band = np.where(long_run, variation.long_run_band[statistic], variation.band[statistic])
    # The few scores see broad changes soonest, so they get as much budget as the many shares.
    peers = np.where(share, share.sum(), (~share).sum()) * max(len(np.unique(share)), 1)
    z = -special.ndtri(BUDGET * budget / peers)
    null, even = _margins(variation.size[statistic], tolerances[statistic], z)

    # A fall of a share is a rise of its complement.
    offset = (sign < 0) * 1.0
    rising = np.clip(offset + sign * mean, 0, 1)
    usual, slope, break_even, divergence = _share_tests(rising, band, null, even, floor)
    usual = np.where(share, usual - offset, sign * mean + band)
    break_even = np.where(share, break_even - offset, usual + even)
    slope = np.where(share, slope, 2 * (even - null))
    divergence = np.where(share, divergence, 2 * (even - null) ** 2)

    # Twice Scarf's bound (1958) on the mean excess of a variable over a margin.
    margin = break_even - usual
    allowance = np.hypot(variation.hourly_sd[statistic], margin) - margin
    allowance += long_run * variation.excursion[statistic]
    if expected:
        like, column = cycle >= 0, cycle[cycle >= 0]
        sd, own = np.sqrt(expected.row_variance[column]), statistic[like]
        null, even = _margins(
            variation.size[own], np.maximum(expected.band[column], tolerated[own]) / sd, z[like]
        )
        usual[like], break_even[like], margin[like] = 0, even * sd, even * sd
        slope[like], divergence[like] = 2 * (even - null) / sd, 2 * (even - null) ** 2
        allowance[like] = expected.excursion[column]
    recovery_days = empirical.RECOVERY_SHARE * allowance / np.maximum(margin, 1e-9)
    kept = np.flatnonzero(slope > 0)
    kept = kept[np.argsort(groups[statistic[kept]], kind="stable")]
    # Where hours or days differ, the first of them are no fair sample.
    size = variation.size[statistic] * (band + variation.hourly_sd[statistic] == 0)
    sample = np.column_stack([rising, size * (cycle < 0), tolerances[statistic], z])
    tests = Tests(
        statistic[kept],
        sign[kept],
        slope[kept],
        break_even[kept],
        (usual + empirical.HYSTERESIS * (break_even - usual))[kept],
        alarm_level(budget, peers[kept], 0) + np.log(excursion_rate(divergence[kept])),
        (slope * allowance)[kept],
        seasonal[statistic[kept]] * empirical.SEASONAL_DAYS,
        np.clip(recovery_days, *empirical.RECOVERY_DAYS)[kept],
        np.bincount(groups[statistic[kept]]).cumsum(),
        sample[kept if refines else kept[:0]],
        (share & (cycle < 0))[kept],
        cycle[kept],
    )
    return tests, expected
