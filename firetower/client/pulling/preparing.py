"""From a source's batch to the table that is sent."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from xxhash import xxh3_128_hexdigest

from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.contract.pulls import Unit
from firetower.sources.base import Batch, PassedOver, Reading, Source
from firetower.sources.renaming import new_names, renamed, source_wanted
from firetower.tables.formats.data_frames import from_polars
from firetower.tables.formats.frames import plain
from firetower.tables.formats.nesting import flattened
from firetower.tables.formats.records import from_records
from firetower.tables.labels import SOURCE_COLUMN, STAMP_COLUMN, upload_source
from firetower.tables.refusals import tabulate
from firetower.tables.schema.column_names import find_columns
from firetower.tables.schema.columns import wanted_by
from firetower.tables.values.ids import generate_ids


@dataclass
class Prepared:
    table: pl.DataFrame
    places: Sequence[int]
    """Of each row, in the batch."""
    passed_over: list[PassedOver]
    wrong_columns: bool = False
    made_up_ids: bool = False
    columns: list[str] = field(default_factory=list)
    """Those that the source gave, after renaming."""


def prepare(batch: Batch, source: Source, reading: Reading) -> Prepared:
    done = Prepared(pl.DataFrame(), range(len(batch.rows)), list(batch.passed_over))
    done.made_up_ids = batch.made_up_ids
    if not len(batch.rows):
        return done
    made_up = cache(partial(_made_up_ids, batch, source))
    schema, table = reading.schema, batch.rows
    if not isinstance(table, pl.DataFrame):
        table = _tabulated(table, batch, source, reading, done, made_up)
    elif batch.renamed:
        done.columns = [n for n in table.columns if not (batch.made_up_ids and n in schema.id)]
    else:
        wanted = source_wanted(schema, reading.renames)
        table = renamed(plain(from_polars(table, wanted.decoded), wanted), reading.renames)
        done.columns = table.columns
    if reading.labels and table.height:
        if SOURCE_COLUMN not in table:
            own = pl.lit(upload_source(source.identity.encode()), pl.Int64)
            table = table.with_columns(own.alias(SOURCE_COLUMN))
        # Of two labels without a time of their own, the one that is read later wins.
        stamp = pl.lit(time.time_ns() // 1000).cast(pl.Datetime("us", "UTC"))
        table = table.with_columns(stamp.alias(STAMP_COLUMN))
    elif table.height and len(schema.id) == 1 and not find_columns(schema.id, table.columns):
        table, done.made_up_ids = table.with_columns(made_up().alias(schema.id[0])), True
    done.table = table
    return done


def _made_up_ids(batch: Batch, source: Source) -> pl.Series:
    if (of_rows := batch.keys) is None:
        return generate_ids(len(batch.rows))
    keys = (f"{source.identity}\x1f{key}".encode() for key in of_rows())
    return pl.Series(list(map(xxh3_128_hexdigest, keys)), dtype=pl.String)


def _tabulated(
    records: list[dict[str, Any]],
    batch: Batch,
    source: Source,
    reading: Reading,
    done: Prepared,
    made_up: Callable[[], pl.Series],
) -> pl.DataFrame:
    """Each record is read by its own keys, and one that cannot be is passed over."""
    schema = reading.schema
    unit: Unit = "message" if source.kind == "kafka" else "row"
    wanted = source_wanted(schema, reading.renames)

    @cache
    def shape(keys: tuple[str, ...]) -> tuple[dict[str, str], bool]:
        names = new_names(keys, reading.renames)
        done.columns += names.values()
        if reading.labels:
            own = find_columns([*schema.id, schema.label, schema.labelled_at], names.values())
            ours = {theirs: name for name, theirs in own.items()}
            return {old: ours.get(new, new) for old, new in names.items()}, False
        return names, len(schema.id) == 1 and not find_columns(schema.id, names.values())

    def pass_over(at: int, why: object) -> None:
        done.passed_over.append(PassedOver(unit, batch.place(at), str(why)))

    rows: dict[int, dict[str, Any]] = {}
    for at, record in enumerate(records):
        try:
            [flat] = flattened([record], record, wanted)
            names, lacks_id = shape(tuple(flat))
        except (InvalidInputError, TooLargeError) as error:
            pass_over(at, error)
            continue
        rows[at] = {new: flat[old] for old, new in names.items()}
        if lacks_id:
            rows[at][schema.id[0]], done.made_up_ids = made_up()[at], True
    if reading.labels:
        read = partial(from_records, wanted=wanted_by(schema))
        try:
            table = read(list(rows.values()))
        except (InvalidInputError, TooLargeError):
            for at in list(rows):
                try:
                    read([rows[at]])
                except (InvalidInputError, TooLargeError) as error:
                    pass_over(at, error)
                    del rows[at]
            table = read(list(rows.values()))
        done.places = list(rows)
        return table
    places, kept = np.array(list(rows), np.int64), np.ones(len(rows), np.bool_)
    table, refusals = tabulate(list(rows.values()), schema)
    for refusal in refusals:
        done.wrong_columns |= refusal.reason == "wrong_columns"
        for at in np.flatnonzero(refusal.where & kept).tolist():
            pass_over(int(places[at]), refusal.describe(at, at + 1))
        kept &= ~refusal.where
    done.places = places[kept].tolist()
    return table.filter(kept)
