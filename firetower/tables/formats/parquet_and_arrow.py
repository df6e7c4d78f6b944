"""Parquet and Arrow. Their sizes are checked before anything is decompressed."""

import mmap
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from firetower.tables.formats.arrow_types import Decoding, from_arrow
from firetower.tables.formats.decompression import refuse_damaged
from firetower.tables.formats.frames import Parts, plain
from firetower.tables.formats.nesting import Wanted
from firetower.tables.limits import check_bytes, check_cells, check_values
from firetower.tables.schema.column_names import check_names

_CELLS_PER_PART = 2_000_000
_DICTIONARY_MESSAGE, _BATCH_MESSAGE = 2, 3
_ERRORS = (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException)
_MALFORMED = (struct.error, ArithmeticError, LookupError, TypeError)


def _checked(frame: pl.DataFrame, max_bytes: int, wanted: Wanted) -> pl.DataFrame:
    """A columnar file stores a repeated text once, but each use of it costs time and memory."""
    if texts := [text for values in frame.get_columns() for text in _texts(values)]:
        check_bytes(int(pl.concat(texts).bin.size().cast(pl.Int64).sum()), max_bytes)
    return plain(frame, wanted)


def _texts(values: pl.Series) -> Iterator[pl.Series]:
    dtype = values.dtype
    if isinstance(dtype, pl.String | pl.Binary):
        yield values.cast(pl.Binary).alias("")
    elif isinstance(dtype, pl.Struct):
        for field in values.alias("").struct.unnest().get_columns():
            yield from _texts(field)
    elif isinstance(dtype, pl.List) and not dtype.inner.is_numeric():
        yield from _texts(values.alias("").explode())


def _text_in_dictionaries(metadata: Any) -> list[str]:
    """The columns whose repeated texts PyArrow can keep as one copy, if it is asked to."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    paths = []
    for at in range(metadata.num_columns):
        if (column := metadata.schema.column(at)).physical_type == "BYTE_ARRAY":
            encodings = " ".join(name for g in groups for name in g.column(at).encodings)
            paths += [column.path] * ("DICTIONARY" in encodings and "DELTA" not in encodings)
    return paths


def _expanded_parquet(metadata: Any) -> tuple[int, int]:
    """Bytes and values, apart from text that is repeated."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    columns = list(map(metadata.schema.column, range(metadata.num_columns)))
    values = fixed = 0
    for at, column in enumerate(columns):
        repeats = column.max_repetition_level
        count = sum(g.column(at).num_values if repeats else g.num_rows for g in groups)
        values, fixed = values + count, fixed + count * max(column.length, 0)
    return max(sum(group.total_byte_size for group in groups), fixed), values


