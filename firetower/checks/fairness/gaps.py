"""Disparities between groups.

Each group's interval is widened so that all hold at once, and a disparity's interval is the range
that they allow. Unlike a bootstrap of the greatest gap, it reaches 0 when groups are treated alike.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from firetower.contract.results.base import Estimate
from firetower.contract.results.report import Gap
from firetower.stats.intervals import ALPHA, ends
from firetower.stats.summaries import Floats

FOUR_FIFTHS = 0.8

G = TypeVar("G")


def gap_bounds(low: Floats, high: Floats, ratio: ArrayLike) -> tuple[Floats, Floats]:
    """From groups' intervals, the least and the greatest gap by higher and lower group.

    A gap is a difference, or for a `ratio` 1 minus the lower rate over the higher.
    """

    def gap(higher: Floats, lower: Floats) -> Floats:
        higher, lower = higher[..., :, None], lower[..., None, :]
        return (higher - lower) / np.where(ratio, np.maximum(higher, 1e-9), 1)

    return gap(low, high), gap(high, low)


class Point(NamedTuple):
    value: float
    low: float
    high: float
    name: str


class Spread(NamedTuple):
    """A figure across the groups that can be judged, or the reason why there are not two."""

    points: list[Point]
    of: str | None
    reason: str

    def difference(self) -> Gap:
        if len(self.points) < 2:
            return Gap.undefined(self.reason)
        lowest, highest = min(self.points), max(self.points)
        low, high = self._widest(ratio=False)
        return self._gap(highest.value - lowest.value, max(low, 0.0), high, highest, lowest)

    def ratio(self, against: str | None = None) -> Gap:
        """The lowest rate over the highest, or over that of the group `against`."""
        if len(self.points) < 2:
            return Gap.undefined(self.reason)
        bases = [point for point in self.points if against in (None, point.name)]
        if not bases:
            return Gap.undefined(f"the reference group {against} is too small to judge")
        others = [point for point in self.points if point.name != against]
        lowest, highest = min(others), max(bases)
        if highest.value <= 0:
            return Gap.undefined("the rate that it divides by is 0")
        high, low = (1 - gap for gap in self._widest(ratio=True, against=against))
        high = min(high, 1.0) if against is None else high
        return self._gap(lowest.value / highest.value, low, high, highest, lowest)

    def _widest(self, *, ratio: bool, against: str | None = None) -> list[float]:
        """The bounds of the widest gap between two different groups."""
        _, low, high, names = zip(*self.points, strict=True)
        pairs = ~np.eye(len(names), dtype=np.bool_)
        pairs[[against not in (None, name) for name in names]] = False
        return [
            float(gaps[pairs].max()) for gaps in gap_bounds(np.array(low), np.array(high), ratio)
        ]

    def _gap(self, value: float, low: float, high: float, highest: Point, lowest: Point) -> Gap:
        return Gap(
            value=value,
            low=min(low, value),
            high=max(high, value),
            highest=highest.name,
            lowest=lowest.name,
            of=self.of,
        )


def spread(
    groups: Mapping[str, G],
    figure: Callable[[G, float], Estimate],
    *,
    of: str | None = None,
    comparisons: int = 1,
) -> Spread:
    """`figure(group, alpha)` across groups. `comparisons` such spreads share the error rate."""
    alpha = ALPHA / max(len(groups) * comparisons, 1)
    estimates = {name: figure(group, alpha) for name, group in groups.items()}
    points = [Point(*known, name) for name, found in estimates.items() if (known := ends(found))]
    reasons = (found.reason for found in estimates.values() if found.reason)
    return Spread(points, of, next(reasons, "fewer than two groups are large enough to judge"))


def widest(gaps: Sequence[Gap]) -> Gap:
    """The greatest of the differences that are defined."""
    return _extreme(gaps, max)


def least(ratios: Sequence[Gap]) -> Gap:
    return _extreme(ratios, min)


def _extreme(gaps: Sequence[Gap], pick: Callable[[Sequence[float]], float]) -> Gap:
    known = [(found, gap) for gap in gaps if (found := ends(gap))]
    if not known:
        return gaps[0]
    value, low, high = map(pick, zip(*(found for found, _ in known), strict=True))
    chosen = next(gap for found, gap in known if found[0] == value)
    return chosen.model_copy(update={"low": low, "high": high})
