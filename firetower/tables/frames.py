"""Polars frames of plain columns from the tables of other libraries."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from firetower.tables.categories import blank, exact_text
from firetower.tables.limits import check_shape
from firetower.tables.names import check_names
from firetower.tables.records import from_values


def plain(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists and structs become JSON text, and bytes and Python objects text or numbers."""
    check_names(frame.columns)
    odd = {
        name: from_values(name, frame.get_column(name).to_list())
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        if dtype.is_nested() or isinstance(dtype, pl.Object | pl.Binary | pl.BaseExtension)
    }
    return pl.DataFrame(frame.to_dict() | odd) if odd else frame


def from_arrow(table: Any) -> pl.DataFrame:
    check_names(table.schema.names)
    return pl.DataFrame(table)


def from_pandas(frame: Any) -> pl.DataFrame:
    """A named index counts as a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    names = list(map(str, frame.columns))
    check_names(names)
    pairs = zip(names, frame.items(), strict=True)
    return pl.DataFrame({name: _from_pandas_column(name, column) for name, (_, column) in pairs})


def _from_pandas_column(name: str, column: Any) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy(copy=True))
    if dtype.name == "category":
        categories = _from_pandas_column("", dtype.categories.to_series())
        return categories.gather(pl.Series(column.cat.codes.to_numpy()).replace(-1, None))
    if dtype.name == "object" or dtype.name.startswith(("period", "interval", "Sparse", "complex")):
        return from_values(name, column.tolist())
    return pl.Series(pl.from_pandas(column.rename(None)))


def stacked(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One frame from parts whose columns and types may differ, as those of JSON do."""
    frames, rows = [], 0
    dtypes: dict[str, set[pl.DataType]] = {}
    for frame in parts:
        for values in frame:
            seen = dtypes.setdefault(values.name, set())
            if values.null_count() < len(values):
                seen.add(values.dtype)
        frames.append(frame)
        rows += frame.height
        check_shape(rows, len(dtypes))
    frames = [frame for frame in frames if frame.height] or frames[:1]
    if len(frames) <= 1:
        return frames[0] if frames else pl.DataFrame()

    def column(name: str, frame: pl.DataFrame) -> pl.Series:
        values = frame.get_column(name, default=None)
        dtype = next(iter(dtypes[name])) if len(dtypes[name]) == 1 else pl.String()
        if values is None or values.null_count() == len(values):
            return blank(name, frame.height, dtype)
        return values if values.dtype == dtype else exact_text(values)

    return pl.DataFrame(
        {name: pl.concat([column(name, frame) for frame in frames]) for name in dtypes}
    )
