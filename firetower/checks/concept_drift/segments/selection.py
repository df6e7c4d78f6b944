"""The segments in which outcomes are watched: all rows, and rules on one or two features."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations, islice, product

import numpy as np
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.expectation.labelled_reference import (
    LabelledReference,
    labelled_reference,
)
from firetower.checks.concept_drift.segments.rules import Cutter, Rule, bin_mask, rule_fingerprint
from firetower.stats import empirical
from firetower.stats.binning import Codes
from firetower.stats.binning.rule_bins import MOST_RULE_BINS
from firetower.stats.segments.kernels import LANES, add_by_segment
from firetower.stats.summaries import Floats

_PAIRED_FEATURES = 6


class Segments:
    """The first rule is always the empty one, which holds all rows."""

    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.rules: list[Rule] = [(), *rules]
        columns = max((c.column + 1 for rule in rules for c in rule), default=0)
        # The extra column marks the bits that are in use.
        allowed = np.zeros((columns + 1, MOST_RULE_BINS, -(-len(self.rules) // 64) * 64), np.bool_)
        allowed[:, :, : len(self.rules)] = True
        for index, rule in enumerate(self.rules):
            for condition in rule:
                allowed[condition.column, :, index] &= bin_mask(condition.allowed)
        self.masks = np.packbits(allowed, axis=2, bitorder="little").view(np.uint64)
        self._features = np.array([sum(2 << c.column for c in rule) or 1 for rule in self.rules])

    def __len__(self) -> int:
        return len(self.rules)

    def rivals(self, segment: int) -> NDArray[np.bool_]:
        """The others that share no feature with it."""
        return np.asarray(self._features & self._features[segment] == 0)

    def sums(self, codes: Codes, *columns: Floats) -> Floats:
        """(segments, columns): the sum of each column, or block of columns, over each segment."""
        values = np.column_stack(columns)
        width = values.shape[1]
        padded = np.zeros((len(values), -(-width // LANES) * LANES))
        padded[:, :width] = values
        sums = np.zeros((len(self), padded.shape[1]))
        codes = np.ascontiguousarray(codes)
        add_by_segment(sums.reshape(-1), codes, self.masks, padded, 0, len(padded))
        return sums[:, :width]


def watched_segments(baseline: Baseline) -> Segments:
    reference = baseline.prepared(labelled_reference)
    cutters = [Cutter(reference, column) for column in range(len(reference.features))]
    singles = list(_distinct((c,) for cutter in cutters for c in cutter.singles()))
    halves = [list(cutter.halves()) for cutter in cutters[:_PAIRED_FEATURES]]
    # Ordered so that pairs of the most important features come first.
    couples = sorted(combinations(range(len(halves)), 2), key=sum)
    plain = [pair for a, b in couples for pair in product(halves[a], halves[b])]
    grown = _distinct(_grown(reference, cutters))
    own: list[Rule] = []
    while len(own) < empirical.MOST_PAIRS // 2 and (
        some := list(islice(grown, empirical.MOST_PAIRS // 2))
    ):
        own += _sized(reference, some, *empirical.PAIR_SHARES)
    pairs = _distinct(
        [*own[: empirical.MOST_PAIRS // 2], *_sized(reference, plain, *empirical.PAIR_SHARES)]
    )
    return Segments(
        [
            *_sized(reference, singles, *empirical.SEGMENT_SHARES),
            *islice(pairs, empirical.MOST_PAIRS),
        ]
    )


def _grown(reference: LabelledReference, cutters: list[Cutter]) -> Iterator[Rule]:
    """The trees' own pairs, the strongest first."""
    by_name = {cutter.feature.name: cutter for cutter in cutters}
    condition = cache(lambda side: by_name[side.feature].of_side(side))
    for sides in reference.splits.pairs if reference.splits else ():
        if all(side.feature in by_name for side in sides):
            first, second = map(condition, sides)
            if first and second:
                yield (first, second) if first.column < second.column else (second, first)


def _distinct(rules: Iterable[Rule]) -> Iterator[Rule]:
    seen = set()
    for rule in rules:
        if (fingerprint := rule_fingerprint(rule)) not in seen:
            seen.add(fingerprint)
            yield rule


def _sized(
    reference: LabelledReference, rules: Sequence[Rule], low: float, high: float
) -> list[Rule]:
    stride = 1 + len(reference.weights) // 20_000
    weights = reference.weights[::stride]
    sums = Segments(rules).sums(reference.codes[:, ::stride], np.ones_like(weights), weights)
    rows, shares = sums[1:, 0] * stride, sums[1:, 1] / sums[0, 1]
    fits = (rows >= empirical.FEWEST_SEGMENT_ROWS) & (shares >= low) & (shares <= high)
    return [rule for rule, fit in zip(rules, fits, strict=True) if fit]
