"""Watching the distributions of columns: each cell's share, and each number's centre and spread."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numba import njit
from scipy import special

from firetower.checks.summaries import Floats, Integers
from firetower.incidents.cells import (
    FIRST_VALUE,
    INVALID,
    MISSING,
    CategoryCells,
    Grid,
    NumericCells,
    encode_column,
)
from firetower.incidents.variation import normal
from firetower.incidents.watch import Watch
from firetower.incidents.wording import number, percent, text

DEFAULT_TOLERANCE = 0.125
"""In standard deviations: half of the smallest shift that should be found quickly."""

# The gauges of a column lie where its cells do, with these two in place of cells that hold no value.
_CENTRE, _SPREAD = MISSING, INVALID
_SPREAD_UNIT = 0.8
_SHARE_FLOOR = 0.16
"""In tolerances: by default, a cell's share must move by two points."""
_STUCK, _FAR_OUT = 0.9, 0.1


def _normal_scores(mass: Floats) -> Floats:
    """E[Z | cell] for a standard normal Z: bounded, and no heavier in the tails than Z is."""
    bounds = special.ndtri(np.clip(np.append(0, mass.cumsum()), 1e-3, 1 - 1e-3))
    density = np.exp(-(bounds**2) / 2) / np.sqrt(2 * np.pi)
    width = np.diff(special.ndtr(bounds))
    return np.asarray(np.where(width > 1e-9, -np.diff(density) / (width + 1e-300), bounds[1:]))


@njit(cache=True, nogil=True)
def _gauges(tallies: Floats, offsets: Integers, scores: Floats) -> tuple[Floats, Floats]:
    sums, counts = tallies.copy(), np.empty_like(tallies)
    for step in range(len(tallies)):
        for column in range(len(offsets) - 1):
            first, last = offsets[column], offsets[column + 1]
            rows = centre = spread = 0.0
            for cell in range(first + FIRST_VALUE, last):
                weight = tallies[step, cell]
                rows += weight
                centre += weight * scores[cell]
                spread += weight * abs(scores[cell])
            sums[step, first + _CENTRE] = centre
            sums[step, first + _SPREAD] = spread / _SPREAD_UNIT
            for cell in range(first, last):
                counts[step, cell] = rows
    return sums, counts


@dataclass(frozen=True)
class Change:
    phrase: str
    """Follows the column's name."""
    evidence: dict[str, object]
    size: float
    """Hellinger distance between the cells' shares."""
    broken: bool = False
    """Whether it looks like a fault rather than a change in the world."""


class Shapes:
    """Judges valid, known values only. Each of the `watched` columns is a group of the watch."""

    def __init__(self, grid: Grid, watched: list[bool], budget: float, tolerance: float) -> None:
        self._grid = grid
        cells, rows = int(grid.offsets[-1]), len(grid.days.weights)
        (self._tallies,) = grid.tally_reference(np.arange(rows), np.array([rows]))
        self._scores, shares = np.zeros(cells), np.ones(cells, dtype=np.bool_)
        groups = np.full(cells, -1)
        for index in np.flatnonzero(watched):
            first, last = grid.offsets[index : index + 2]
            groups[first + FIRST_VALUE : last] = index
            if isinstance(grid.columns[index], NumericCells):
                self._scores[first + FIRST_VALUE : last] = _normal_scores(self._mass(index))
                groups[[first + _CENTRE, first + _SPREAD]] = index
                shares[[first + _CENTRE, first + _SPREAD]] = False
        usual = normal(grid.days, lambda *steps: self.gauges(grid.tally_reference(*steps)), shares)
        self.watch = Watch.of(
            usual,
            shares,
            groups,
            budget=budget,
            tolerance=tolerance,
            floor=_SHARE_FLOOR * tolerance,
        )

    def gauges(self, tallies: Floats) -> tuple[Floats, Floats]:
        return _gauges(tallies, self._grid.offsets, self._scores)

    def _mass(self, index: int) -> Floats:
        first, last = self._grid.offsets[index : index + 2]
        return _shares(self._tallies[first + FIRST_VALUE : last])

    def describe(
        self, index: int, reference: pl.Series, values: pl.Series, weights: Floats
    ) -> Change:
        """The plainest true statement of how `values` differ from the reference's."""
        column = self._grid.columns[index]
        codes = encode_column(column, values)
        valid = (codes >= FIRST_VALUE) & (weights > 0)
        if not valid.any():
            return Change("has changed", {}, 0.0)
        before = self._mass(index)
        after = _shares(np.bincount(codes[valid] - FIRST_VALUE, weights[valid], len(before)))
        size = float(np.linalg.norm(np.sqrt(after) - np.sqrt(before)) / np.sqrt(2))
        gaps = np.abs(np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before)))
        cell = int(
            gaps.argmax()
            if after.max() < _STUCK or after.max() < before[after.argmax()]
            else after.argmax()
        )

        def share(what: str, now: float, then: float, *, broken: bool = False) -> Change:
            of = "rows" if valid.all() else "its known values"
            phrase = (
                f"is {what} in {percent(now)} of {of}, against {percent(then)} in the reference"
            )
            return Change(
                phrase, {"values": what, "share": now, "reference_share": then}, size, broken
            )

        if isinstance(column, CategoryCells):
            name = text(column.names[cell]) if cell < len(column.names) else "a rare category"
            stuck = bool(after[cell] >= _STUCK > 2 * before[cell])
            return share(name, float(after[cell]), float(before[cell]), broken=stuck)

        known = self._grid.reference[index] >= FIRST_VALUE
        old, old_weights = reference.to_numpy()[known], self._grid.days.weights[known]
        new, weights = values.to_numpy()[valid], weights[valid]

        def between(low: float, high: float) -> tuple[float, float]:
            return (
                float(np.average((new >= low) & (new <= high), weights=weights)),
                float(np.average((old >= low) & (old <= high), weights=old_weights)),
            )

        median, old_median = _median(new, weights), _median(old, old_weights)
        now, then = between(median, median)
        if now >= 0.5 and now - then >= (1 - then) / 2:
            return share(number(median), now, then, broken=now >= _STUCK)
        scores = self._scores[self._grid.offsets[index] + FIRST_VALUE :][: len(before)]
        moved = abs(float((after - before) @ scores))
        outside = 1 - between(old.min(), old.max())[0]
        if number(median) != number(old_median) and (moved >= gaps[cell] / 2 or moved > 0.2):
            phrase = (
                f"has a median of {number(median)}, against {number(old_median)} in the reference"
            )
            if outside >= _FAR_OUT:
                phrase += (
                    f", and {percent(outside)} of its values are outside the reference's range"
                )
            figures: dict[str, object] = {"median": median, "reference_median": old_median}
            return Change(phrase, figures | {"out_of_range_share": outside}, size, outside >= 0.5)
        inside = np.concatenate(
            [
                new[codes[valid] == FIRST_VALUE + cell],
                old[self._grid.reference[index][known] == FIRST_VALUE + cell],
            ]
        )
        low, high = float(inside.min()), float(inside.max())
        span = number(low) if low == high else f"between {number(low)} and {number(high)}"
        return share(span, *between(low, high))


def _shares(weights: Floats) -> Floats:
    return np.minimum(weights / max(weights.sum(), 1e-300), 1.0)


def _median(values: Floats, weights: Floats) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
