"""Vectors: lists of numbers, as they are or as programs write them into text."""

import re

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from firetower.tables.values.categories import exact_text

VECTOR = pl.List(pl.Float32)

_BRACKETED = re.compile(r"(?:array\(|tensor\()?[\[({](.*)[\])}](?:, dtype=[\w.]+\))?", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(|[()\[\]]")
_GAPS = frozenset({"null", "NULL", "None"})
_UNREADABLE = np.full(1, np.nan)


def is_numeric_list(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric()


def read_vector(text: str) -> NDArray[np.float64] | None:
    """As JSON, Python, NumPy and PostgreSQL write one. None if it is no list of numbers.

    >>> [read_vector(text).tolist() for text in ("[1, 0.5]", "[1.  0.5]", "{1,NULL}")]
    [[1.0, 0.5], [1.0, 0.5], [1.0, nan]]
    """
    try:
        items = orjson.loads(text)
    except orjson.JSONDecodeError:
        if not (found := _BRACKETED.fullmatch(text.strip())):
            return None
        words = _NUMPY_SCALAR.sub(" ", found[1]).replace(",", " ").replace(";", " ").split()
        items = [None if word in _GAPS else word for word in words]
    else:
        if not isinstance(items, list) or '"' in text:
            return None
    try:
        vector = np.array(items, np.float64)
    except (ValueError, TypeError):
        return None
    # An encoder gives one text's embedding as a batch of one.
    return vector.ravel() if vector.ndim == 1 or len(vector) == 1 else None


def vectors(values: pl.Series, missing: frozenset[str]) -> pl.Series:
    """As `VECTOR`. What is neither missing nor a list of numbers becomes a lone NaN."""
    if is_numeric_list(values.dtype):
        return values.alias("").cast(VECTOR)

    def read(text: str | None) -> NDArray[np.float64] | None:
        if text is None or not text.strip() or text.strip() in missing:
            return None
        return _UNREADABLE if (vector := read_vector(text)) is None else vector

    found = list(map(read, exact_text(values).to_list()))
    series = [None if vector is None else pl.Series(vector) for vector in found]
    return pl.Series("", series, pl.List(pl.Float64)).cast(VECTOR)


def as_matrix(values: pl.Series, dimensions: int) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    """Which of a `VECTOR` column have that length, and those as rows."""
    fits = (values.list.len() == dimensions).fill_null(False)
    if not fits.any():
        return fits.to_numpy(), np.zeros((0, dimensions), np.float32)
    kept = values if fits.all() else values.filter(fits)
    return fits.to_numpy(), kept.explode().to_numpy().reshape(-1, dimensions)
