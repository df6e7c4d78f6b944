"""Columns as the numbers that splits compare: a value, or a category's code. NaN is missing."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.tables.categories import FEW_ROWS, category_text, map_distinct
from firetower.tables.numbers import numbers, read_number


def number(text: str | None) -> float:
    return math.nan if text is None else read_number(text.strip())


def as_numbers(column: pl.Series) -> NDArray[np.float64]:
    return (column if column.dtype == pl.Float64 else numbers(column)).to_numpy()


class CategoryCodes:
    def __init__(self, categories: Sequence[str], numbered: bool) -> None:
        self._categories = categories
        self._numbered = numbered

    @cached_property
    def _codes(self) -> dict[str | float, int]:
        return {self._key(text): code for code, text in enumerate(self._categories)}

    def _key(self, text: str) -> str | float:
        return number(text) if self._numbered else text

    def code(self, text: str | None) -> float:
        if text is None:
            return math.nan
        return float(self._codes.get(self._key(text), len(self._categories)))

    @cached_property
    def _known(self) -> tuple[pl.Enum, NDArray[np.float64]]:
        """The categories as they are spelled, and their codes; the last is that of null."""
        names = pl.Series(list(dict.fromkeys(self._categories)), dtype=pl.String)
        return pl.Enum(names), np.array([*map(self.code, category_text(names)), math.nan])

    def of(self, column: pl.Series) -> NDArray[np.float64]:
        column = column.alias("")  # or Polars would read a name such as `^a$` as a pattern
        if column.dtype == pl.String and len(column) > FEW_ROWS:
            names, codes = self._known
            index = column.cast(names, strict=False).to_physical()
            if index.null_count() == column.null_count():
                return np.asarray(codes[index.cast(pl.UInt32).fill_null(len(codes) - 1).to_numpy()])
        return map_distinct(category_text(column), self.code, pl.Float64).to_numpy()
