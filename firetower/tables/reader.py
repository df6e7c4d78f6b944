"""The one reader of tables, for the library, the command line and HTTP."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import Schema
from firetower.tables.formats.arrays import from_array, is_array, is_sparse, without_absent
from firetower.tables.formats.csv import read_delimited
from firetower.tables.formats.data_frames import from_pandas, from_polars
from firetower.tables.formats.decompression import Source, open_source
from firetower.tables.formats.encoding import find_encoding, open_text
from firetower.tables.formats.frames import Parts, plain, stacked
from firetower.tables.formats.json_rows import read_json, titles_above_json
from firetower.tables.formats.nesting import Wanted
from firetower.tables.formats.records import from_records, unwrapped
from firetower.tables.formats.skipped_lines import Skipped
from firetower.tables.formats.untyped_cells import resolve_cells
from firetower.tables.limits import MAX_BYTES, check_cells
from firetower.tables.problems import Problems
from firetower.tables.schema.column_names import find_columns
from firetower.tables.schema.columns import conventions_for, expected_columns, wanted_by
from firetower.tables.values.categories import hstack
from firetower_client.name_normalisation import folded

__all__ = [
    "Batch",
    "Skipped",
    "Table",
    "expected_columns",
    "read_batches",
    "read_bytes",
    "read_reference",
    "read_table",
    "to_arrow_bytes",
]

Table: TypeAlias = Any
"""A pandas or Polars frame, an Arrow table, an array, a list of dicts, one dict, or a path."""

_BEYOND_ARROW = (pl.Categorical, pl.Enum, pl.Int128, pl.UInt128)
_MOST_PLAIN_BYTES = 200 << 20
_START = 2**16
"""Characters by which JSON is told from CSV."""


class Batch(NamedTuple):
    table: pl.DataFrame
    first_row: int
    done: float
    """The share of the whole that has been read, from 0 to 1."""


def read_table(
    table: Table,
    *,
    expected: Sequence[str] = (),
    schema: Schema | None = None,
    skipped: Skipped | None = None,
    verbatim: bool = False,
) -> pl.DataFrame:
    """Give the `schema` if there is one, or else the names that are `expected` in the header.

    CSV stays text until a schema types it. `skipped` is told of each line that is no row.
    `verbatim` keeps the spaces around a CSV's values, but for ids, which an estimator may need.
    """
    wanted = wanted_by(schema or expected)
    if verbatim:
        wanted = _verbatim(wanted, schema.id if schema else ["id"])
    return _read(table, wanted, schema, skipped or Skipped())


def _verbatim(wanted: Wanted, ids: Sequence[str]) -> Wanted:
    return replace(wanted, verbatim=lambda name: folded(name) not in map(folded, ids))


def _read(table: Table, wanted: Wanted, schema: Schema | None, skipped: Skipped) -> pl.DataFrame:
    if isinstance(table, str | os.PathLike):
        with open_source(table, MAX_BYTES) as source:
            return stacked(frame for frame, _ in _parts(source, wanted, schema, skipped))
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return plain(from_polars(table, wanted.decoded), wanted)
    if is_array(table):
        features = [column.name for column in schema.features] if schema else []
        frame = plain(from_array(table, features), wanted)
        blanked = schema and schema.absent_is_missing and is_sparse(table)
        return without_absent(frame, table, features) if blanked else frame
    if isinstance(table, Mapping | list | tuple):
        records = unwrapped([table] if isinstance(table, Mapping) else table, wanted)
        return from_records(records, wanted=wanted)
    library, kind = type(table).__module__.partition(".")[0], type(table).__name__
    if hasattr(table, "iloc"):
        if table.ndim == 2:
            return plain(from_pandas(table, wanted.decoded), wanted)
        return from_records([table.to_dict()], wanted=wanted)
    if library == "pyarrow" and kind in ("Table", "RecordBatch"):
        from firetower.tables.formats.parquet_and_arrow import read_arrow_table

        return read_arrow_table(table, wanted)
    raise InvalidInputError(
        f"A {kind} is no table. Pass a pandas or Polars frame, an Arrow table, a NumPy or "
        "sparse array, a list of dicts or a file's path."
    )


def read_reference(
    table: Table | bytes,
    options: Options,
    inputs: Sequence[str] = (),
    skipped: Skipped | None = None,
    *,
    max_bytes: int = sys.maxsize,
    verbatim: bool = False,
) -> pl.DataFrame:
    """An array's columns are the option `features`, or the estimator's `inputs`, if as many."""
    names, skipped = options.features or inputs, skipped or Skipped()
    # An object among the features stands for its fields.
    split = set(options.features or ()).difference(options.categorical, inputs)
    wanted = wanted_by([*expected_columns(options), *inputs], split)
    if verbatim:
        wanted = _verbatim(wanted, options.id or ["id"])
    if isinstance(table, bytes):
        return _read_body(table, wanted, None, max_bytes, skipped)
    if is_array(table) and table.shape[1:] == (len(names),):
        return plain(from_array(table, names))
    return _read(table, wanted, None, skipped)


def read_bytes(
    body: bytes,
    *,
    expected: Sequence[str] = (),
    schema: Schema | None = None,
    max_bytes: int,
    skipped: Skipped | None = None,
) -> pl.DataFrame:
    """Format, compression and encoding are told from the content."""
    return _read_body(body, wanted_by(schema or expected), schema, max_bytes, skipped or Skipped())


def _read_body(
    body: bytes, wanted: Wanted, schema: Schema | None, max_bytes: int, skipped: Skipped
) -> pl.DataFrame:
    absent = max(len(schema.features), len(schema.score)) if schema else 0

    def parts() -> Iterator[pl.DataFrame]:
        rows = 0
        for frame, _ in _parts(Source(io.BytesIO(body), max_bytes), wanted, schema, skipped):
            rows += frame.height
            # A column that the table lacks is stored all the same.
            check_cells(rows, max(frame.width, absent), max_bytes)
            yield frame

    return stacked(parts())


def _parts(source: Source, wanted: Wanted, schema: Schema | None, skipped: Skipped) -> Parts:
    magic = source.open().read(6)
    if magic.startswith((b"PAR1\x15", b"PAR1\x19", b"ARROW1", b"\xff\xff\xff\xff")):
        from firetower.tables.formats.parquet_and_arrow import read_arrow, read_parquet

        read = read_parquet if magic.startswith(b"PAR1") else read_arrow
        yield from read(source.whole, source.max_bytes, wanted)
        return
    if schema and (encoded := [column.name for column in schema.features if column.levels]):
        also = wanted.verbatim
        wanted = replace(wanted, verbatim=lambda n: also(n) or folded(n) in map(folded, encoded))
    if magic.startswith(b"PK\x03\x04"):
        from firetower.tables.formats.workbooks import read_workbook

        max_bytes = source.max_bytes or MAX_BYTES
        sheet = read_workbook(bytes(source.whole), max_bytes, wanted, skipped)
        yield resolve_cells(sheet, schema, skipped, workbook=True), 1.0
        return
    encoding = find_encoding(source)
    if not encoding.lower().startswith("utf"):
        skipped.notes["encoding"] = (
            f"The file is not UTF-8 and does not state its encoding, so it was read as {encoding}. "
            "If accented letters or symbols look wrong, save it as UTF-8."
        )
    with open_text(source, encoding) as text:
        titles = titles_above_json(text.read(_START))
    with open_text(source, encoding) as text:
        if titles is None:
            blocks = read_delimited(text, wanted, skipped)
            frames: Iterator[pl.DataFrame] = (resolve_cells(b, schema, skipped) for b in blocks)
        else:
            frames = read_json(text, wanted, skipped, titles)
        for frame in frames:
            yield frame, source.done


def read_batches(
    table: Table, schema: Schema, *, rows: int, skipped: Skipped | None = None
) -> Iterator[Batch]:
    """Read a table of any length in bounded memory.

    Each batch has the schema's spelling of column names, and numbers and dates in plain form, so
    that it parses alone as it would within the whole.
    """
    batches = partial(_batches, schema=schema, rows=rows, skipped=skipped or Skipped())
    if isinstance(table, str | os.PathLike):
        with open_source(table, None) as source:
            yield from batches(partial(_parts, source, wanted_by(schema), schema))
    elif is_sparse(table) and table.ndim == 2:
        yield from batches(lambda _: _dense_parts(table.tocsr(), schema, rows))
    else:
        frame = read_table(table, schema=schema)
        yield from batches(lambda _: iter([(frame, 1.0)]))


def _dense_parts(sparse: Any, schema: Schema, rows: int) -> Parts:
    count = sparse.shape[0]
    for start in range(0, count, rows):
        stop = min(start + rows, count)
        yield read_table(sparse[start:stop], schema=schema), stop / count


def _batches(
    passes: Callable[[Skipped], Parts], schema: Schema, rows: int, skipped: Skipped
) -> Iterator[Batch]:
    expected = expected_columns(schema)
    locale = conventions_for(schema, {name: name for name in expected})

    def renamed(told: Skipped | None = None) -> Parts:
        for frame, done in passes(told or Skipped()):
            ours = {theirs: name for name, theirs in find_columns(expected, frame.columns).items()}
            if any(theirs != name for theirs, name in ours.items()):
                frame = hstack([v.alias(ours.get(v.name, v.name)) for v in frame])
            yield frame, done

    # Reading to the end first also finds a damaged file before any of it is sent.
    needs_rewrite = any(locale.matter(frame) for frame, _ in renamed())
    if needs_rewrite:
        for frame, _ in renamed():
            locale.observe(frame)
    for batch in _resized(renamed(skipped), rows):
        if needs_rewrite:
            problems = Problems(batch.first_row)
            batch = batch._replace(table=locale.rewrite(batch.table, problems))
            for warning in problems.warnings():
                skipped.notes.setdefault(getattr(warning, "kind", warning), warning)
        yield batch


def _resized(parts: Parts, rows: int) -> Iterator[Batch]:
    pending: list[pl.DataFrame] = []
    first_row, before = 0, 0.0
    for frame, done in parts:
        pending.append(frame)
        if sum(part.height for part in pending) <= rows:
            continue
        whole = stacked(pending)
        # The last rows are held back, so that the final batch is known to be the final one.
        full = (whole.height - 1) // rows * rows
        for start in range(0, full, rows):
            share = before + (done - before) * (start + rows) / whole.height
            yield Batch(whole.slice(start, rows), first_row + start, share)
        pending, first_row, before = [whole.slice(full)], first_row + full, share
    if (rest := stacked(pending)).height:
        yield Batch(rest, first_row, 1.0)


def to_arrow_bytes(frame: pl.DataFrame) -> bytes:
    """The body that the client sends. A large reference is compressed, to fit in one request."""
    if any(issubclass(kind, _BEYOND_ARROW) for kind in set(map(type, frame.dtypes))):
        frame = hstack(
            [v.cast(pl.String) if isinstance(v.dtype, _BEYOND_ARROW) else v for v in frame]
        )
    buffer = io.BytesIO()
    frame.write_ipc_stream(
        buffer,
        compression="zstd" if frame.estimated_size() > _MOST_PLAIN_BYTES else "uncompressed",
        # Text goes as plain offsets: views would carry along the frame that this is a slice of.
        compat_level=pl.CompatLevel.oldest(),
    )
    return buffer.getvalue()
