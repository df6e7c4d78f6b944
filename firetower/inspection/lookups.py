"""Looking up a version's features, classes and trees, in the names that users see and type."""

import math
from collections.abc import Iterable

import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.evaluation import label_horizon
from firetower.checks.surrogate.fitting import (
    FEWEST_SCORES,
    ONLY_CONTENT,
    explaining_engine,
    needs_fitting,
    only_content,
)
from firetower.contract.errors import InvalidInputError, UnavailableError
from firetower.contract.results.explanations import Value
from firetower.contract.settings.schema import Column, Schema
from firetower.stats.summaries import Floats
from firetower.tables.decisions import decided_from
from firetower.tables.problems import quoted
from firetower.tables.rows import Rows
from firetower.tables.schema.column_names import find_columns, suggestion
from firetower.trees.explaining.engine import ForestEngine


def shown(value: Value) -> Value:
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def decisions(outputs: Floats, schema: Schema) -> Floats:
    """Class indices or values, from the trees' outputs of (rows, outputs)."""
    return decided_from(pl.Series(outputs if outputs.shape[1] > 1 else outputs[:, 0]), schema)


def class_name(index: float | None, schema: Schema) -> str | None:
    return schema.class_names[int(index)] if schema.classes and index is not None else None


def label_value(label: float | None, schema: Schema) -> Value:
    return class_name(label, schema) if schema.classes else label


def completed_at(baseline: Baseline, rows: Rows, now: int) -> Rows:
    """A row gets `default_label` only once its own is no longer due."""
    rows, horizon = baseline.completed(rows), label_horizon(baseline.today.schema, now)
    if horizon is None:
        return rows
    settled = pl.col("labelled_at").is_not_null() | (pl.col("time") < horizon)
    return rows.with_facts(pl.when(settled).then("label"))


def features_named(
    names: Iterable[str], schema: Schema, more: Iterable[Column] = ()
) -> list[Column]:
    columns = {column.name: column for column in (*schema.features, *more)}
    wanted = list(names)
    found = find_columns(wanted, columns)
    for name in wanted:
        if name not in found:
            raise InvalidInputError(f"{quoted(name)} is not a feature. {suggestion(name, columns)}")
    return [columns[found[name]] for name in wanted]


def engine_of(baseline: Baseline) -> ForestEngine:
    """The model's own trees, or its surrogate."""
    if (engine := explaining_engine(baseline)) is None:
        if baseline.awaits_surrogate and needs_fitting(baseline):
            raise UnavailableError("A worker has yet to fit this version's surrogate. Try again.")
        raise InvalidInputError(why_unexplained(baseline.schema))
    return engine


def why_unexplained(schema: Schema) -> str:
    if only_content(schema):
        return ONLY_CONTENT
    return (
        "This version has no trees to explain with, and no surrogate. Register a version with "
        f"its estimator, or with at least {FEWEST_SCORES} scores that vary in its reference."
    )
