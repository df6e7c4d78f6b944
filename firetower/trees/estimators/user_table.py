"""A table as its user holds it, beside the frame that Firetower read from it."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from firetower.tables.formats.arrays import is_sparse
from firetower.tables.formats.records import unwrapped
from firetower.tables.locations.streams import is_stream
from firetower.tables.schema.column_names import find_columns

Positions = NDArray[np.intp]

_PLAIN = ({str}, {float}, {int}, {bool})


class UserTable:
    def __init__(self, frame: pl.DataFrame, original: Any = None) -> None:
        """`original` is what `frame` was read from: a table, or a file's path or bytes."""
        if is_stream(original):  # Run again, it may give no rows, or give them in another order.
            original = frame if isinstance(original, pl.LazyFrame) else None
        self.frame, self._original = frame, original
        self.is_file = original is None or isinstance(original, str | bytes | os.PathLike)
        plain_array = type(original) in (np.ndarray, np.matrix) and not original.dtype.names
        self.is_array = plain_array or is_sparse(original)
        self.is_pandas = isinstance(original, pd.DataFrame)
        self.is_polars = isinstance(original, pl.DataFrame)

    @cached_property
    def is_text(self) -> bool:
        """It comes from a file without types, such as CSV."""
        return self.is_file and all(dtype == pl.String for dtype in self.frame.dtypes)

    @cached_property
    def held(self) -> Any:
        """An array, a pandas or Polars frame, or None where `frame` is all that there is."""
        table = self._original
        if is_sparse(table):
            return table.reshape(-1, self.frame.width).tocsr()
        if self.is_array:
            return np.asarray(table).reshape(-1, self.frame.width)
        if self.is_pandas or self.is_polars:
            return table
        if self._records:
            return pd.DataFrame(list(map(dict, self._records)))
        return table.to_pandas(ignore_metadata=True) if hasattr(table, "to_pandas") else None

    @cached_property
    def _places(self) -> dict[str, int]:
        """In `held`, by the name in `frame`. An index, or a field of an object, has none."""
        if self.is_array:
            return {name: place for place, name in enumerate(self.frame.columns)}
        labels = () if self.held is None else self.held.columns
        places = {str(label): place for place, label in enumerate(labels)}
        return {ours: places[own] for ours, own in find_columns(self.frame.columns, places).items()}

    def select(self, names: Sequence[str | None], rows: Positions) -> Any:
        """A copy of these columns and rows, in the user's kind of table, if it has them all."""
        places = [self._places[name] for name in names if name in self._places]
        if len(places) < len(names):
            return None
        if self.is_array:
            held = self.held
            return held[rows][:, places] if is_sparse(held) else held[rows[:, None], places]
        return self.held[rows, places] if self.is_polars else self.held.iloc[rows, places]

    def column(self, name: str, rows: Positions) -> Any:
        """As a pandas series."""
        own = self.select([name], rows)
        if own is None or self.is_polars:
            values = self.frame.get_column(name) if own is None else own.to_series()
            return (values.gather(rows) if own is None else values).to_pandas()
        if self.is_array:
            values = (own.toarray() if is_sparse(own) else own)[:, 0]
            return pd.Series(values, dtype=object if values.dtype.kind in "OUS" else None)
        return own.iloc[:, 0].reset_index(drop=True)

    def dtype(self, name: str) -> Any:
        """The NumPy or pandas type of a column that is held as one, which `frame` may not show."""
        if self.is_array:
            return self.held.dtype
        if self.is_polars or self.is_file:
            return None
        # Building a pandas frame takes longer than an explanation, and these hide nothing.
        if self._records and {type(row.get(name)) for row in self._records} in _PLAIN:
            return None
        return self._dtypes[self._places[name]] if name in self._places else None

    def holds_only_text(self, name: str) -> bool:
        """Of a column that is held as Python objects."""
        place = self._places[name]
        values = self.held[:, place] if self.is_array else self.held.iloc[:, place]
        return pd.api.types.infer_dtype(values, skipna=True) in ("string", "empty")

    @cached_property
    def _dtypes(self) -> list[Any]:
        return list(self.held.dtypes)

    @cached_property
    def _records(self) -> Sequence[Any]:
        """Empty unless the user holds a mapping for each row."""
        table = (
            self._original.to_dict() if isinstance(self._original, pd.Series) else self._original
        )
        if not isinstance(table, Mapping | list | tuple):
            return []
        records = unwrapped([table] if isinstance(table, Mapping) else table)
        return records if len(records) == self.frame.height else []
