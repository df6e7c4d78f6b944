"""A ratio of two sums with its interval, for values of any sign and with heavy tails.

A mean is the ratio of the weighted values to the weights. With u and v for a row's two terms and
r for the ratio, the error is about the sum of the residuals u - r·v over the sum of v. The interval
matches that sum's variance and skew to a Poisson count of equal jumps, whose exact limits are gamma
quantiles. As in Fay and Feuer's interval, each end allows for one large row that the sample missed.
"""

from math import isqrt, sqrt
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from firetower.contract.results.base import Estimate
from firetower.stats import empirical
from firetower.stats.intervals import ALPHA, Z, around, student_quantile
from firetower.stats.summaries import Floats

_ROUNDING = 1e-13
"""Of a moment's terms: what summing in another order can change."""
_FEWEST_FOR_INDEX = 5
"""Of the largest values beyond the cut, from which a tail's index is estimated."""
_NORMAL_JUMPS = 1e8
"""Beyond this many, a gamma quantile is the normal one to more digits than it is computed to."""


class Tails(NamedTuple):
    """On each side, the size of the residual that a sample may have missed, in units of v.

    A larger sample misses only rarer and larger ones, so there is a size for each of `samples`.
    """

    samples: tuple[float, ...] = (1.0,)
    below: tuple[float, ...] = (0.0,)
    above: tuple[float, ...] = (0.0,)

    @classmethod
    def of(cls, u: Floats, v: Floats) -> Self:
        if not v.sum():
            return cls()
        residuals = (u - v * (u.sum() / v.sum())) / np.abs(v).mean()
        residuals *= np.sign(v.sum())
        # A sample that is larger than these rows shows more of the tail than they do.
        shares: Floats = np.exp2(np.arange(1 - len(u).bit_length(), 1, dtype=np.float64))
        sides = -residuals[residuals < 0], residuals[residuals > 0]
        return cls(tuple(shares * len(u)), *(_missed_sizes(side, shares) for side in sides))

    def at(self, rows: float) -> tuple[float, float]:
        below, above = (np.interp(rows, self.samples, side) for side in (self.below, self.above))
        return float(below), float(above)


