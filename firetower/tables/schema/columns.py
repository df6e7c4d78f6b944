"""A table's columns, looked up under the schema's names."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import polars as pl

from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import Column, Schema
from firetower.tables.contents import placeholders
from firetower.tables.formats.nesting import Wanted
from firetower.tables.problems import Problems
from firetower.tables.schema.column_names import find_columns
from firetower.tables.values.categories import category_text, missing_words
from firetower.tables.values.locale import Conventions, normalise
from firetower.tables.values.numbers import numbers, read_duration_or_number
from firetower.tables.values.times import seconds

DEFAULT_ROLES = ("id", "timestamp", "label", "labelled_at", "score", "prediction")


def named_columns(options: Options) -> dict[str, list[str]]:
    """For each option, the columns that it names."""
    score = list(options.score.values()) if isinstance(options.score, dict) else [options.score]
    named: dict[str, Collection[str | None]] = {
        "id": options.id or [],
        "score": score,
        "features": options.features or [],
        "categorical": options.categorical,
        "text": options.text,
        "vectors": options.vectors,
        "groups": options.groups,
        "segments": options.segments,
        "metadata": options.metadata,
        "label_if": options.label_if,
    }
    for role in ("timestamp", "label", "labelled_at", "prediction", "weight", "batch"):
        named[role] = [getattr(options, role)]
    return {role: [name for name in names if name is not None] for role, names in named.items()}


def role_columns(schema: Schema) -> list[str]:
    roles = [schema.timestamp, schema.label, schema.labelled_at, schema.prediction]
    optional = [name for name in (schema.weight, schema.batch) if name is not None]
    return [*schema.id, *roles, *schema.score, *optional]


def expected_columns(source: Options | Schema) -> list[str]:
    """The names by which a file's header can be told from a title."""
    if isinstance(source, Schema):
        names = [column.name for column in source.features + source.context] + role_columns(source)
    else:
        names = [name for named in named_columns(source).values() for name in named]
        names += DEFAULT_ROLES
    return list(dict.fromkeys(names))


def wanted_by(source: Schema | Sequence[str], split: Collection[str] = ()) -> Wanted:
    """From a schema, or from the names that are expected of a reference.

    An object is one value only in a column that is itself named, and is not among `split`.
    """
    if isinstance(source, Schema):
        inputs = (column.name for column in source.features + source.context)
        names, whole = tuple(expected_columns(source)), (*inputs, *source.id)
        vectors = tuple(column.name for column in source.features if column.dimensions)
        return _wanted(names, whole, only=True, decoded=source.decodes_extensions, vectors=vectors)
    named = (name for name in source if name not in DEFAULT_ROLES and name not in split)
    return _wanted(tuple(source), (*named, "id"), only=False)


_wanted = lru_cache(256)(Wanted.of)


def conventions_for(schema: Schema, found: Mapping[str, str]) -> Conventions:
    """`found` gives the table's name for each of the schema's columns that it has."""
    inputs = [column for column in schema.features + schema.context if column.kind == "numeric"]
    numeric = [column.name for column in inputs if not column.temporal]
    numeric += [*schema.score, *[schema.weight or ""] * (schema.weight is not None)]
    if schema.task == "regression":
        numeric += [schema.label, schema.prediction]
    temporal = [column.name for column in inputs if column.temporal]
    temporal += [schema.timestamp, schema.labelled_at]
    return Conventions(
        schema.options,
        numeric={found[name]: None for name in numeric if name in found and name not in schema.id},
        temporal={found[name]: None for name in temporal if name in found},
        durations={
            found[column.name]: column
            for column in inputs
            if column.duration_bound is not None and column.name in found
        },
    )


def schema_columns(
    table: pl.DataFrame, schema: Schema, problems: Problems, wanted: Collection[str] = ()
) -> dict[str, pl.Series]:
    """Those that the table has. Each series keeps the table's own name, for messages."""
    found = find_columns(wanted or expected_columns(schema), table.columns)
    table = normalise(table, conventions_for(schema, found), problems)
    return {name: table.get_column(theirs) for name, theirs in found.items()}


def typed(values: pl.Series, column: Column, options: Options) -> pl.Series:
    """A feature as `Rows.features` holds it."""
    if column.is_content:
        return placeholders(values, column)
    if column.kind == "categorical":
        return category_text(values, missing_words(options, column.null_words))
    if column.duration_bound is not None:
        return numbers(values, missing_words(options), read_duration_or_number)
    return (seconds if column.temporal else numbers)(values, missing_words(options))
