"""Watching the distributions of columns: each cell's share, and each number's centre and spread."""

import numpy as np
import polars as pl
from numba import njit
from scipy import special

from firetower.checks.summaries import Floats, Integers
from firetower.checks.verdicts import SHARE_FLOOR
from firetower.incidents.cells import (
    FIRST_VALUE,
    INVALID,
    MISSING,
    CategoryCells,
    Grid,
    NumericCells,
    encode_column,
)
from firetower.incidents.changes import Change, Sampled, change_of_categories, change_of_numbers
from firetower.incidents.variation import normal
from firetower.incidents.watch import Watch

# The gauges of a column lie where its cells do, with these two in place of cells without values.
_CENTRE, _SPREAD = MISSING, INVALID
_SPREAD_UNIT = 0.8


def _normal_scores(mass: Floats) -> Floats:
    """E[Z | cell] for a standard normal Z: bounded, and no heavier in the tails than Z is."""
    below = np.append(0, mass.cumsum()) / max(mass.sum(), 1e-300)
    bounds = special.ndtri(np.clip(below, 1e-3, 1 - 1e-3))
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


class Shapes:
    """Judges valid, known values only. Each of the `watched` columns is a group of the watch."""

    def __init__(self, grid: Grid, watched: list[bool], budget: float, tolerance: float) -> None:
        self._grid = grid
        width, rows = int(grid.offsets[-1]), len(grid.days.weights)
        (tallies,) = grid.tally_reference(np.arange(rows), np.array([rows]))
        self._scores, shares = np.zeros(width), np.ones(width, dtype=np.bool_)
        groups = np.full(width, -1)
        for index in np.flatnonzero(watched):
            first, last = grid.offsets[index : index + 2]
            groups[first + FIRST_VALUE : last] = index
            if isinstance(grid.columns[index], NumericCells):
                cells = slice(first + FIRST_VALUE, last)
                self._scores[cells] = _normal_scores(tallies[cells])
                groups[[first + _CENTRE, first + _SPREAD]] = index
                shares[[first + _CENTRE, first + _SPREAD]] = False
        usual = normal(grid.days, lambda *steps: self.gauges(grid.tally_reference(*steps)), shares)
        self.watch = Watch.of(
            usual,
            shares,
            groups,
            budget=budget,
            tolerance=tolerance,
            floor=SHARE_FLOOR * tolerance,
        )

    def gauges(self, tallies: Floats) -> tuple[Floats, Floats]:
        return _gauges(tallies, self._grid.offsets, self._scores)

    def describe(
        self, index: int, reference: pl.Series, values: pl.Series, weights: Floats
    ) -> Change:
        column, grid = self._grid.columns[index], self._grid
        before = Sampled.of(reference, grid.reference[index], grid.days.weights, column.size)
        after = Sampled.of(values, encode_column(column, values), weights, column.size)
        if not len(after.weights):
            return Change("has changed", {}, 0.0)
        if isinstance(column, CategoryCells):
            return change_of_categories(before, after, column.names)
        first, last = grid.offsets[index : index + 2]
        return change_of_numbers(before, after, self._scores[first + FIRST_VALUE : last])
