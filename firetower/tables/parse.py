"""From a user's table to typed rows."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.contract.schema import Column, Schema
from firetower.tables.categories import category_text, missing_words
from firetower.tables.columns import schema_columns, typed
from firetower.tables.ids import generate_ids, read_ids
from firetower.tables.limits import check_shape
from firetower.tables.names import find_columns, suggestion
from firetower.tables.outputs import (
    blank,
    outside,
    read_decisions,
    read_labels,
    read_output,
    read_weights,
)
from firetower.tables.problems import Mask, Problems, listing, nulls, quoted
from firetower.tables.rows import Rows, context_column
from firetower.tables.times import instants

_DAY = 86_400_000_000
_NO_LABELS = pl.DataFrame(
    schema={"id": pl.String, "label": pl.String, "labelled_at": pl.Int64, "timed": pl.Boolean}
)
_NO_TASK = (
    "this version was registered without outputs or labels. Register one with the option task."
)


class Parsed(NamedTuple):
    rows: Rows
    labels: pl.DataFrame
    warnings: list[str]
    generated_ids: bool


class ParsedLabels(NamedTuple):
    labels: pl.DataFrame
    warnings: list[str]


class Outcome(NamedTuple):
    """Of a request that `parse_records` accepted."""

    row_count: int
    warnings: list[str]
    generated_ids: bool


def parse_predictions(
    table: pl.DataFrame, schema: Schema, *, now: int, first_row: int = 0, reference: bool = False
) -> Parsed:
    """`first_row` is the table's place in a longer file, for messages.

    A reference without ids gets its row numbers, so that parsing it again gives the same rows.
    """
    problems = Problems(first_row)
    columns = schema_columns(table, schema, problems)
    if table.height:
        require_features(columns, table.columns, schema)
    if reference and not all(name in columns for name in schema.id):
        numbers = pl.int_range(table.height, eager=True)
        columns = dict.fromkeys(schema.id, numbers) | columns
    rows, labels, generated = read_rows(columns, schema, table.height, now, problems)
    return Parsed(rows, _consistent(labels), problems.warnings(), generated)


def require_features(found: Collection[str], present: Sequence[str], schema: Schema) -> None:
    if schema.features and not any(column.name in found for column in schema.features):
        raise InvalidInputError(
            f"The table has none of the features {listing(c.name for c in schema.features)}. "
            f"Its columns are {listing(present)}. Check the model's name and the header."
        )


def read_rows(
    columns: Mapping[str, pl.Series], schema: Schema, count: int, now: int, problems: Problems
) -> tuple[Rows, pl.DataFrame, bool]:
    """Rows, their labels, and whether ids were generated. No row's result depends on another's."""
    check_shape(count, len(schema.features))
    ids = read_ids(columns, schema, problems)
    generated = ids is None and count > 0
    ids = generate_ids(count) if ids is None else ids
    time, timed = _times(columns.get(schema.timestamp), np.full(count, now), schema, now, problems)
    inputs, unparsed = _inputs(columns, schema, count, problems)
    output = read_output(columns, schema, count, problems)
    batch = columns.get(schema.batch) if schema.batch is not None else None
    facts = [
        ids,
        pl.Series("time", time),
        pl.Series("timed", timed),
        read_weights(columns, schema, count, problems),
        blank("batch", count, pl.String) if batch is None else category_text(batch).alias("batch"),
        output,
        pl.Series("logged", ~nulls(output)),
        read_decisions(columns, schema, count, problems),
        unparsed,
        *(inputs[column].alias(context_column(column.name)) for column in schema.context),
    ]
    features = [inputs[column] for column in schema.features]
    rows = Rows(pl.DataFrame(facts), pl.DataFrame({values.name: values for values in features}))
    if schema.task is None:
        for values in (
            columns[name] for name in (schema.label, schema.prediction) if name in columns
        ):
            problems.warn(values, ~nulls(values), f"is ignored: {_NO_TASK}")
    if schema.task is None or schema.label not in columns:
        return rows, _NO_LABELS, generated
    return rows, _labels(columns, ids, (time, timed), schema, now, problems), generated


def _times(
    values: pl.Series | None,
    default: NDArray[np.int64],
    schema: Schema,
    now: int,
    problems: Problems,
) -> tuple[NDArray[np.int64], Mask]:
    if values is None:
        return default, np.zeros(len(default), dtype=np.bool_)
    micros = instants(values, missing_words(schema.options), problems)
    timed = ~nulls(micros)
    time = np.where(timed, (micros if timed.all() else micros.fill_null(0)).to_numpy(), default)
    problems.warn(values, timed & (time > now + _DAY), "is more than a day ahead. Check the clock.")
    return time, timed


def _inputs(
    columns: Mapping[str, pl.Series], schema: Schema, count: int, problems: Problems
) -> tuple[dict[Column, pl.Series], pl.Series]:
    """Features and context, and the text that stood where numbers should."""
    inputs: dict[Column, pl.Series] = {}
    unparsed: dict[int, dict[str, Any]] = defaultdict(dict)
    for column in dict.fromkeys(schema.features + schema.context):
        numeric = column.kind == "numeric"
        given = columns.get(column.name)
        if given is None:
            values = blank(column.name, count, pl.Float64 if numeric else pl.String)
        else:
            values = typed(given, column, schema.options)
            if numeric and not np.isfinite(array := values.to_numpy()).all():
                text = np.isnan(array) & ~nulls(values)
                problems.warn(given, text, "is no number, and counts as invalid.")
                problems.warn(given, np.isinf(array), "is infinite, and counts as invalid.")
                if text.any():
                    sent = given.filter(text).cast(pl.String).to_list()
                    for row, value in zip(np.flatnonzero(text).tolist(), sent, strict=True):
                        unparsed[row][column.name] = value
            elif column.categories:
                problems.warn(given, outside(values, column.categories), "is not in the reference.")
        inputs[column] = values if values.name == column.name else values.alias(column.name)
        problems.note_missing(inputs[column])
    encoded = blank("unparsed", count, pl.String)
    if unparsed:
        rows = sorted(unparsed)
        encoded = encoded.scatter(rows, [orjson.dumps(unparsed[row]).decode() for row in rows])
    return inputs, encoded


def _labels(
    columns: Mapping[str, pl.Series],
    ids: pl.Series,
    default: tuple[NDArray[np.int64], Mask],
    schema: Schema,
    now: int,
    problems: Problems,
) -> pl.DataFrame:
    """One for each row, null or not."""
    label = read_labels(columns[schema.label], schema, problems)
    time, timed = _times(columns.get(schema.labelled_at), default[0], schema, now, problems)
    return pl.DataFrame(
        [ids, label, pl.Series("labelled_at", time), pl.Series("timed", timed | default[1])]
    )


def known_labels(labels: pl.DataFrame) -> pl.DataFrame:
    label = labels.get_column("label")
    return labels.filter(label.is_not_null()) if label.null_count() else labels


def _consistent(labels: pl.DataFrame) -> pl.DataFrame:
    """Without nulls. Refuses rows of which none is the latest word on an id."""
    known = known_labels(labels)
    if known.height > 1 and known.get_column("id").n_unique() < known.height:
        clashes = (
            labels.with_row_index("row", offset=1)
            .drop_nulls("label")
            .filter(pl.col("label").n_unique().over("id", "labelled_at") > 1)
        )
        if clashes.height:
            clash = clashes.filter(pl.col("id") == pl.col("id").first())
            raise InvalidInputError(
                f"Rows {listing(clash['row'])} give the id {quoted(clash['id'][0])} the labels "
                f"{listing(clash['label'].unique(maintain_order=True))} at one time. Keep one, or "
                "order them by labelled_at. Ids must name predictions, not customers."
            )
    return known


def parse_labels(
    table: pl.DataFrame, schema: Schema, *, now: int, first_row: int = 0
) -> ParsedLabels:
    if not table.height:
        return ParsedLabels(_NO_LABELS, [])
    if schema.task is None:
        raise InvalidInputError(f"Labels cannot be read: {_NO_TASK}")
    problems = Problems(first_row)
    wanted = (*schema.id, schema.label, schema.labelled_at)
    columns = schema_columns(table, schema, problems, wanted)
    ids = read_ids(columns, schema, problems)
    if ids is None or schema.label not in columns:
        absent = schema.id[0] if ids is None else schema.label
        raise InvalidInputError(
            f"Labels need a column {quoted(absent)}. {suggestion(absent, table.columns)}"
        )
    arrival = np.full(table.height, now), np.zeros(table.height, dtype=np.bool_)
    labels = _labels(columns, ids, arrival, schema, now, problems)
    problems.warn(columns[schema.label], nulls(labels["label"]), "is no label, and is left out.")
    return ParsedLabels(_consistent(labels), problems.warnings())


def row_ids(table: pl.DataFrame, schema: Schema) -> pl.Series | None:
    """The ids as they will be stored, or None if the table has none."""
    found = find_columns(schema.id, table.columns)
    columns = {name: table.get_column(theirs) for name, theirs in found.items()}
    return read_ids(columns, schema, Problems())


def parse_records(
    requests: Sequence[list[dict[str, Any]]], schema: Schema, *, now: int
) -> tuple[Parsed, list[Outcome | InvalidInputError]]:
    from firetower.tables.records import from_records

    parts, outcomes = [], []
    for request in requests:
        try:
            parts.append(one := parse_predictions(from_records(request), schema, now=now))
            outcomes.append(Outcome(len(one.rows), one.warnings, one.generated_ids))
        except InvalidInputError as error:
            outcomes.append(error)
    parts = parts or [parse_predictions(pl.DataFrame(), schema, now=now)]
    rows, labels = Rows.concat([p.rows for p in parts]), pl.concat([p.labels for p in parts])
    return Parsed(rows, labels, [], False), outcomes
