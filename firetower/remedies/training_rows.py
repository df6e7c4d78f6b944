"""The rows of a retraining, as a table to take away."""

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.contract.remedies import TrainingSet
from firetower.contract.schema import Schema
from firetower.remedies.labelled import Labelled, settled
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import to_micros


def training_rows(
    baseline: Baseline, rows: Rows, training: TrainingSet, *, now: int, reference: bool = True
) -> pl.DataFrame:
    """From the period's rows with their labels, oldest first.

    Where `training.start` is known, they may come in parts, of which one takes the `reference`.
    """
    schema = baseline.schema
    live = Labelled.of(schema, settled(baseline, rows, now))
    if training.start is None:
        newer = np.arange(len(live)) >= training.first_row
    else:
        newer = live.times >= to_micros(training.start)
    parts = [(live.rows, np.where(newer, 1.0, training.older_weight))]
    if reference and training.older_weight:
        old = Labelled.of(schema, baseline.completed_reference).rows
        parts.insert(0, (old, np.full(len(old), training.older_weight)))
    return pl.concat(
        _table(schema, own.with_facts(own.facts["weight"] * factors).filter(factors > 0).raw())
        for own, factors in parts
    )


def _table(schema: Schema, rows: Rows) -> pl.DataFrame:
    facts, names = rows.facts, {*rows.features.columns, schema.label}
    label, weight = facts["label"], schema.weight or "weight"
    if schema.classes:
        label = _classes(schema).gather(label.cast(pl.UInt32))
    while weight in names:
        weight = f"sample_{weight}"
    columns = dict(rows.features.to_dict()) | {schema.label: label, weight: facts["weight"]}
    times = pl.when("timed").then(pl.col("time").cast(pl.Datetime("us", "UTC")))
    # A feature of the same name comes first.
    columns.setdefault(schema.timestamp, facts.select(times).to_series())
    columns.setdefault(schema.id[0] if len(schema.id) == 1 else "id", facts["id"].cast(pl.String))
    return pl.DataFrame(columns)


def _classes(schema: Schema) -> pl.Series:
    """As numbers or truth values, where all of them are."""
    names = pl.Series(schema.classes)
    whole = names.cast(pl.Int64, strict=False)
    if whole.has_nulls() or not whole.cast(pl.String).equals(names):
        return names
    return whole.cast(pl.Boolean) if schema.class_names != schema.classes else whole
