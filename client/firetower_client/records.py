"""How the background logger holds a row: a line of JSON with its id, its time and its values.

JSON has only null for NaN, so the names of the values that were NaN follow those three.
"""

import random
import time
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any

import orjson

from firetower_client.name_normalisation import folded
from firetower_client.values import plain, row_values

# os.urandom would hand the interpreter to another thread in the middle of each request.
_random = random.Random()


def reseed_ids() -> None:
    """Each process calls this first. Servers such as uWSGI fork without Python's fork hooks."""
    _random.seed()


def new_id() -> str:
    return f"{_random.getrandbits(128):032x}"


def id_text(parts: Sequence[Any]) -> str:
    """The id that the service stores for these values of the id columns."""
    if len(parts) == 1:
        return _part_text(parts[0])
    return "|".join(_part_text(part).replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def _part_text(value: Any) -> str:
    if type(value) is str:
        return value
    value = plain(value)
    if value is None:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@lru_cache(maxsize=256)
def _own_names(wanted: tuple[str, ...], present: tuple[Any, ...]) -> tuple[Any, ...]:
    """The row's spelling of each wanted column, or the wanted one where the row lacks it."""
    loose = {folded(str(name)): name for name in present}
    return tuple(name if name in present else loose.get(folded(name), name) for name in wanted)


def _value(row: Mapping[Any, Any], name: Any) -> Any:
    """Of a column, which may be a field within an object, as `meta.id` is."""
    if name in row:
        return row[name]
    for key, rest in _paths(name, tuple(row)):
        if isinstance(inner := row[key], Mapping):
            return _value(inner, _own_names((rest,), tuple(inner))[0])
    return None


@lru_cache(maxsize=256)
def _paths(name: str, present: tuple[Any, ...]) -> list[tuple[Any, str]]:
    """Each key that the name begins with, and the rest of the name."""
    keys = {folded(key): key for key in present}
    parts = ((folded(name[:at]), name[at + 1 :]) for at, mark in enumerate(name) if mark in "._ -")
    return [(keys[start], rest) for start, rest in parts if start in keys]


def _nan_names(values: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, float | Decimal | Real):
            if value != value:
                yield f"{prefix}{name}"
        elif isinstance(value, Mapping):
            yield from _nan_names(value, f"{prefix}{name}.")


def _put(row: dict[str, Any], name: str, value: str) -> None:
    """Replace a value that the row has, under a name from `_nan_names`."""
    if name in row:
        row[name] = value
    for key, inner in row.items():
        if isinstance(inner, dict) and name.startswith(f"{key}."):
            _put(inner, name[len(key) + 1 :], value)


def _record(id: str, micros: int, values: dict[Any, Any]) -> bytes:
    try:
        record = orjson.dumps((id, micros, values), default=plain)
        if b"null" not in record:  # orjson writes an infinity as null.
            return record
    except TypeError:
        pass
    return orjson.dumps((id, micros, plain(values), *_nan_names(values)))


def logged_at(record: bytes) -> float:
    """In seconds since 1970."""
    return float(orjson.loads(record)[1]) / 1e6


class RecordFormat:
    """Until the service has said otherwise, the columns are `id` and `timestamp`."""

    def __init__(
        self, timestamp: str = "timestamp", id: Sequence[str] = ("id",), outputs: Sequence[str] = ()
    ) -> None:
        self.id = tuple(id)
        self._columns = (timestamp, *id)
        self._outputs = set(map(folded, outputs))

    def encode(self, row: Any) -> tuple[str, bytes]:
        values, id = self._identified(row)
        id = id or new_id()
        return id, _record(id, time.time_ns() // 1000, values)

    def encode_label(self, row: Any, micros: int) -> bytes:
        """No id is made up: it would match nothing, whereas the service counts an empty one."""
        values, id = self._identified(row)
        return _record(id, micros, values)

    def _identified(self, row: Any) -> tuple[dict[Any, Any], str]:
        values = row_values(row)
        id_names = _own_names(self._columns, tuple(values))[1:]
        for name in id_names:
            if name in values:
                values[name] = _part_text(values[name])
        return values, id_text([_value(values, name) for name in id_names])

    def request_body(self, records: Sequence[bytes]) -> bytes:
        """Ids and times go in only now, as their columns may have been unknown when logging."""
        rows = []
        for record in records:
            id, micros, row, *nan_names = orjson.loads(record)
            for name in nan_names:
                if folded(name) in self._outputs:  # Null would leave it for the trees to fill in.
                    _put(row, name, "NaN")
            time_name, *id_names = _own_names(self._columns, tuple(row))
            for name in (time_name, *id_names):
                if name not in row and (field := _value(row, name)) is not None:
                    row[name] = field
            if row.get(time_name) is None:
                row[time_name] = micros
            if len(id_names) == 1 and row.get(id_names[0]) in (None, ""):
                row[id_names[0]] = id
            elif len(id_names) > 1:
                # The service refuses an empty part. Were all absent, it would make up an id anew
                # for every retry.
                row = dict.fromkeys(id_names) | row
            rows.append(row)
        return orjson.dumps(rows)
