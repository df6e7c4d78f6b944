"""Polars frames of plain columns from the tables of other libraries."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.tables.categories import blank, exact_text, may_be_rounded, side_by_side
from firetower.tables.instants import DAY
from firetower.tables.limits import check_nested, check_shape
from firetower.tables.names import check_names, find_columns
from firetower.tables.problems import quoted
from firetower.tables.records import from_values

Parts = Iterator[tuple[pl.DataFrame, float]]
"""A table piece by piece, each with the share of the whole that has been read."""

_FURTHEST_DAY = 30_000_000
_TICKS_PER_DAY = {"day": 1, "ms": DAY // 1000, "us": DAY, "ns": DAY * 1000}
_ODD = (pl.List, pl.Array, pl.Struct, pl.Map, pl.Object, pl.Binary, pl.BaseExtension)


def plain(frame: pl.DataFrame, wanted: Sequence[str] | None = None) -> pl.DataFrame:
    """Lists and structs become JSON text, and bytes and Python objects text or numbers.

    That is slow, so such a column that is not `wanted`, as an embedding may be, is left empty.
    """
    check_names(frame.columns)
    kinds = list(map(type, frame.dtypes))
    for at in (at for at, kind in enumerate(kinds) if kind in (pl.Date, pl.Datetime)):
        if (text := _beyond_the_calendar(frame.to_series(at))) is not None:
            frame = frame.clone().replace_column(at, text)
    if not any(issubclass(kind, _ODD) for kind in set(kinds)):
        return frame
    used = set(frame.columns if wanted is None else find_columns(wanted, frame.columns).values())
    odd = [values for values in frame.get_columns() if isinstance(values.dtype, _ODD)]
    check_nested(sum(_nested_values(values.alias("")) for values in odd if values.name in used))
    made_plain = {
        values.name: from_values(values.name, _python_values(values))
        if values.name in used
        else blank(values.name, frame.height, pl.String)
        for values in odd
    }
    return side_by_side([made_plain.get(values.name, values) for values in frame.get_columns()])


def _beyond_the_calendar(values: pl.Series) -> pl.Series | None:
    """As text, if it holds a time that Polars cannot print, such as a database's `infinity`."""
    ticks = values.cast(pl.Int64)
    most = _FURTHEST_DAY * _TICKS_PER_DAY[getattr(values.dtype, "time_unit", "day")]
    if all(abs(end) <= most for end in (ticks.min(), ticks.max()) if isinstance(end, int)):
        return None
    own = pl.first()
    days = own.to_physical().cast(pl.Float64) * (_FURTHEST_DAY / most)
    printable = pl.when(days.abs() <= _FURTHEST_DAY).then(own).cast(pl.String)
    text = pl.coalesce(printable, (days * float("inf")).cast(pl.String))
    return values.alias("").to_frame().select(text).to_series().alias(values.name)


def _python_values(values: pl.Series) -> list[Any]:
    try:
        return values.to_list()
    except (pl.exceptions.PanicException, ArithmeticError, LookupError, ValueError):
        raise InvalidInputError(
            f"Column {quoted(values.name)} holds a time out of range within a list or struct."
        ) from None


def _nested_values(values: pl.Series) -> int:
    if isinstance(values.dtype, pl.Struct):
        fields = values.struct.unnest().get_columns()
        return sum(len(field) + _nested_values(field.alias("")) for field in fields)
    if isinstance(values.dtype, pl.List | pl.Array):
        items = values.explode()
        return len(items) + _nested_values(items)
    return 0


def from_arrow(table: Any) -> pl.DataFrame:
    check_names(table.schema.names)
    # As a stream it crosses in one call, and not in one for each column.
    return pl.DataFrame(table.to_reader() if hasattr(table, "to_reader") else table)


def from_pandas(frame: Any) -> pl.DataFrame:
    """A named index counts as a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    names = list(map(str, frame.columns))
    check_names(names)
    pairs = zip(names, frame.items(), strict=True)
    return side_by_side([_from_pandas_column(n, column).alias(n) for n, (_, column) in pairs])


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
    frames, rows, names = [], 0, dict[str, None]()
    for frame in parts:
        frames.append(frame)
        rows += frame.height
        names |= dict.fromkeys(frame.columns)
        check_shape(rows, len(names))
    first, *others = [frame for frame in frames if frame.height] or frames[:1] or [pl.DataFrame()]
    if not others:
        return first
    shape = first.columns, first.dtypes
    if all((frame.columns, frame.dtypes) == shape for frame in others):
        return pl.concat([first, *others])
    return side_by_side([_stacked_column(name, [first, *others]) for name in names])


def _stacked_column(name: str, frames: Sequence[pl.DataFrame]) -> pl.Series:
    given = (frame.get_column(name, default=None) for frame in frames)
    parts = [None if v is None or v.null_count() == len(v) else v for v in given]
    if {type(part.dtype) for part in parts if part is not None} == {pl.Int64, pl.Float64}:
        floats = [None if part is None else part.cast(pl.Float64) for part in parts]
        parts = parts if any(may_be_rounded(own) for own in floats if own is not None) else floats
    dtypes = {part.dtype for part in parts if part is not None}
    dtype = dtypes.pop() if len(dtypes) == 1 else pl.String()
    return pl.concat(
        blank(name, frame.height, dtype)
        if part is None
        else (part if part.dtype == dtype else exact_text(part))
        for frame, part in zip(frames, parts, strict=True)
    )
