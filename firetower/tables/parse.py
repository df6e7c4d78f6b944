"""From a user's table to typed rows."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.schema import Schema
from firetower.tables.labels import ARRIVAL, FIRST_UPLOAD, SOURCE_COLUMN, STAMP_COLUMN
from firetower.tables.limits import SLIGHTLY_AHEAD
from firetower.tables.problems import Fault, Problems, listing, nulls, quoted
from firetower.tables.rows import Rows
from firetower.tables.schema.column_names import find_columns, suggestion
from firetower.tables.schema.columns import (
    schema_columns,
)
from firetower.tables.typed_rows import NO_LABELS, NO_TASK, label_rows, read_rows
from firetower.tables.values.categories import exact_text
from firetower.tables.values.ids import read_ids
from firetower.tables.values.levels import as_levels
from firetower.tables.values.times import instants


class Parsed(NamedTuple):
    rows: Rows
    labels: pl.DataFrame
    warnings: list[str]
    generated_ids: bool


class ParsedLabels(NamedTuple):
    labels: pl.DataFrame
    warnings: list[str]


def parse_predictions(
    table: pl.DataFrame,
    schema: Schema,
    *,
    now: int,
    first_row: int = 0,
    reference: bool = False,
    numbered: bool = False,
    live: bool = False,
) -> Parsed:
    """`first_row` is the table's place in a longer file, for messages.

    A reference without distinct ids gets its row numbers, so that each row keeps its own label.
    With `numbered`, any table without ids gets them as integers: quicker, for rows not stored.
    The times of `live` rows are held against `now`.
    """
    problems = Problems(first_row, now if live else None)
    columns = schema_columns(table, schema, problems)
    if table.height:
        require_features(columns, table.columns, schema)
    if reference:
        # It may come from a CSV. Registration holds its trees to the estimator on these rows.
        for column in (column for column in schema.features if column.levels):
            if (given := columns.get(column.name)) is not None and not given.dtype.is_numeric():
                columns[column.name] = as_levels(exact_text(given), column.levels or ())
    numbered = numbered and not any(name in columns for name in schema.id)
    ids: pl.Series | None
    if numbered or (reference and lacks_distinct_ids(table, schema)):
        ids = pl.int_range(table.height, eager=True).alias("id")
        ids = ids if numbered else ids.cast(pl.String)
    else:
        ids = read_ids(columns, schema, problems)
    rows, labels, generated = read_rows(columns, ids, schema, table.height, now, problems)
    if reference:  # There NaN is a gap like any other, which the estimator fills.
        rows = rows.with_facts(rows.facts["output"].is_not_null().alias("logged"))
    generated = generated or (numbered and table.height > 0)
    return Parsed(rows, known_labels(labels), problems.warnings(), generated)


def require_features(found: Collection[str], present: Sequence[str], schema: Schema) -> None:
    if schema.features and not any(column.name in found for column in schema.features):
        raise InvalidInputError(
            f"The table has none of the features {listing(c.name for c in schema.features)}. "
            f"Its columns are {listing(present)}. Check the model's name and the header."
        )


def known_labels(labels: pl.DataFrame) -> pl.DataFrame:
    label = labels.get_column("label")
    return labels.filter(label.is_not_null()) if label.null_count() else labels


def _label_times(table: pl.DataFrame, now: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The time and source of labels that have no time: the client's, or else the arrival."""
    time, source = np.full(table.height, now), np.full(table.height, ARRIVAL)
    if STAMP_COLUMN in table and SOURCE_COLUMN in table:
        stamps = instants(table.get_column(STAMP_COLUMN), frozenset(), Problems())
        given = table.get_column(SOURCE_COLUMN).cast(pl.Int64, strict=False)
        time = stamps.fill_null(now).to_numpy()
        # A client whose clock is fast would overrule the corrections of the coming hours.
        time = np.where(time > now + SLIGHTLY_AHEAD, now, time)
        source = np.maximum(given.fill_null(0).to_numpy(), FIRST_UPLOAD)
    return time, source


def parse_labels(
    table: pl.DataFrame,
    schema: Schema,
    *,
    now: int,
    first_row: int = 0,
    live: bool = False,
    faults: list[Fault] | None = None,
) -> ParsedLabels:
    """`faults` collects what would be refused, as in `Problems`."""
    if not table.height:
        return ParsedLabels(NO_LABELS, [])
    if schema.task is None:
        raise InvalidInputError(f"Labels cannot be read: {NO_TASK}")
    problems = Problems(first_row, now if live else None, faults)
    wanted = (*schema.id, schema.label, schema.labelled_at)
    columns = schema_columns(table, schema, problems, wanted)
    ids = read_ids(columns, schema, problems)
    if ids is None or schema.label not in columns:
        absent = schema.id[0] if ids is None else schema.label
        own = [name for name in table.columns if name not in (SOURCE_COLUMN, STAMP_COLUMN)]
        raise InvalidInputError(f"Labels need a column {quoted(absent)}. {suggestion(absent, own)}")
    labels = label_rows(columns, ids, _label_times(table, now), schema, problems)
    problems.warn(columns[schema.label], nulls(labels["label"]), "is no label, and is left out.")
    return ParsedLabels(known_labels(labels), problems.warnings())


def lacks_distinct_ids(table: pl.DataFrame, schema: Schema) -> bool:
    return (ids := row_ids(table, schema)) is None or ids.is_duplicated().any()


def row_ids(table: pl.DataFrame, schema: Schema) -> pl.Series | None:
    """The ids as they will be stored, or None if the table has none."""
    found = find_columns(schema.id, table.columns)
    columns = {name: table.get_column(theirs) for name, theirs in found.items()}
    return read_ids(columns, schema, Problems())