def read_parquet(
    data: bytes | mmap.mmap,
    max_bytes: int | None,
    wanted: Wanted,
    conform: Callable[[Any], Any] = lambda rows: rows,
) -> Parts:
    from pyarrow import parquet

    with refuse_damaged("Parquet data", *_ERRORS, *_MALFORMED):
        opened = partial(parquet.ParquetFile, pre_buffer=False, buffer_size=2**16)
        file = opened(pa.BufferReader(data))
        rows, columns = file.metadata.num_rows, file.metadata.num_columns
        check_names(file.schema_arrow.names)
        intervals = {own.path for own in file.schema if own.converted_type == "INTERVAL"}
        decoding = Decoding(wanted.decoded, intervals)
        if max_bytes is not None:
            check_cells(rows, columns, max_bytes)
            size, values = _expanded_parquet(file.metadata)
            check_bytes(size, max_bytes)
            check_values(values, max_bytes)
            shared = _text_in_dictionaries(file.metadata)
            file = opened(pa.BufferReader(data), metadata=file.metadata, read_dictionary=shared)
            groups = [file.read_row_group(at) for at in range(file.num_row_groups)]
            table = pa.concat_tables(groups) if groups else file.read()
            table.validate(full=True)
            yield _checked(from_arrow(conform(table), decoding), max_bytes, wanted), 1.0
            return
        read = 0
        for batch in file.iter_batches(max(_CELLS_PER_PART // max(columns, 1), 1000)):
            read += batch.num_rows
            yield plain(from_arrow(conform(batch), decoding), wanted), read / max(rows, read, 1)


def _number(data: Any, at: int, kind: str = "i") -> int:
    return int(struct.unpack_from(f"<{kind}", data, at)[0])


def _field(data: Any, table: int, index: int) -> int:
    """Where a field of a FlatBuffers table lies, or 0 if it is absent."""
    slots = table - _number(data, table)
    slot = 4 + 2 * index
    offset = _number(data, slots + slot, "H") if slot < _number(data, slots, "H") else 0
    return offset and table + offset


def _child(data: Any, table: int, index: int) -> int:
    at = _field(data, table, index)
    return at and at + _number(data, at)


def _structs(data: Any, table: int, index: int, size: int) -> range:
    at = _child(data, table, index)
    return range(at + 4, at + 4 + size * _number(data, at), size) if at else range(0)


def _expanded_size(message: Any) -> tuple[int, int]:
    """Bytes and values. PyArrow has no way to ask. Field numbers are from Arrow's Message.fbs."""
    header = message.metadata
    root = _number(header, 0)
    kind, batch = _number(header, _field(header, root, 1), "B"), _child(header, root, 2)
    if kind not in (_DICTIONARY_MESSAGE, _BATCH_MESSAGE):
        return 0, 0
    batch = _child(header, batch, 1) if kind == _DICTIONARY_MESSAGE else batch
    nodes = _structs(header, batch, 1, 16)
    lengths = struct.iter_unpack("<Qq", memoryview(header)[nodes.start : nodes.stop])
    values = sum(length for length, _ in lengths)
    if not _field(header, batch, 3):
        return int(message.body.size), values
    # A compressed buffer begins with its length once expanded.
    buffers = (struct.unpack_from("<qq", header, at) for at in _structs(header, batch, 2, 16))
    body = message.body
    return sum(max(_number(body, at, "q"), length) for at, length in buffers if length), values


def _messages(buffer: Any, is_file: bool) -> Iterator[Any]:
    if not is_file:
        yield from pa.ipc.MessageReader.open_stream(buffer)
        return
    footer = buffer.size - 10 - _number(buffer, buffer.size - 10)
    for blocks in (2, 3):
        for at in _structs(buffer, footer + _number(buffer, footer), blocks, 24):
            yield pa.ipc.read_message(buffer.slice(_number(buffer, at, "q")))


def read_arrow_table(table: Any, wanted: Wanted) -> pl.DataFrame:
    with refuse_damaged("Arrow data", *_ERRORS, *_MALFORMED):
        return plain(from_arrow(table, Decoding(wanted.decoded)), wanted)


def read_arrow(data: bytes | mmap.mmap, max_bytes: int | None, wanted: Wanted) -> Parts:
    with refuse_damaged("Arrow data", *_ERRORS, *_MALFORMED):
        # A table that is read whole is kept, and must not change when its file is overwritten.
        buffer = pa.py_buffer(data if max_bytes is None else bytes(data))
        is_file = data[:6] == b"ARROW1"
        stream = pa.BufferReader(buffer)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream)
        if max_bytes is not None:
            sizes = list(map(_expanded_size, _messages(buffer, is_file)))
            check_bytes(sum(size for size, _ in sizes), max_bytes)
            check_values(sum(values for _, values in sizes), max_bytes)
            table = reader.read_all()
            check_cells(table.num_rows, table.num_columns, max_bytes)
            table.validate(full=True)
            yield _checked(from_arrow(table, Decoding(wanted.decoded)), max_bytes, wanted), 1.0
            return
        count = reader.num_record_batches if is_file else 0
        for at, batch in enumerate(map(reader.get_batch, range(count)) if is_file else reader, 1):
            batch.validate(full=True)
            done = at / count if is_file else stream.tell() / len(data)
            yield plain(from_arrow(batch, Decoding(wanted.decoded)), wanted), done
