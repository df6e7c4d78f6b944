"""The rows in a batch of messages."""

import json
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

import polars as pl

from firetower.sources.base import Batch, Lag, PassedOver, Position, Reading
from firetower.tables.formats.nesting import Wanted

BATCH_BYTES = 16 * 2**20
"""Of messages, beyond which a batch ends before it has all its rows."""
_SCHEMA_HEADER = 5  # a zero and a schema's number, which Schema Registry's serialisers put first
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MILLISECOND = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)


def rows_in(value: bytes) -> list[dict[str, Any]]:
    """Unlike orjson, the standard decoder reads long integers and NaN."""
    found = json.loads(value[_SCHEMA_HEADER:] if value.startswith(b"\0") else value)
    rows = found if isinstance(found, list) else [found]
    if not all(row and isinstance(row, dict) for row in rows):
        raise ValueError("it is not an object with fields, or an array of them")
    return rows


class Messages:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._rows: list[dict[str, Any]] = []
        self._origins: list[tuple[int, int, int, int]] = []
        self._bytes = 0
        self.passed_over: list[PassedOver] = []

    def room(self) -> int:
        taken = len(self._rows) + len(self.passed_over)
        return 0 if self._bytes >= BATCH_BYTES else max(self._reading.max_rows - taken, 0)

    def add(self, partition: int, offset: int, time: int, value: bytes | None) -> None:
        if value is None:  # a tombstone, which only tells compaction to drop a key
            return
        self._bytes += len(value)
        try:
            rows = rows_in(value)
        except (ValueError, RecursionError) as error:
            detail = f"Not rows of JSON: {error}"
            self.passed_over.append(PassedOver("message", _place(partition, offset), detail))
            return
        self._rows += rows
        self._origins += [(partition, offset, time, at) for at in range(len(rows))]

    def batch(self, position: Position, lag: Lag) -> Batch:
        origins = self._origins
        if not (self._reading.labels or self._have_times()):
            for row, (_, _, time, _) in zip(self._rows, origins, strict=True):
                if 0 < time <= _LAST_MILLISECOND:
                    row[self._reading.schema.timestamp] = _EPOCH + timedelta(milliseconds=time)
        return Batch(
            rows=self._rows,
            position=position,
            place=lambda row: _place(*origins[row][:2]),
            # With the time, since a topic that is created again uses the same offsets.
            keys=lambda: pl.Series(list(map(str, origins)), dtype=pl.String),
            passed_over=self.passed_over,
            lag=lag,
        )

    def _have_times(self) -> bool:
        name = self._reading.schema.timestamp
        names = [name, *(old for old, new in self._reading.renames.items() if new == name)]
        wanted = Wanted.of(names, (), only=True)
        return any(map(wanted.asks_for, set(chain.from_iterable(self._rows))))


def _place(partition: int, offset: int) -> str:
    return f"partition {partition}, offset {offset}"
