"""Watching the distributions of columns: each cell's share, and each number's centre and spread."""

import numpy as np
import polars as pl
from numba import njit
from scipy import special

from firetower.checks.summaries import Floats, Integers
from firetower.checks.verdicts import SHARE_FLOOR
from firetower.incidents.cells import (
    DOMINANT,
    FIRST_VALUE,
    CategoryCells,
    Grid,
    encode_column,
)
from firetower.incidents.changes import Change, Sampled, change_of_categories, change_of_numbers
from firetower.incidents.variation import normal
from firetower.incidents.watch import Watch

# The gauges of a column lie where its cells do, with these three in place of cells without values.
# The last is the centre of the rest, where one value dominates.
_CENTRE, _SPREAD, _REST = range(FIRST_VALUE)
_SPREAD_UNIT = 0.8
_OCCUPIED = 0.005


def _normal_scores(mass: Floats) -> Floats:
    """E[Z | cell] for a standard normal Z: bounded, and no heavier in the tails than Z is."""
    below = np.append(0, mass.cumsum()) / max(mass.sum(), 1e-300)
    bounds = special.ndtri(np.clip(below, 1e-3, 1 - 1e-3))
    density = np.exp(-(bounds**2) / 2) / np.sqrt(2 * np.pi)
    width = np.diff(special.ndtr(bounds))
    return np.asarray(np.where(width > 1e-9, -np.diff(density) / (width + 1e-300), bounds[1:]))


def _nearest_occupied(mass: Floats) -> Integers:
    """For each cell but the two far ones. A value that varies by day will set new records."""
    cells, occupied = np.arange(len(mass)), np.flatnonzero(mass >= _OCCUPIED * mass.sum())
    nearest: Integers = occupied[np.abs(cells[:, None] - occupied).argmin(axis=1)]
    nearest[[0, -1]] = cells[[0, -1]]
    return nearest


@njit(cache=True, nogil=True)
def _gauges(tallies: Floats, offsets: Integers, scores: Floats) -> tuple[Floats, Floats]:
    sums, counts = tallies.copy(), np.empty_like(tallies)
    for step in range(len(tallies)):
        for column in range(len(offsets) - 1):
            first, last = offsets[column], offsets[column + 1]
            rows = centre = spread = rest_rows = rest = 0.0
            for cell in range(first + FIRST_VALUE, last):
                weight = tallies[step, cell]
                rows += weight
                centre += weight * scores[cell, 0]
                spread += weight * abs(scores[cell, 0])
                rest += weight * scores[cell, 1]
                rest_rows += weight * scores[cell, 2]
            for cell in range(first, last):
                counts[step, cell] = rows
            sums[step, first + _CENTRE] = centre
            sums[step, first + _SPREAD] = spread / _SPREAD_UNIT
            sums[step, first + _REST], counts[step, first + _REST] = rest, rest_rows
    return sums, counts


class Shapes:
    """Judges valid, known values only. Each of the `watched` columns is a group of the watch."""

    def __init__(self, grid: Grid, watched: list[bool], budget: float, tolerance: float) -> None:
        self._grid = grid
        width, rows = int(grid.offsets[-1]), len(grid.days.weights)
        (tallies,) = grid.tally_reference(np.arange(rows), np.array([rows]))
        self._scores = np.zeros((width, 3))
        """By cell: its score, its score among the rest, and whether it is of the rest."""
        groups, tolerances = np.full(width, -1), np.full(width, tolerance)
        shares, likeness = np.ones(width, dtype=np.bool_), np.arange(width)
        for index in np.flatnonzero(watched):
            first, last = grid.offsets[index : index + 2]
            cells = slice(first + FIRST_VALUE, last)
            groups[cells], mass = index, tallies[cells]
            if isinstance(grid.columns[index], CategoryCells) or not mass.any():
                continue
            self._scores[cells, 0] = _normal_scores(mass)
            groups[[first + _CENTRE, first + _SPREAD]] = index
            shares[first : first + FIRST_VALUE] = False
            rest = mass < DOMINANT * mass.sum()
            if not rest.all() and (mass * rest).any():
                self._scores[cells, 1:] = np.c_[_normal_scores(mass * rest) * rest, rest]
                groups[first + _REST] = index
                tolerances[first + _REST] /= np.sqrt(max(mass @ rest / mass.sum(), 0.02))
            likeness[cells] = cells.start + _nearest_occupied(mass)
        usual = normal(grid.days, lambda *steps: self.gauges(grid.tally_reference(*steps)), shares)
        self.watch = Watch.of(
            usual.borrowing(likeness),
            shares,
            groups,
            budget=budget,
            tolerance=tolerances,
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
        return change_of_numbers(before, after, self._scores[first + FIRST_VALUE : last, 0])
