"""Restating sums for a baseline that has lost some rows, where they cannot be computed again.

Bins and segments come from the reference, so an erasure moves them a little. Keeping the old ones
would keep erased values, which may be their edges.
"""

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.expectation.labelled_reference import labelled_reference
from firetower.checks.concept_drift.segments.rules import rule_holds
from firetower.checks.concept_drift.segments.selection import Segments
from firetower.stats import empirical
from firetower.stats.binning import FIRST_VALUE, UNSEEN
from firetower.stats.binning.bins import assign_columns
from firetower.stats.binning.histograms import WIDTH, CategoryHistogram, Histogram, NumericHistogram
from firetower.stats.binning.rule_bins import MOST_RULE_BINS
from firetower.stats.summaries import Floats, Integers, SparseSums, Summary
from firetower.tables.values.microseconds import DAY

_COMPARED_ROWS = 5_000
_NEVER_SEEN = "\0"


def carry_histogram(
    sums: SparseSums, old: Histogram, new: Histogram, reference: pl.Series
) -> SparseSums:
    """`reference` is the column that `new` was laid out from."""
    if old.fingerprint == new.fingerprint:
        return sums
    table, carried = old.from_summary(sums), np.zeros((new.bins.size, WIDTH))
    if isinstance(old, NumericHistogram) and isinstance(new, NumericHistogram):
        values, sources, shares = _spread_numbers(table, old, new.bins.edges)
    else:
        assert isinstance(old, CategoryHistogram)
        values, sources, shares = _spread_categories(old, reference)
    for column in (0, 2, 1):  # the weight comes last, and leaves its offsets
        counted = new.count(values, table[sources, column] * shares)
        carried[:, [column, 3]] = counted[:, [1, 3]]
    carried[:UNSEEN] = table[:UNSEEN]
    return new.to_summary(carried)


def _spread_numbers(
    table: Floats, old: NumericHistogram, edges: Floats
) -> tuple[pl.Series, Integers, Floats]:
    """Values that stand for the counted ones, each with its bin and its share of that bin.

    A bin's rows are taken to lie evenly around their mean, as widely as the bin allows.
    """
    held = np.flatnonzero(table[old.valid, 1] > 0)
    below, above = old.origins[held], old.origins.take(held + 1, mode="clip")
    bins = FIRST_VALUE + held
    means = below + table[bins, 3] / table[bins, 1]
    reach = np.minimum(means - below, above - means).clip(0)
    lows, highs = means - reach, means + reach
    first = edges.searchsorted(lows, "right")
    pieces = np.maximum(edges.searchsorted(highs) - first, 0) + 1
    owner = np.repeat(np.arange(len(bins)), pieces)
    place = first[owner] + np.arange(len(owner)) - (pieces.cumsum() - pieces)[owner]
    bounds = np.r_[-np.inf, edges, np.inf]
    starts, stops = (bounds[at].clip(lows[owner], highs[owner]) for at in (place, place + 1))
    widths = (highs - lows)[owner]
    shares = np.divide(stops - starts, widths, out=np.ones(len(owner)), where=widths > 0)
    return pl.Series((starts + stops) / 2), bins[owner], shares


def _spread_categories(
    old: CategoryHistogram, reference: pl.Series
) -> tuple[pl.Series, Integers, Floats]:
    """A bin that rare categories share is split among them as its rows of the reference are."""
    own, known = list(old.bins.categories), reference.alias("name").drop_nulls()
    rare = known.filter(~known.is_in(own)).value_counts(name="rows")
    fine = old.bins.assign(rare["name"]).astype(np.int64)
    bins, rows = np.r_[fine, UNSEEN + old.pools[fine - UNSEEN]], np.tile(rare["rows"].to_numpy(), 2)
    named = FIRST_VALUE + np.arange(len(own))
    emptied = np.setdiff1d(np.arange(UNSEEN, old.bins.size), np.r_[named, bins])
    names = own + [_NEVER_SEEN] * len(emptied) + 2 * rare["name"].to_list()
    return (
        pl.Series(names, dtype=pl.String),
        np.r_[named, emptied, bins],
        np.r_[
            np.ones(len(own) + len(emptied)), rows / np.bincount(bins, rows, old.bins.size)[bins]
        ],
    )


def segment_overlaps(old: Baseline, before: Segments, new: Baseline, after: Segments) -> Floats:
    """(after, before): the Jaccard index of two segments' rows in the reference."""
    rows = new.prepared(labelled_reference).rows
    features = rows.features.gather_every(1 + len(rows) // _COMPARED_ROWS)

    def members(baseline: Baseline, segments: Segments) -> Floats:
        codes = assign_columns(baseline.prepared(labelled_reference).features, features)
        return np.array([rule_holds(rule, codes) for rule in segments.rules], np.float32)

    now, then = members(new, after), members(old, before)
    both = now @ then.T
    return np.asarray(both / np.maximum(now.sum(axis=1)[:, None] + then.sum(axis=1) - both, 1))


def same_segments(overlaps: Floats) -> Integers:
    """For each segment the one that it continues, or -1."""
    return np.where(
        overlaps.max(axis=1) >= empirical.SAME_SEGMENT_OVERLAP, overlaps.argmax(axis=1), -1
    )


class SpreadCarry:
    """For the parts of `summarise_spread`. The others do not go by the reference's bins."""

    def __init__(self, old: Baseline, new: Baseline) -> None:
        first_day = [own.reference.facts["time"][0] // DAY for own in (old, new)]
        self._later_by = first_day[1] - first_day[0]
        before, after = (own.prepared(labelled_reference) for own in (old, new))
        places = {feature.name: place for place, feature in enumerate(before.features)}
        self._size = len(before.features) * MOST_RULE_BINS
        self._moves: list[tuple[int, Floats]] = []
        for feature, codes in zip(after.features, after.codes, strict=True):
            moves = np.zeros((MOST_RULE_BINS, MOST_RULE_BINS))
            if (place := places.get(feature.name)) is not None:
                earlier = before.features[place]
                np.add.at(moves, (codes, earlier.assign(after.rows.features[feature.name])), 1)
                # Bins without a row of the reference: missing, unseen, and beyond its range.
                empty = np.flatnonzero(moves[:, : earlier.size].sum(axis=0) == 0)
                targets = np.where(empty == earlier.size - 1, feature.size - 1, empty)
                moves[np.minimum(targets, feature.size - 1), empty] = 1
            self._moves.append((place or 0, moves / np.maximum(moves.sum(axis=0), 1)))

    def __call__(self, summary: Summary) -> Summary:
        if "mass" not in summary:
            return summary
        mass, shift = summary["mass"].sums.copy(), self._later_by
        mass[:, 5] += shift * (shift * mass[:, 3] - 2 * mass[:, 4])
        mass[:, 4] -= shift * mass[:, 3]
        table = summary["cells"].dense(self._size).reshape(-1, MOST_RULE_BINS, 2)
        moved = np.array([moves @ table[place] for place, moves in self._moves]).reshape(-1, 2)
        return summary | {
            "mass": SparseSums(summary["mass"].keys, mass),
            "cells": SparseSums.from_dense(moved),
        }
