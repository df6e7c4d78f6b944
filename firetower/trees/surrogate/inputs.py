"""Features as the small whole numbers that the booster is fitted on."""

import math
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from firetower.tables.problems import missing_mask
from firetower.trees.calibration import Floats
from firetower.trees.encoding import CategoryCodes
from firetower.trees.forest import Feature

_FEWEST_OF_A_CATEGORY = 5


class Input(NamedTuple):
    feature: Feature
    edges: Floats
    """Of a number: a value has the code of the first edge that it does not exceed."""
    codes: Floats
    """Of the reference's rows. NaN is missing."""

    @classmethod
    def of(cls, column: pl.Series, bins: int) -> Self:
        """A column that holds neither text nor numbers has one code, and is never split."""
        name, column, edges = column.name, column.alias(""), np.empty(0)
        if column.dtype != pl.String and not column.dtype.is_numeric():
            return cls(Feature(name=name), edges, np.zeros(len(column)))
        categories = None
        if column.dtype == pl.String:
            counts = column.drop_nulls().value_counts().rows()
            common = sorted((-n, text) for text, n in counts if n >= _FEWEST_OF_A_CATEGORY)
            categories = tuple(sorted(text for _, text in common[: bins - 1]))
            codes = CategoryCodes(categories, numbered=False).of(column)
        else:
            values = column.cast(pl.Float64).to_numpy()
            edges = _edges(values[np.isfinite(values)], bins)
            codes = np.where(np.isnan(values), np.nan, edges.searchsorted(values))
        gaps = bool(missing_mask(column).any())
        return cls(Feature(name=name, categories=categories, has_missing=gaps), edges, codes)

    @property
    def varies(self) -> bool:
        return len(np.unique(self.codes)) > 1


def _edges(values: Floats, bins: int) -> Floats:
    distinct = np.unique(values)
    places = np.arange(len(distinct) - 1)
    if len(distinct) > bins:
        # Quantiles alone would put a long tail, where a smooth model moves most, into one bin.
        levels = np.linspace(0, 1, bins // 4)[1:]
        even = distinct[0] * (1 - levels) + distinct[-1] * levels
        marks = np.r_[np.quantile(values, np.linspace(0, 1, 3 * bins // 4), method="lower"), even]
        places = np.unique((distinct.searchsorted(marks, "right") - 1).clip(0, len(distinct) - 2))
    return np.array(list(map(_between, distinct[places].tolist(), distinct[places + 1].tolist())))


def _between(low: float, high: float) -> float:
    """A short number near the middle."""
    half = high / 2 - low / 2
    short = round(low + half, -math.floor(math.log10(half))) if half > 0 else low
    return short if low <= short < high else low
