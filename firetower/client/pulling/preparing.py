"""From a source's batch to the table that is sent."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from xxhash import xxh3_128_hexdigest

from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.contract.pulls import StepReceipt, Unit
from firetower.contract.settings.schema import Schema
from firetower.sources.base import Batch, PassedOver, Reading, Source
from firetower.sources.missing_ids import why_ids_are_expected
from firetower.sources.renaming import new_names, renamed, source_wanted
from firetower.tables.formats.data_frames import from_polars
from firetower.tables.formats.frames import plain
from firetower.tables.formats.nesting import flattened
from firetower.tables.formats.records import from_records
from firetower.tables.labels import SOURCE_COLUMN, STAMP_COLUMN, upload_source
from firetower.tables.problems import Mask
from firetower.tables.refusals import tabulate
from firetower.tables.schema.column_names import find_columns
from firetower.tables.schema.columns import wanted_by
from firetower.tables.values.ids import generate_ids

_ROWS_OF_A_BATCH = re.compile(r", rows? [\d, ]+(?:and [\d,]+ more)?(?=:)")


@dataclass
class Prepared:
    batch: Batch
    unit: Unit
    table: pl.DataFrame
    places: Sequence[int]
    """Of each row, in the batch."""
    wrong_columns: bool = False
    made_up_ids: bool = False
    mistake: InvalidInputError | None = None
    """In the options, if the rows are otherwise valid."""
    with_own_ids: set[int] = field(default_factory=set)
    """The places of records that need none made up."""
    unsent: dict[int, PassedOver] = field(default_factory=dict)
    """The batch's rows that are passed over here, by their places."""
    columns: list[str] = field(default_factory=list)
    """Those that the source gave, after renaming."""

    @property
    def passed_over(self) -> list[PassedOver]:
        return [*self.batch.passed_over, *self.unsent.values()]

    def pass_over(self, at: int, why: object) -> None:
        self.unsent[at] = PassedOver(self.unit, self.batch.place(at), str(why))

    def rejected(self, reply: StepReceipt) -> list[PassedOver]:
        """A cause's detail quotes the first of its rows, and numbers them within the batch."""
        found = []
        for cause in reply.receipt.rejected:
            why = _ROWS_OF_A_BATCH.sub("", cause.detail, count=1)
            for at in cause.positions:
                found.append(PassedOver("row", self.batch.place(self.places[at]), why))
                why = cause.reason + (f" in {cause.column!r}." if cause.column else ".")
        return found

    def leave_out(self, where: Mask, why: str) -> None:
        places = np.array(self.places, np.int64)
        for at in places[where].tolist():
            self.pass_over(at, why)
        self.table, self.places = self.table.filter(~where), places[~where].tolist()


def prepare(batch: Batch, source: Source, reading: Reading, *, is_first: bool) -> Prepared:
    """`is_first` says that the pull has yet to store a row."""
    unit: Unit = "message" if source.kind == "kafka" else "row"
    done = Prepared(batch, unit, pl.DataFrame(), range(len(batch.rows)))
    done.made_up_ids = batch.made_up_ids
    if not len(batch.rows):
        return done
    made_up = cache(partial(_made_up_ids, batch, source))
    schema, table = reading.schema, batch.rows
    if not isinstance(table, pl.DataFrame):
        table = _tabulated(table, reading, done, made_up)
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
    if done.made_up_ids and table.height and not reading.make_ids:
        _question_made_up_ids(done, schema, is_first)
    return done


def _question_made_up_ids(done: Prepared, schema: Schema, is_first: bool) -> None:
    if not (lacking := ~np.isin(done.places, list(done.with_own_ids))).any():
        return
    if why := why_ids_are_expected(done.table.filter(lacking), schema, by_values=False):
        done.leave_out(lacking, why)
        done.wrong_columns, done.made_up_ids = True, False
    # Values may differ in one batch and not in the next, so they only stop a pull at its start.
    elif is_first and lacking.all():
        why = why_ids_are_expected(done.table, schema, by_values=True)
        done.mistake = InvalidInputError(f"The source is not read. {why}") if why else None


def _made_up_ids(batch: Batch, source: Source) -> pl.Series:
    if (of_rows := batch.keys) is None:
        return generate_ids(len(batch.rows))
    keys = (f"{source.identity}\x1f{key}".encode() for key in of_rows())
    return pl.Series(list(map(xxh3_128_hexdigest, keys)), dtype=pl.String)


def _tabulated(
    records: list[dict[str, Any]],
    reading: Reading,
    done: Prepared,
    made_up: Callable[[], pl.Series],
) -> pl.DataFrame:
    """Each record is read by its own keys, and one that cannot be is passed over."""
    schema, pass_over = reading.schema, done.pass_over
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
        else:
            done.with_own_ids.add(at)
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
