"""Features reduced to what judging labels needs of them, so that raw values can be dropped."""

from collections.abc import Collection

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.expectation.labelled_reference import (
    labelled_reference,
    lack_of_labels,
)
from firetower.stats.binning.bins import Bins, CategoryBins
from firetower.stats.binning.rule_bins import rule_bins

_OTHER = "(other)"


def coarsened(
    baseline: Baseline, features: pl.DataFrame, kept: Collection[str] = ()
) -> pl.DataFrame:
    """Each value replaced by one that stands for its whole bin, except in the `kept` columns."""
    cut = zip(features.get_columns(), baseline.prepared(_representatives), strict=True)
    return pl.DataFrame(
        [
            column if column.name in kept else values.gather(bins.assign(column)).alias(column.name)
            for column, (bins, values) in cut
        ]
    )


def _representatives(baseline: Baseline) -> list[tuple[Bins, pl.Series]]:
    """Of unwatched features too: a later baseline may watch them, and would find them missing."""
    table, watched = baseline.reference.features, {}
    if not lack_of_labels(baseline):
        labelled = baseline.prepared(labelled_reference)
        table, watched = labelled.rows.features, {bins.name: bins for bins in labelled.features}
    cut = ((watched.get(column.name) or rule_bins(column), column) for column in table)
    return [(bins, _by_bin(bins, column)) for bins, column in cut]


def _by_bin(feature: Bins, reference: pl.Series) -> pl.Series:
    if isinstance(feature, CategoryBins):
        other = _OTHER
        while other in feature.categories:
            other += "*"
        return pl.Series([None, other, *feature.categories], dtype=pl.String)
    # The median, rather than an edge, also fits the bins of a later baseline fairly well.
    cuts = feature.cuts
    values = np.r_[np.nan, cuts, np.nextafter(cuts.max(initial=0), np.inf)]
    numbers = reference.to_numpy()
    ordered = np.sort(numbers[np.isfinite(numbers)])
    counts = np.bincount(feature.assign(ordered), minlength=feature.size)
    values[counts > 0] = ordered[(counts.cumsum() - counts // 2 - 1)[counts > 0]]
    return pl.Series(values, nan_to_null=True)
