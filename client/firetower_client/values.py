"""NumPy's, pandas' and Python's own rows and values as JSON's, known by what they can do."""

import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from decimal import Decimal
from enum import Enum
from typing import Any


def row_values(row: Any) -> dict[Any, Any]:
    """A copy of the row, by column name."""
    if type(row) is dict or isinstance(row, Mapping):  # the first test is the quicker
        return dict(row)
    if hasattr(row, "_asdict"):  # a named tuple, as `itertuples` gives
        return dict(row._asdict())
    shape = getattr(row, "shape", None)
    if shape == () and (names := row.dtype.names):  # a record of a structured array
        return {name: row[name] for name in names}
    if shape is not None and hasattr(row, "items"):
        if len(shape) == 1:  # a pandas Series
            return dict(row.items())
        if shape[0] == 1:  # a DataFrame, by column since a row of it would round ids to floats
            return {name: column.iloc[0] for name, column in row.items()}
    raise TypeError(f"it got a {type(row).__name__}")


def plain(value: Any) -> Any:
    """A value that JSON can hold. NaN is missing, while an infinity must arrive as invalid."""
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        value = int(value)
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, int):
        return value if abs(value) < 2**63 else str(value)
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "tolist"):
        return _from_numpy(value)
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if isinstance(value, Mapping):
        return {str(key): plain(inner) for key, inner in value.items()}
    # These two as orjson writes them, so that a value is the same whatever else is in its row.
    if isinstance(value, Enum):
        return plain(value.value)
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    return str(value)


def _from_numpy(value: Any) -> Any:
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind in ("M", "m"):  # `tolist` would give a count of nanoseconds
        if value.ndim:
            return [plain(inner) for inner in value]
        if (text := str(value := value[()])) == "NaT":
            return None
        return text if kind == "M" else float(value / type(value)(1, "s"))
    item = value.tolist()
    return plain(float(item) if type(item) is type(value) else item)  # a long double stays one
