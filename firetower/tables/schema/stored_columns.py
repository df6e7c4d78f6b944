"""The columns that a version stores with each row, and by which its rows can be told apart."""

import polars as pl

from firetower.contract.settings.schema import Column, Kind, Schema
from firetower.tables.contents import content_name
from firetower.tables.rows import Rows, context_column


def stored_columns(schema: Schema) -> dict[str, Column]:
    """By name. Not ids, which no rows share, nor times and labels: ranges and joins go by those."""
    roles = (Column(name=name, kind=kind) for name, (_, kind) in _roles(schema).items())
    return {column.name: column for column in (*roles, *schema.features, *schema.context)}


def stored_values(rows: Rows, schema: Schema, name: str) -> pl.Series:
    """One of `stored_columns`, as Float64 or String."""
    if context_column(name) in rows.facts:
        return rows.facts.get_column(context_column(name))
    if content_name(name) in rows.facts and rows.facts[content_name(name)].dtype == pl.String:
        return rows.facts.get_column(content_name(name))
    if name in rows.features:
        return rows.features.get_column(name)
    return rows.facts.get_column(_roles(schema)[name][0])


def filter_columns(schema: Schema) -> dict[str, Column]:
    """Those that `where` takes. Not the model's output: rows are filtered before scoring."""
    stored = stored_columns(schema)
    outputs = {name for name, (fact, _) in _roles(schema).items() if fact == "output"}
    segments = {name: stored[name] for name in schema.options.segments if name not in outputs}
    return segments | {column.name: column for column in schema.context}


def _roles(schema: Schema) -> dict[str, tuple[str, Kind]]:
    """For the user's name, the column of `Rows.facts` and its kind."""
    roles: dict[str | None, tuple[str, Kind]] = {
        schema.weight: ("weight", "numeric"),
        schema.batch: ("batch", "categorical"),
    }
    if schema.task == "regression":
        roles[schema.prediction] = ("output", "numeric")
    elif schema.decisions:
        roles[schema.prediction] = ("decision", "categorical")
    if schema.task == "binary" and schema.score:
        roles[schema.score[0]] = ("output", "numeric")
    return {name: role for name, role in roles.items() if name is not None}
