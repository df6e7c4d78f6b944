"""Columns as the numbers that splits compare: a value, or a category's code. NaN is missing."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.tables.categories import category_text

_BOOLEANS = {"true": 1.0, "false": 0.0}
# Below this many rows, a Python loop is quicker than starting a Polars query.
_FEW_ROWS = 256


def number(text: str | None) -> float:
    if text is None:
        return math.nan
    try:
        return float(text)
    except ValueError:
        return _BOOLEANS.get(text.strip().lower(), math.nan)


def as_numbers(column: pl.Series) -> NDArray[np.float64]:
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64).to_numpy()
    texts, places = _distinct(column)
    return np.array([number(text) for text in texts], np.float64)[places]


def _distinct(column: pl.Series) -> tuple[list[str | None], NDArray[np.uint32]]:
    """Texts, and the place of each row's among them."""
    column = category_text(column)
    if len(column) < _FEW_ROWS:
        return column.to_list(), np.arange(len(column), dtype=np.uint32)
    texts = column.drop_nulls().unique()
    places = column.cast(pl.Enum(texts)).to_physical().cast(pl.UInt32).fill_null(len(texts))
    return [*texts.to_list(), None], places.to_numpy()


class CategoryCodes:
    def __init__(self, categories: Sequence[str], numbered: bool) -> None:
        self._categories = categories
        self._numbered = numbered

    @cached_property
    def _codes(self) -> dict[str | float, int]:
        keys = map(number, self._categories) if self._numbered else self._categories
        return {key: code for code, key in enumerate(keys)}

    def code(self, text: str | None) -> float:
        if text is None:
            return math.nan
        return self._codes.get(number(text) if self._numbered else text, len(self._categories))

    def of(self, column: pl.Series) -> NDArray[np.float64]:
        texts, places = _distinct(column)
        return np.array([self.code(text) for text in texts], np.float64)[places]
