"""The one reader of tables."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import orjson
import polars as pl

from firetower.contract.schema import Schema
from firetower.tables.columns import expected_columns as expected_columns
from firetower.tables.records import from_pandas, from_records

Table: TypeAlias = Any


class Batch(NamedTuple):
    table: pl.DataFrame
    first_row: int
    done: float


def read_table(table: Table, *, expected: Sequence[str] = ()) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame):
        return table
    if isinstance(table, str | Path):
        return read_bytes(Path(table).read_bytes(), max_bytes=2**32)
    if isinstance(table, Mapping | list):
        return from_records([table] if isinstance(table, Mapping) else table)
    return from_pandas(table) if hasattr(table, "iloc") else pl.DataFrame(table)


def read_bytes(
    body: bytes, *, expected: Sequence[str] = (), schema: Schema | None = None, max_bytes: int
) -> pl.DataFrame:
    if body.startswith(b"\xff\xff\xff\xff"):
        return pl.read_ipc_stream(body)
    if body.startswith(b"PAR1"):
        return pl.read_parquet(body)
    if body.startswith((b"{", b"[")):
        return read_table(orjson.loads(body))
    return pl.read_csv(body, infer_schema=False)


def read_batches(table: Table, schema: Schema, *, rows: int) -> Iterator[Batch]:
    frame = read_table(table)
    for start in range(0, frame.height, rows):
        yield Batch(frame.slice(start, rows), start, min((start + rows) / frame.height, 1))


def to_arrow_bytes(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_ipc_stream(buffer)
    return buffer.getvalue()
