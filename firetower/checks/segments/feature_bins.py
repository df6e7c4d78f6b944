"""A few bins for each feature, so that every segment can afford a histogram of it."""

from typing import NamedTuple

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.segments.forest_splits import baseline_splits
from firetower.checks.drift.features import feature_histograms
from firetower.checks.segments.values import SegmentColumn, segment_columns
from firetower.stats.binning import FIRST_VALUE, UNSEEN
from firetower.stats.binning.bins import Bins
from firetower.stats.binning.histograms import CategoryHistogram, Histogram, NumericHistogram
from firetower.stats.summaries import Floats, Integers

_VALUE_BINS = 8
BINS = FIRST_VALUE + _VALUE_BINS
"""Of numbers, `UNSEEN` holds those outside the reference's range."""

_MOST_HISTOGRAMS = 45_000
"""Over all segments and features, which keeps a summary under 4 MB before compression."""


class BinnedFeature(NamedTuple):
    position: int
    """In the schema."""
    bins: Bins

    def assign(self, features: pl.DataFrame) -> Integers:
        return self.bins.assign(features.to_series(self.position))


def binned_features(baseline: Baseline) -> list[BinnedFeature]:
    """Those that the trees rely on most come first."""
    found = [
        BinnedFeature(position, histogram.bins.merged(_coarse(histogram)))
        for position, histogram in enumerate(baseline.prepared(feature_histograms))
        if isinstance(histogram, Histogram)
    ]
    if splits := baseline.prepared(baseline_splits):
        importance = splits.importance
        found.sort(key=lambda feature: -importance.get(feature.bins.name, 0.0))
    return found


def watched_features(column: SegmentColumn) -> list[BinnedFeature]:
    """All, unless there are more than the column's part of `_MOST_HISTOGRAMS`."""
    room = _MOST_HISTOGRAMS // len(segment_columns(column.baseline)) // len(column)
    return column.baseline.prepared(binned_features)[: max(room, 1)]


def _coarse(histogram: Histogram) -> Integers:
    """For each of its bins: an eighth of the reference, or a common category, or the rest."""
    into, weights = np.arange(histogram.bins.size), histogram.table[:, 1]
    if isinstance(histogram, CategoryHistogram):
        own = weights[FIRST_VALUE : FIRST_VALUE + len(histogram.bins.categories)]
        commonest = np.argsort(-own.round(6), kind="stable")[: _VALUE_BINS - 1]
        into[FIRST_VALUE:] = BINS - 1
        into[FIRST_VALUE + commonest] = FIRST_VALUE + np.arange(len(commonest))
    elif isinstance(histogram, NumericHistogram):
        own = weights[histogram.in_range]
        middles = (own.cumsum() - own / 2) / (own.sum() or 1.0)
        into[FIRST_VALUE:] = UNSEEN
        into[histogram.in_range] = FIRST_VALUE + (middles * _VALUE_BINS).clip(max=_VALUE_BINS - 1)
    return into


def moves(old: Baseline, new: Baseline) -> Floats | None:
    """(features, old bins, new bins): how the rows of the new reference move between the two.

    A bin without any stays. None if a feature could be binned for only one of the baselines.
    """
    before, after = (own.prepared(binned_features) for own in (old, new))
    if [feature.position for feature in before] != [feature.position for feature in after]:
        return None
    tables, rows = np.zeros((len(after), BINS, BINS)), new.reference.features
    for table, earlier, later in zip(tables, before, after, strict=True):
        np.add.at(table, (earlier.assign(rows), later.assign(rows)), 1)
        table += np.diag(~table.any(axis=1))
    return np.asarray(tables / tables.sum(axis=2, keepdims=True))
