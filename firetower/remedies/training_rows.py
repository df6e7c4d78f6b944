"""The rows of a retraining, as a table to take away."""

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.contract.results.remedies import TrainingSet
from firetower.contract.settings.schema import Column
from firetower.remedies.labelled import Labelled, settled
from firetower.tables.contents import features_as_sent
from firetower.tables.rows import Rows
from firetower.tables.values.durations import SECONDS_PER_DAY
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
    tables = (
        _table(baseline, own.with_facts(own.facts["weight"] * factors).filter(factors > 0).raw())
        for own, factors in parts
    )
    return pl.concat(tables, how="vertical_relaxed")


def _table(baseline: Baseline, rows: Rows) -> pl.DataFrame:
    schema, facts, columns = (
        baseline.schema,
        rows.facts,
        features_as_sent(rows, baseline.schema).to_dict(),
    )
    for column in schema.features:
        if column.temporal or column.duration_bound is not None:
            columns[column.name] = _as_times(baseline, column, columns[column.name])
        elif column.kind == "categorical" and column.levels is None:
            # They are held as text, which an estimator that was fitted on codes would not know.
            own, usual = (
                each.features[column.name].alias("") for each in (rows, baseline.reference)
            )
            columns[column.name] = own.cast(pl.Int64) if _are_codes(usual, own) else own
    label, weight = facts["label"], schema.weight or "weight"
    if schema.classes:
        names = pl.Series(schema.classes)
        names = names.cast(pl.Int64) if _are_codes(names) else names
        names = names.cast(pl.Boolean) if schema.class_names != schema.classes else names
        label = names.gather(label.cast(pl.UInt32))
    columns[schema.label] = label
    while weight in columns:
        weight = f"sample_{weight}"
    columns[weight] = facts["weight"]
    times = pl.when("timed").then(pl.col("time").cast(pl.Datetime("us", "UTC")))
    # A feature of the same name comes first.
    columns.setdefault(schema.timestamp, facts.select(times).to_series())
    columns.setdefault(schema.id[0] if len(schema.id) == 1 else "id", facts["id"].cast(pl.String))
    return pl.DataFrame(columns)


def _as_times(baseline: Baseline, column: Column, seconds: pl.Series) -> pl.Series:
    micros = (seconds.alias("") * 1e6).round().cast(pl.Int64, strict=False)
    if not column.temporal:
        return micros.cast(pl.Duration("us"))
    moments = micros.cast(pl.Datetime("us"))
    usual = baseline.reference.features.get_column(column.name).alias("").drop_nans()
    of_day = usual.count() and usual.is_between(0, SECONDS_PER_DAY, closed="left").all()
    return moments.dt.time() if of_day else moments


def _are_codes(*columns: pl.Series) -> bool:
    return all(own.cast(pl.Int64, strict=False).cast(pl.String).equals(own) for own in columns)
