"""Ids for the rows of a file that has none."""

import polars as pl
import xxhash

from firetower.contract.settings.schema import Schema
from firetower.tables.batches import Origin
from firetower.tables.schema.column_names import find_columns
from firetower.tables.schema.columns import expected_columns
from firetower.tables.values.categories import exact_text


class FileIds:
    """A row's id is a hash of the file's path and of every row up to and including itself.

    So reading the file again, or after it grew, gives the same ids, while equal rows in one file,
    in two files, or in a file that was overwritten with other rows, get different ones.
    """

    def __init__(self, origin: Origin, schema: Schema) -> None:
        self.origin = origin
        self._hash = xxhash.xxh3_128(origin.identity or b"")
        # Outcomes are often filled in later, and that makes no new prediction.
        outcomes = (schema.label, schema.labelled_at)
        self._columns = sorted(name for name in expected_columns(schema) if name not in outcomes)

    def __call__(self, batch: pl.DataFrame) -> pl.Series:
        """The ids of the file's next rows."""
        # A partition's values are in the path already, and are columns only for some readings.
        partitions = find_columns(self.origin.partitions, batch.columns).values()
        found = find_columns(self._columns, [n for n in batch.columns if n not in partitions])
        # An absent column reads as an empty one, since a JSON Lines file may gain keys as it grows.
        empty = pl.repeat("", batch.height, eager=True)
        cells = {
            str(number): _text(batch.get_column(found[name])) if name in found else empty
            for number, name in enumerate(self._columns)
        }
        joined = pl.concat_str(pl.all().fill_null(""), separator="\x1f") + "\x1e"
        ids = []
        for row in pl.DataFrame(cells).select(joined.cast(pl.Binary)).to_series().to_list():
            self._hash.update(row)
            ids.append(self._hash.hexdigest())
        return pl.Series(ids, dtype=pl.String)


def _text(values: pl.Series) -> pl.Series:
    """A vector stays a list of numbers, and is hashed by their exact values."""
    if not isinstance(values.dtype, pl.List | pl.Array):
        return exact_text(values)
    numbers = values.cast(pl.List(pl.Float64)).cast(pl.List(pl.String))
    return numbers.list.join(",")
