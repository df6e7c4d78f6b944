"""Frames from Python values: lists of dicts, and pandas."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import orjson
import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.tables.categories import LARGEST_EXACT_INTEGER, exact_text
from firetower.tables.limits import MAX_NESTING, check_count, check_shape
from firetower.tables.names import check_names
from firetower.tables.problems import quoted

_DTYPES: dict[type, type[pl.DataType]] = {
    float: pl.Float64,
    int: pl.Int64,
    str: pl.String,
    bool: pl.Boolean,
}


def nested_text(value: Any) -> str:
    level = [value]
    for depth in range(MAX_NESTING + 2):
        level = [item for item in level if isinstance(item, dict | list | tuple)]
        if not level:
            break
        check_count(depth + 1, MAX_NESTING, "levels of nesting in a value", "Flatten it.")
        level = [
            inner for item in level for inner in (item.values() if isinstance(item, dict) else item)
        ]
    flags = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(value, default=str, option=flags).decode()


def _plain(value: Any) -> Any:
    """None, or a value of one of the four types that have a dtype."""
    if value is None or type(value) in _DTYPES:
        return value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _plain(value.astype(f"{value.dtype.kind}8[us]").item())
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist()) if not isinstance(value, np.floating) else float(value)
    if isinstance(value, datetime | date | time):
        return value.isoformat(" ") if isinstance(value, datetime) else value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, dict | list | tuple):
        return nested_text(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return _plain(value.value) if hasattr(value, "_value_") else str(value)


def _series(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= _DTYPES.keys():
        return _series(name, list(map(_plain, values)))
    if not kinds:
        return pl.Series(name, values, pl.String)
    if len(kinds) == 1:
        try:
            return pl.Series(name, values, _DTYPES[next(iter(kinds))])
        except (OverflowError, TypeError):
            pass  # An integer beyond 64 bits is kept as text.
    elif kinds == {int, float} and all(
        abs(value) < LARGEST_EXACT_INTEGER for value in values if type(value) is int
    ):
        return pl.Series(name, values, pl.Float64)
    # Each value is spelt as it would be in a column of its own type.
    floats = pl.Series([value for value in values if type(value) is float], dtype=pl.Float64)
    spelt = iter(exact_text(floats).to_list())
    text = [
        next(spelt)
        if type(v) is float
        else str(v).lower()
        if type(v) is bool
        else None
        if v is None
        else str(v)
        for v in values
    ]
    return pl.Series(name, text, pl.String)


def from_values(name: str, values: list[Any]) -> pl.Series:
    try:
        return _series(name, values)
    except (UnicodeError, TypeError) as error:
        raise InvalidInputError(f"Column {quoted(name)} cannot be read: {error}") from None


def record_keys(records: Sequence[Any]) -> Iterable[Any]:
    if set(map(type, records)) - {dict}:
        for row, record in enumerate(records, 1):
            if not isinstance(record, Mapping):
                raise InvalidInputError(
                    f"Row {row} is a {type(record).__name__}. Each row must be an object of column "
                    'names and values, such as {"age": 41}.'
                )
    return dict.fromkeys(chain.from_iterable(records))


def from_records(records: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    keys = list(record_keys(records))
    names = list(map(str, keys))
    check_shape(len(records), len(keys))
    check_names(names)
    if records and not keys:
        raise InvalidInputError("The rows are empty. Give each its column names and values.")
    return pl.DataFrame(
        {
            name: from_values(name, [record.get(key) for record in records])
            for name, key in zip(names, keys, strict=True)
        }
    )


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
        categories = _from_pandas_column(name, dtype.categories.to_series())
        return categories.gather(pl.Series(column.cat.codes.to_numpy()).replace(-1, None))
    if dtype.name == "object" or dtype.name.startswith(("period", "interval", "Sparse", "complex")):
        return from_values(name, column.tolist())
    return pl.from_pandas(column.rename(None)).alias(name)
