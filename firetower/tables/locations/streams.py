"""Tables that are computed as they are read: lazy Polars frames and Arrow streams."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.tables.formats.data_frames import from_polars
from firetower.tables.formats.frames import Parts, plain
from firetower.tables.formats.nesting import Wanted
from firetower.tables.locations.filesystems import redacted

_ROWS = 100_000


def is_stream(table: Any) -> bool:
    """Frames that are in memory also offer a stream, but have readers that know them better."""
    if isinstance(table, pl.LazyFrame):
        return True
    kind = type(table)
    in_memory = hasattr(kind, "iloc") or isinstance(table, pl.DataFrame | pl.Series)
    is_arrow = kind.__module__.partition(".")[0] == "pyarrow"
    in_memory |= is_arrow and kind.__name__ in ("Table", "RecordBatch", "ChunkedArray")
    return hasattr(kind, "__arrow_c_stream__") and not in_memory


def read_stream(table: Any, wanted: Wanted) -> Iterator[pl.DataFrame]:
    """The first frame has the columns and no rows."""
    if isinstance(table, pl.LazyFrame):
        try:
            empty = pl.DataFrame(schema=table.collect_schema())
            for frame in chain([empty], table.collect_batches(chunk_size=_ROWS)):
                yield plain(from_polars(frame, wanted.decoded), wanted)
        except (pl.exceptions.PolarsError, OSError) as error:
            reason = redacted(str(error))
            raise InvalidInputError(f"The lazy frame cannot be computed: {reason}.") from None
        return
    import pyarrow as pa

    from firetower.tables.formats.parquet_and_arrow import read_arrow_table

    try:
        reader = pa.RecordBatchReader.from_stream(table)
        yield read_arrow_table(reader.schema.empty_table(), wanted)
        for batch in reader:
            for start in range(0, batch.num_rows, _ROWS):
                yield read_arrow_table(batch.slice(start, _ROWS), wanted)
    except (pa.ArrowException, OSError) as error:
        reason = redacted(str(error))
        raise InvalidInputError(f"The Arrow stream cannot be read: {reason}.") from None


@contextmanager
def spooled(frames: Iterator[pl.DataFrame]) -> Iterator[Callable[[], Parts]]:
    """A stream may give its rows only once, so they are read again from a temporary file."""
    with tempfile.TemporaryFile() as file:
        for frame in frames:
            pickle.dump(frame, file)
        size = file.tell()

        def again() -> Parts:
            file.seek(0)
            while file.tell() < size:
                yield pickle.load(file), file.tell() / size

        yield again
