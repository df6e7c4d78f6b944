"""The columns that an expression can read, under the user's names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from firetower.contract.settings.schema import Column, Schema
from firetower.tables.expressions.terms import Term, finite
from firetower.tables.rows import Rows
from firetower.tables.schema.stored_columns import stored_values

DECISION = "decision"


class Source(NamedTuple):
    term: Term
    role: str | None = None
    """None for a feature, a group, a segment or metadata."""


def sources(schema: Schema) -> dict[str, Source]:
    """A role also goes by its own name, such as `score`, unless a column has that."""
    roles = _roles(schema)
    found = {name: Source(term, role) for role, (name, term) in roles.items()}
    for column in (*schema.features, *schema.context):
        # The stored copy of a label that is also a segment misses those that come late.
        if column.name not in found or found[column.name].role in ("id", "timestamp", "batch"):
            found[column.name] = Source(_stored(schema, column))
    for role, (_, term) in roles.items():
        if role.isidentifier():
            found.setdefault(role, Source(term, role))
    if schema.classes:
        name = f"model_{DECISION}" if DECISION in found else DECISION
        found.setdefault(name, Source(_classes("prediction", schema), DECISION))
    return found


def _roles(schema: Schema) -> dict[str, tuple[str, Term]]:
    times = Term("time", lambda rows: rows.facts["time"].to_numpy() / 1e6)
    roles = {"timestamp": (schema.timestamp, times)}
    if len(schema.id) == 1:
        roles["id"] = schema.id[0], _text(lambda rows: rows.facts["id"].cast(pl.String))
    if schema.weight:
        roles["weight"] = schema.weight, _number("weight")
    if schema.batch:
        roles["batch"] = schema.batch, _text(lambda rows: rows.facts["batch"])
    if schema.task == "regression":
        roles["label"] = schema.label, _number("label")
        roles["prediction"] = schema.prediction, _number("prediction")
    elif schema.classes:
        roles["label"] = schema.label, _classes("label", schema)
        roles["prediction"] = schema.prediction, _logged_decision(schema)
    if schema.task == "binary":
        roles["score"] = next(iter(schema.score), "score"), _number("output")
    elif schema.task == "multiclass":
        for index, name in enumerate(schema.score):
            roles[f"score {index}"] = name, Term("number", partial(_score, index))
    return roles


def _score(index: int, rows: Rows) -> Any:
    return finite(rows.facts["output"].arr.get(index))


def _number(fact: str) -> Term:
    return Term("number", lambda rows: finite(rows.facts[fact]))


def _text(read: Callable[[Rows], pl.Series], known: Sequence[str] = (), **more: Any) -> Term:
    # Polars takes some names, such as ^a$, for selectors.
    return Term("text", lambda rows: read(rows).alias(""), categories=tuple(known), **more)


def _named(fact: str, names: Sequence[str], rows: Rows) -> pl.Series:
    return pl.Series(names, dtype=pl.String).gather(rows.facts[fact].cast(pl.UInt32))


def _classes(fact: str, schema: Schema) -> Term:
    return _text(partial(_named, fact, schema.classes), schema.classes, closed=True)


def _logged_decision(schema: Schema) -> Term:
    """Where a row logged none, the name of what its score implies."""
    names = list(schema.classes)
    if schema.task == "binary" and schema.options.positive_predictions:
        negative = [name for name in schema.decisions if name not in schema.positive_predictions]
        names = [next(iter(negative), names[0]), schema.positive_predictions[0]]
    known = dict.fromkeys([*schema.decisions, *schema.positive_predictions, *names])

    def read(rows: Rows) -> pl.Series:
        logged = rows.facts["decision"]
        return logged.zip_with(logged.is_not_null(), _named("prediction", names, rows))

    return _text(read, list(known), closed=not schema.options.positive_predictions)


def _stored(schema: Schema, column: Column) -> Term:
    def read(rows: Rows) -> pl.Series:
        return stored_values(rows, schema, column.name).alias("")

    if column.kind == "numeric":
        return Term("time" if column.temporal else "number", lambda rows: finite(read(rows)))
    if column.categories or column.null_words != "certain":
        return _text(read, column.categories)
    return Term("text", read)
