"""Scores in fine bins by label, and how well they rank: ROC AUC and average precision."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firetower.checks.baseline import Baseline
from firetower.checks.columns import (
    Facts,
    float_bins,
    has_probabilities,
    label_meaning,
    origin,
    output_meaning,
)
from firetower.checks.declarations import Tally, Totals
from firetower.checks.intervals import Mass, wilson
from firetower.checks.summaries import Cells, Floats, Integers, Summary, factorise
from firetower.contract.results import Estimate
from firetower.contract.schema import Schema
from firetower.tables.rows import Rows

_LOG_ODDS_BITS = 9
_RANK_BITS = 8
_ONE = 1023 << _LOG_ODDS_BITS  # the bin of 1.0, whose exponent is stored as 1023
_LARGEST_LOG_ODDS = 750.0


def binary_views(schema: Schema, facts: Facts) -> Iterator[tuple[str, Floats, Integers]]:
    """(part, scores, 0/1 outcomes). `top` is the binary model, or a multiclass one's likeliest
    class; then come each of the latter's classes against the rest, by index.
    """
    scores, labels = facts.numbers("output"), facts.classes("label")
    if schema.task == "binary":
        yield "top", scores, labels
        return
    yield "top", scores.max(axis=1), (scores.argmax(axis=1) == labels).astype(np.int64)
    for index, column in enumerate(np.ascontiguousarray(scores.T)):
        yield str(index), column, (labels == index).astype(np.int64)


def score_bins(baseline: Baseline, scores: Floats) -> Integers:
    """Ordered bins that owe nothing to the reference's quantiles, and so survive any shift."""
    if not has_probabilities(baseline.schema):
        return float_bins(scores - origin(baseline), _RANK_BITS)
    with np.errstate(divide="ignore"):
        log_odds = np.log(scores / (1 - scores))
    steps = float_bins(np.minimum(np.abs(log_odds), _LARGEST_LOG_ODDS) + 1, _LOG_ODDS_BITS) - _ONE
    return np.where(log_odds < 0, -1 - steps, steps)


def bin_log_odds(bins: Integers) -> Floats:
    """The middle of each bin of probabilities."""
    steps = np.where(bins < 0, -1 - bins, bins) + _ONE
    size: Floats = ((2 * steps + 1) << (51 - _LOG_ODDS_BITS)).view(np.float64) - 1
    size[bins < 0] *= -1
    return size


def bin_ranks(baseline: Baseline, bins: Integers) -> Floats:
    """The middle of each bin of rank scores."""
    size: Floats = ((2 * np.abs(bins) + 1) << (51 - _RANK_BITS)).view(np.float64)
    size[bins < 0] *= -1
    return size + origin(baseline)


def _summarise(baseline: Baseline, rows: Rows) -> Summary:
    facts = Facts(rows, "output")
    if not len(facts):
        return {}
    summary = {}
    for part, scores, outcomes in binary_views(baseline.schema, facts):
        keys, positions = factorise(2 * score_bins(baseline, scores) + outcomes)
        summary[part] = Cells(keys, facts.mass_by(positions, len(keys)))
    return summary


def _meaning(baseline: Baseline) -> object:
    if not baseline.schema.classes:
        return None
    centre = None if has_probabilities(baseline.schema) else origin(baseline)
    return [output_meaning(baseline), label_meaning(baseline), centre]


SCORES = Tally("scores", _summarise, _meaning, needs_labels=True)


@dataclass(frozen=True)
class Ranking:
    """Masses of the negatives and of the positives, (bins, 3), from the lowest score up."""

    bins: Integers
    negatives: Floats
    positives: Floats

    @classmethod
    def of(cls, cells: Cells) -> "Ranking":
        halves = cells.keys >> 1
        starts = np.diff(halves, prepend=halves[:1] - 1) > 0
        table = np.zeros((2, int(starts.sum()), 3))
        table[cells.keys & 1, starts.cumsum() - 1] = cells.sums
        return cls(halves[starts], table[0], table[1])

    def masses(self) -> tuple[Mass, Mass]:
        negatives, positives = (
            Mass(*(side[:, column].sum().item() for column in range(3)))
            for side in (self.negatives, self.positives)
        )
        return negatives, positives

    def lacking(self) -> Estimate | None:
        if self.negatives[:, 0].any() and self.positives[:, 0].any():
            return None
        absent = "negative" if self.positives[:, 0].any() else "positive"
        return Estimate.undefined(f"needs both outcomes, but no labelled row is {absent}")

    @cached_property
    def placements(self) -> tuple[float, Floats, Floats]:
        """ROC AUC, and by bin its influence function for a negative and for a positive row."""
        negatives, positives = self.negatives[:, 1], self.positives[:, 1]
        negative_weight, positive_weight = negatives.sum(), positives.sum()
        beaten = (negatives.cumsum() - negatives / 2) / negative_weight
        beaten_by = 1 - (positives.cumsum() - positives / 2) / positive_weight
        area = min(max(float((positives * beaten).sum() / positive_weight), 0.0), 1.0)
        return area, (beaten_by - area) / negative_weight, (beaten - area) / positive_weight

    def roc_auc(self) -> Estimate:
        """DeLong's variance, in a Wilson interval."""
        if lacking := self.lacking():
            return lacking
        area, of_negatives, of_positives = self.placements
        fewest = min(mass.effective for mass in self.masses())
        # The rarer class may hold a badly ranked row that the sample missed.
        variance = self._variance(of_negatives, of_positives) + (0.5 / fewest) ** 2
        return wilson(area, max(area * (1 - area) / variance, fewest))

    def average_precision(self) -> Estimate:
        """The delta method, in a Wilson interval of no more trials than there are positives."""
        if not self.positives[:, 0].any():
            return self.lacking() or Estimate.undefined("")
        negatives, positives = self.negatives[::-1, 1], self.positives[::-1, 1]
        total = positives.sum()
        hits, flagged = positives.cumsum(), (positives + negatives).cumsum()
        precision = hits / flagged
        value = min(float((positives * precision).sum() / total), 1.0)
        pull = (positives / flagged)[::-1]
        rising = precision[::-1]
        variance = self._variance(
            (pull * rising).cumsum() / total,
            (rising - value + (pull * (1 - rising)).cumsum()) / total,
        )
        negative, positive = self.masses()
        if negative.weight > 0:  # the sample may have missed a heavy negative near the top
            variance += float(min(negative.squares / negative.weight / total, 0.25)) ** 2
        size = positive.effective
        if variance > 0 and 0 < value < 1:
            size = min(size, value * (1 - value) / variance)
        return wilson(value, size)

    def _variance(self, of_negatives: Floats, of_positives: Floats) -> float:
        squares = self.negatives[:, 2] * of_negatives**2 + self.positives[:, 2] * of_positives**2
        return float(squares.sum())


def ranking_of(totals: Totals, part: str) -> Ranking:
    return Ranking.of(totals.cells(SCORES, part, 3))
