"""The columns of the option `metadata`, as users see them."""

import polars as pl

from firetower.contract.results.explanations import Value
from firetower.contract.settings.schema import TRUE_FALSE, Column, Schema
from firetower.inspection.lookups import shown
from firetower.tables.contents import content_of
from firetower.tables.rows import Rows
from firetower.tables.schema.stored_columns import stored_values
from firetower.tables.values.categories import exact_text

_SHOWN_CHARACTERS, _SHOWN_NUMBERS = 1_000, 4


def metadata_columns(schema: Schema) -> list[Column]:
    return [column for column in schema.context if column.name in schema.options.metadata]


def metadata_values(rows: Rows, schema: Schema) -> dict[str, pl.Series]:
    found = {}
    for column in metadata_columns(schema):
        values = stored_values(rows, schema, column.name).alias("")
        if column.temporal:
            micros = (values * 1e6).round().cast(pl.Int64, strict=False)
            values = micros.cast(pl.Datetime("us", "UTC"))
        elif column.name in schema.true_false:
            values = exact_text(values).replace(TRUE_FALSE)
        found[column.name] = values
    return found


def metadata_of(rows: Rows, schema: Schema) -> list[dict[str, Value] | None]:
    """For each row, with the start of each text and vector; None without such columns."""
    starts = {column.name: _start(content_of(rows, column)) for column in schema.contents}
    found = metadata_values(rows, schema) | starts
    columns = {name: map(shown, _as_json(values)) for name, values in found.items()}
    return [{name: next(own) for name, own in columns.items()} or None for _ in range(len(rows))]


def _start(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values.str.head(_SHOWN_CHARACTERS)
    first = values.list.head(_SHOWN_NUMBERS).cast(pl.List(pl.String)).list.join(", ")
    return "length " + values.list.len().cast(pl.String) + ": " + first


def _as_json(values: pl.Series) -> pl.Series:
    return values.dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ") if values.dtype.is_temporal() else values
