"""Partial dependence (Friedman, 2001) with individual curves (Goldstein et al., 2015)."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from firetower.contract.results.xray import Dependence
from firetower.stats.binning import Codes
from firetower.stats.summaries import Floats
from firetower.xray.axes import Axis
from firetower.xray.context import MOST_TERMS, XRayContext
from firetower.xray.sample import Indices, Part

_MOST_FEATURES = 12
_MOST_CATEGORIES = 20
_ROWS = 400
_INDIVIDUALS = 20
_FEWEST_ROWS_AT_A_VALUE = 5
_COARSE_BINS = 5
# Two values do not go together if independence would give this many rows with both, and a
# twentieth of that turn up.
_FEWEST_EXPECTED = 8
_RARE = 0.05


@dataclass(frozen=True)
class Curves:
    part: Part
    values: pl.Series
    outputs: Floats
    """(values, rows, outputs)."""
    outside: np.ndarray
    """(values, rows): whether the changed row is unlike the real ones."""


def dependence(context: XRayContext) -> list[Dependence]:
    used = [name for name, size in context.contributions.items() if size > 0][:_MOST_FEATURES]
    found = []
    for name in dict.fromkeys([*used, *context.slopes]):
        axis = context.axis(name)[0]
        bins = axis.ranked() if axis.numeric else list(range(axis.categories))[:_MOST_CATEGORIES]
        if len(bins) > 1:
            drawn = curves(context, name, bins)
            found += [_described(context, axis, drawn, output) for output in context.shown_outputs]
    return found


def curves(context: XRayContext, name: str, bins: list[int]) -> Curves:
    axis = context.axis(name)[0]
    part = context.thinned(context.sample.everything, context.affordable(_ROWS))
    values = pl.Series(name, [(axis.positions if axis.numeric else axis.bins)[at] for at in bins])
    changed = values.alias("").gather(np.repeat(np.arange(len(bins)), len(part))).alias(values.name)
    outputs = context.varied(np.tile(part.rows, len(bins)), changed)
    outside = _outside(context, name, part.rows)[bins]
    return Curves(part, values, outputs.reshape(len(bins), len(part), -1), outside)


def _described(context: XRayContext, axis: Axis, drawn: Curves, output: int) -> Dependence:
    part, individual = drawn.part, drawn.outputs[:, :, output].T
    average, outside = part.mean(individual), part.mean(drawn.outside.T)
    centred = individual - individual.mean(axis=1, keepdims=True)
    variation = part.mean((centred**2).mean(axis=1))
    chances = part.weights / part.weights.sum()
    shown = np.random.default_rng(0).choice(len(part), min(_INDIVIDUALS, len(part)), False, chances)
    return Dependence(
        feature=axis.feature,
        explained_class=context.class_among_several(output),
        values=drawn.values.to_list(),
        temporal=axis.temporal,
        average=average.tolist(),
        individual=individual[shown].tolist(),
        outside=outside.tolist(),
        leaves_data=(outside > 0.5).tolist(),
        fidelity=min(average.var() / variation, 1.0) if variation > 0 else 1.0,
    )


def _outside(context: XRayContext, name: str, rows: Indices) -> np.ndarray:
    """(bins, rows): whether the bin is all but empty, or clashes with another value of the row."""
    axis, codes = context.axis(name)
    coarse = _coarse(axis)
    sparse = np.array(axis.rows) < _FEWEST_ROWS_AT_A_VALUE
    outside = np.repeat(sparse[:, None], len(rows), axis=1)
    for other in list(context.contributions)[:MOST_TERMS]:
        if other != name:
            other_axis, other_codes = context.axis(other)
            theirs = _coarse(other_axis)[other_codes]
            counts = np.zeros((coarse.max() + 1, theirs.max() + 1))
            np.add.at(counts, (coarse[codes], theirs), 1)
            expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(codes)
            clash = (expected >= _FEWEST_EXPECTED) & (counts <= _RARE * expected)
            outside |= clash[np.ix_(coarse, theirs[rows])]
    return outside


def _coarse(axis: Axis) -> Codes:
    """Each bin's fifth of the rows. Categories and the missing stay apart."""
    if not axis.numeric or axis.size <= _COARSE_BINS:
        return np.arange(axis.size, dtype=np.uint8)
    rows = np.array(axis.rows)
    fifths = _COARSE_BINS * (np.cumsum(rows) - rows / 2) // rows.sum()
    fifths[len(axis.ranked()) :] = _COARSE_BINS
    return np.asarray(fifths, np.uint8)