def _missed_sizes(sizes: Floats, shares: Floats) -> tuple[float, ...]:
    """For samples of these `shares` of the rows: the sizes that make up most of their variance.

    Rarer ones are cut down, and always the few largest, since one wild value would widen every
    later interval. Beyond the cut, the tail is extrapolated with Hill's estimate of its index.
    """
    if not len(sizes):
        return (0.0,) * len(shares)
    falling, found = np.sort(sizes)[::-1], []
    for share in shares:
        rank = empirical.MISSED_ROWS / share
        place = min(max(int(rank), empirical.WILD_VALUES), len(sizes) // 2)
        cut = np.minimum(falling, falling[place]) / falling[place]
        squares, top = cut * cut, cut[: place + max(_FEWEST_FOR_INDEX, isqrt(len(sizes)))]
        enough = len(sizes) > place + _FEWEST_FOR_INDEX
        index = min(np.log(top / top[-1]).mean(), 1.0) if enough and top[-1] else 0.0
        growth = max((place + 1) / rank, 1.0) ** index
        found.append(float(falling[place] * (squares @ cut) / squares.sum() * growth))
    return tuple(found)


def moment_columns(u: Floats, v: Floats) -> list[Floats]:
    """Those whose sums are `Moments`."""
    uu, vv = u * u, v * v
    counts = [np.ones(len(u)), u > 0, u < 0, v != 0, v < 0]
    return [*counts, u, v, uu, u * v, vv, uu * u, uu * v, u * vv, vv * v]  # type: ignore[list-item]


class Moments(NamedTuple):
    rows: float
    gains: float
    """Rows whose u is positive, as `losses` are those whose u is negative."""
    losses: float
    divisors: float
    """Rows whose v is not 0."""
    negative_divisors: float
    u: float
    v: float
    uu: float
    uv: float
    vv: float
    uuu: float
    uuv: float
    uvv: float
    vvv: float

    def without_numerator(self) -> Self:
        """Of the same rows, had u been 0."""
        return self._replace(gains=0, losses=0, u=0, uu=0, uv=0, uuu=0, uuv=0, uvv=0)

    def ratio(self, known: Tails, *, signed: bool = False) -> Estimate:
        """`known` are the tails of like rows, and `signed` says whether those had both signs."""
        if self.divisors <= 0 or abs(self.v) <= _ROUNDING * sqrt(abs(self.vv) * self.divisors):
            return Estimate.undefined("the denominator adds up to 0")
        value = self.u / self.v if self.gains + self.losses > 0 else 0.0
        if not abs(value) < 1e90:
            return Estimate.undefined("the ratio is too large to hold")
        if self.divisors < 2:
            return Estimate(value=value, reason="one row gives no interval")
        size = min(max(self.v**2 / self.vv, 1.0), self.divisors) if self.vv > 0 else self.divisors
        # As Fieller's theorem has it, the limits are infinite then.
        if self.negative_divisors > 0 and size <= Z * Z:
            return Estimate(value=value, reason="the denominator is too near 0 for an interval")
        variance, jump = self._spread(value)
        variance *= size / (size - 1) if size > 2 else 2.0
        one_sign = not (signed or self.negative_divisors > 0 or min(self.gains, self.losses) > 0)
        floor = (
            one_sign and self.losses <= 0 and (self.gains > 0 or known.above[-1] >= known.below[-1])
        )
        ceiling = one_sign and not floor
        typical_row = sqrt(max(self.vv, 0) / self.rows) / abs(self.v) if self.rows else 0.0
        typical_row = max(typical_row, 1 / self.rows)
        stretch = student_quantile(size) / Z
        lower, upper = known.at(self.rows)
        below = stretch * _margin(variance, -jump, lower * typical_row, bounded=floor)
        above = stretch * _margin(variance, jump, upper * typical_row, bounded=ceiling)
        low, high = value - below, value + above
        return around(value, max(low, 0.0) if floor else low, min(high, 0.0) if ceiling else high)

    def _spread(self, ratio: float) -> tuple[float, float]:
        """The ratio's variance, and its third moment over that: the size and sign of a jump."""
        second = (self.uu, -2 * ratio * self.uv, ratio**2 * self.vv)
        third = (self.uuu, -3 * ratio * self.uuv, 3 * ratio**2 * self.uvv, -(ratio**3) * self.vvv)
        squares, cubes = map(_beyond_rounding, (second, third))
        if squares <= 0:
            return 0.0, 0.0
        largest = sqrt(squares)
        return (largest / self.v) ** 2, min(max(cubes / squares, -largest), largest) / self.v


def _beyond_rounding(terms: tuple[float, ...]) -> float:
    total = sum(terms)
    return total if abs(total) > _ROUNDING * sum(map(abs, terms)) else 0.0


def _margin(variance: float, jump: float, known: float, *, bounded: bool) -> float:
    """On one side. `jump` is positive if the sample's skew is towards it.

    A side that is `bounded` by 0 can hide no tail, so a skew away from it shortens it.
    """
    if bounded and jump < 0 and variance < _NORMAL_JUMPS * jump**2:
        jumps = variance / jump**2
        return known - jump * (jumps - float(special.gammaincinv(jumps, ALPHA / 2)))
    missed = max(empirical.MISSED_JUMP * jump, known)
    jump, variance = max(jump, known), variance + missed**2
    if variance >= _NORMAL_JUMPS * jump**2:
        return missed + Z * sqrt(variance)
    jumps = variance / jump**2
    return missed + jump * (float(special.gammaincinv(jumps, 1 - ALPHA / 2)) - jumps)
