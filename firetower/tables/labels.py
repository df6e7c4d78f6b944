"""Joining labels to predictions."""

from dataclasses import replace

import polars as pl

from firetower.contract.schema import Schema
from firetower.tables.categories import map_distinct
from firetower.tables.rows import Rows


def label_values(labels: pl.Series, schema: Schema) -> pl.Series:
    """A class's index or the regression value; null where this schema does not know the label."""
    if schema.task == "regression":
        return labels.cast(pl.Float64, strict=False)
    indices = {name: float(index) for index, name in enumerate(schema.classes)}
    return map_distinct(labels, indices.get, pl.Float64)


def attach_labels(rows: Rows, labels: pl.DataFrame, schema: Schema) -> Rows:
    """Add `label` and `labelled_at`. The greatest `labelled_at` wins, then the greatest label."""
    latest = (
        labels.select("id", label_values(labels["label"], schema).alias("label"), "labelled_at")
        .sort("labelled_at", "label")
        .unique("id", keep="last")
        .drop_nulls("label")
    )
    facts = rows.facts.drop("label", "labelled_at", strict=False)
    return replace(rows, facts=facts.join(latest, on="id", how="left", maintain_order="left"))
