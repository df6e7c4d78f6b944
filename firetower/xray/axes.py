"""A feature cut into named bins. Shapes, rules and the audit all speak in these."""

import math
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.results.base import Result
from firetower.stats.binning import Codes
from firetower.stats.binning.bins import CategoryBins
from firetower.stats.binning.rule_bins import rule_bins
from firetower.stats.summaries import Floats
from firetower.tables.schema.directions import category_rank
from firetower.tables.values.bands import MISSING_GROUP, band_edges
from firetower.tables.values.categories import scalar_text
from firetower.tables.values.spelling import category_literal, number_literal, time_literal

_OTHERS = "(others)"


class Axis(Result):
    """Every bin holds rows. Numeric bins rise, and missing values come last."""

    feature: str
    numeric: bool
    temporal: bool
    bins: list[str]
    rows: list[int]
    positions: list[float | None]
    """The median of a numeric bin, or the rank of a category that has one."""
    edges: list[float]
    """The upper edge, included, of each numeric bin but the last."""
    categories: int
    """How many of the first bins are single categories."""

    @property
    def size(self) -> int:
        return len(self.bins)

    def ranked(self) -> list[int]:
        """The bins that have an order, in that order."""
        placed = [(at, index) for index, at in enumerate(self.positions) if at is not None]
        return [index for _, index in sorted(placed)]

    def condition(self, chosen: NDArray[np.bool_]) -> str:
        """That a row lies in one of these bins. Numeric ones must be adjacent."""
        if not self.numeric:
            return self._among(chosen)
        count = len(self.ranked())
        inside, missing = np.flatnonzero(chosen[:count]), chosen[count:].any()
        if len(inside) in (0, count):
            return f"{self.feature} is {'' if missing else 'not '}missing"
        text = _interval(self.feature, self.edges, inside[0], inside[-1], self.temporal)
        value = self.positions[inside[0]] or 0.0
        if len(inside) == 1 and self.bins[inside[0]] == spelt(value, self.temporal):
            text = f"{self.feature} = {(time_literal if self.temporal else number_literal)(value)}"
        return f"({text} or missing)" if missing else text

    def _among(self, chosen: NDArray[np.bool_]) -> str:
        """The pooled categories have no name, so only a negated list can include them."""
        own = dict(zip(self.bins[self.categories :], chosen[self.categories :], strict=True))
        named, missing = chosen[: self.categories], own.get(MISSING_GROUP, False)
        negated = bool(own.get(_OTHERS, named.sum() > (~named).sum()))
        names = [category_literal(self.bins[at]) for at in np.flatnonzero(named ^ negated)]
        if not names:
            if negated and missing:
                return "all rows"
            return f"{self.feature} is {'not ' * negated}missing"
        text = f"{self.feature} {'not in' if negated else 'in'} {{{', '.join(names)}}}"
        if len(names) == 1:
            text = f"{self.feature} {'!=' if negated else '='} {names[0]}"
        return f"({text} or missing)" if missing else text


def natural_order(name: str) -> tuple[float, str]:
    """Bands and numbers by their size, and then words.

    >>> sorted(["5-10", ">=10", "(missing)", "<5"], key=natural_order)
    ['<5', '5-10', '>=10', '(missing)']
    """
    rank = edges[0] if (edges := band_edges(name)) else category_rank(name)
    return (math.inf if math.isnan(rank) else rank), name


def cut_axis(column: pl.Series, temporal: bool = False) -> tuple[Axis, Codes]:
    layout = rule_bins(column, () if column.dtype == pl.String else _finer(column.to_numpy()))
    codes = layout.assign(column)
    counts = np.bincount(codes, minlength=layout.size)
    order = (
        [*range(2, layout.size), 1, 0] if column.dtype == pl.String else [*range(1, layout.size), 0]
    )
    held = [code for code in order if counts[code]]
    positions: list[float | None]
    edges: list[float] = []
    if isinstance(layout, CategoryBins):
        bins = [(MISSING_GROUP, _OTHERS, *layout.categories)[code] for code in held]
        positions = [rank if math.isfinite(rank := category_rank(name)) else None for name in bins]
    else:
        sizes = counts[[code for code in held if code]]
        values, ends = np.sort(column.to_numpy()[codes > 0]), np.cumsum(sizes)
        edges = [float(layout.edges[code - 1]) for code in held[: max(len(sizes) - 1, 0)]]
        bins = [
            spelt(values[end - 1], temporal)
            if values[end - size] == values[end - 1]
            else _interval("", edges, index, index, temporal)
            for index, (size, end) in enumerate(zip(sizes, ends, strict=True))
        ]
        positions = values[ends - 1 - sizes // 2].tolist()
        if counts[0]:
            bins, positions = [*bins, MISSING_GROUP], [*positions, None]
    renumbered = np.zeros(layout.size, np.uint8)
    renumbered[held] = np.arange(len(held))
    axis = Axis(
        feature=column.name,
        numeric=not isinstance(layout, CategoryBins),
        temporal=temporal,
        bins=bins,
        rows=counts[held].tolist(),
        positions=positions,
        edges=edges,
        categories=len(layout.categories) if isinstance(layout, CategoryBins) else 0,
    )
    return axis, renumbered[codes]


def _finer(values: Floats) -> list[float]:
    """Where most rows share a value, such as no capital gain, quantiles of the others."""
    values = values[np.isfinite(values)]
    others = values[values != np.median(values)] if len(values) else values
    if not 0 < len(others) < len(values) / 2:
        return []
    return list(np.quantile(others, np.arange(1, 8) / 8, method="lower"))


def spelt(value: float, temporal: bool) -> str:
    """
    >>> spelt(2.0, False), spelt(3_600.0, True), spelt(1e9, True)
    ('2', '01:00', '2001-09-09 01:46:40')
    """
    return time_literal(value) if temporal else scalar_text(float(f"{value:.12g}"))


def bin_sums(codes: NDArray[np.integer], values: Floats, size: int) -> Floats:
    """(bins, columns) from values of (rows, columns)."""
    return np.column_stack([np.bincount(codes, column, size) for column in values.T])


def _interval(name: str, edges: list[float], first: int, last: int, temporal: bool) -> str:
    spell = partial(spelt, temporal=temporal) if temporal or not name else number_literal
    low = spell(edges[first - 1]) if first else None
    high = spell(edges[last]) if last < len(edges) else None
    if low and high:
        return f"{low} < {name} <= {high}" if name else f"{low} to {high}"
    return (f"{name} > {low}" if low else f"{name} <= {high}" if high else "any").strip()
