"""Features reduced to what judging labels needs of them, so that raw values can be dropped."""

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.outcomes.cells import CategoryCells, FeatureCells
from firetower.checks.outcomes.sample import labelled_reference, lack_of_labels

_OTHER = "(other)"


def coarsened(baseline: Baseline, features: pl.DataFrame) -> pl.DataFrame:
    """Each value replaced by one that stands for its whole cell, and null in unwatched features."""
    watched = baseline.prepared(_representatives)
    columns = []
    for column in features.get_columns():
        if column.name in watched:
            feature, values = watched[column.name]
            columns.append(values.gather(feature.of(column)).alias(column.name))
        else:
            columns.append(pl.Series(dtype=column.dtype).clear(len(column)).alias(column.name))
    return pl.DataFrame(columns)


def _representatives(baseline: Baseline) -> dict[str, tuple[FeatureCells, pl.Series]]:
    if lack_of_labels(baseline):
        return {}
    reference = baseline.prepared(labelled_reference)
    return {
        feature.name: (feature, _by_cell(feature, reference.rows.features.get_column(feature.name)))
        for feature in reference.features
    }


def _by_cell(feature: FeatureCells, reference: pl.Series) -> pl.Series:
    if isinstance(feature, CategoryCells):
        other = _OTHER
        while other in feature.categories:
            other += "*"
        return pl.Series([None, other, *feature.categories], dtype=pl.String)
    # The median, rather than an edge, also fits the cells of a later baseline fairly well.
    bounds = feature.edges + feature.slack
    values = np.r_[np.nan, bounds, np.nextafter(bounds.max(initial=0), np.inf)]
    numbers = reference.to_numpy()
    ordered = np.sort(numbers[np.isfinite(numbers)])
    counts = np.bincount(feature.of(ordered), minlength=feature.size)
    values[counts > 0] = ordered[(counts.cumsum() - counts // 2 - 1)[counts > 0]]
    return pl.Series(values, nan_to_null=True)
