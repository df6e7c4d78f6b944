"""Conditions on one feature, and the rules that join them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from firetower.checks.concept_drift.expectation.labelled_reference import LabelledReference
from firetower.checks.concept_drift.segments.forest_splits import Side
from firetower.stats import empirical
from firetower.stats.binning import Codes
from firetower.stats.binning.bins import Bins, CategoryBins, NumericBins
from firetower.stats.binning.rule_bins import MOST_RULE_BINS, shortest_edge
from firetower.stats.summaries import Floats
from firetower.tables.values.spelling import number_literal, time_literal

ALL_ROWS = "all rows"
_MOST_NAMED_CATEGORIES = 3


@dataclass(frozen=True)
class Condition:
    column: int
    """Which of `LabelledReference.features`."""
    allowed: frozenset[int]
    text: str
    terms: dict[str, Any]
    """The same as JSON: `feature`, and `above`, `at_most`, `in`, `not_in` or `missing`."""
    fingerprint: str

    def holds(self, codes: Codes) -> NDArray[np.bool_]:
        return np.asarray(bin_mask(self.allowed).take(codes[self.column]))


Rule = tuple[Condition, ...]


def rule_text(rule: Rule) -> str:
    return " and ".join(condition.text for condition in rule) or ALL_ROWS


def rule_fingerprint(rule: Rule) -> int:
    """Equal for rules of two versions that pick about the same rows."""
    return xxhash.xxh3_64_intdigest(repr(sorted(c.fingerprint for c in rule)).encode())


def rule_holds(rule: Rule, codes: Codes) -> NDArray[np.bool_]:
    inside = np.ones(codes.shape[1], np.bool_)
    for condition in rule:
        inside &= condition.holds(codes)
    return inside


def sharpened(reference: LabelledReference, rule: Rule, codes: Codes, gains: Floats) -> Rule:
    """The rule with its thresholds moved, wherever that clearly adds to its rows' `gains`."""
    conditions = list(rule)
    for index, condition in enumerate(rule):
        others = rule_holds((*conditions[:index], *conditions[index + 1 :]), codes)
        by_bin = np.bincount(codes[condition.column], gains * others, MOST_RULE_BINS).astype(float)
        conditions[index] = Cutter(reference, condition.column).moved(condition, by_bin)
    return tuple(conditions)


def rule_of(reference: LabelledReference, conditions: list[dict[str, Any]]) -> Rule:
    """From its conditions' `terms`, without those that this reference can no longer express."""
    columns = {feature.name: column for column, feature in enumerate(reference.features)}
    known = (terms for terms in conditions if terms["feature"] in columns)
    found = (Cutter(reference, columns[terms["feature"]]).of_terms(terms) for terms in known)
    return tuple(condition for condition in found if condition)


@lru_cache(maxsize=4096)
def bin_mask(allowed: frozenset[int]) -> NDArray[np.bool_]:
    mask = np.zeros(MOST_RULE_BINS, np.bool_)
    mask[list(allowed)] = True
    return mask


class Cutter:
    """Makes the conditions on one feature."""

    def __init__(self, reference: LabelledReference, column: int) -> None:
        self.column = column
        self.feature: Bins = reference.features[column]
        weights = np.bincount(reference.codes[column], reference.weights, self.feature.size)
        self.below = weights[1:].cumsum() / weights.sum()
        """The share of rows at or under each edge."""
        counts = np.bincount(reference.codes[column], minlength=self.feature.size)
        self._counted = counts[1:-1].cumsum() / counts.sum()
        self._column = reference.rows.features.get_column(self.feature.name)
        self._temporal = self.feature.name in reference.temporal
        self._twentieths = np.round(20 * self.below).astype(int).tolist()

    def singles(self) -> Iterator[Condition]:
        name = self.feature.name
        terms = {"feature": name, "missing": True}
        yield Condition(self.column, frozenset([0]), f"{name} is missing", terms, f"{name}\n")
        if isinstance(self.feature, CategoryBins):
            yield from (self._among(self.feature, (c,), True) for c in self.feature.categories)
            return
        for share in (*empirical.SEGMENT_TAILS, 0.5):
            yield from self._range(self.feature, 0, share)
            yield from self._range(self.feature, 1 - share, 1)
        # Tenths that overlap by half, so that a change anywhere lies mostly within one.
        for start in range(1, 18):
            yield from self._range(self.feature, start / 20, (start + 2) / 20)

    def halves(self) -> Iterator[Condition]:
        """A few broad conditions, to be paired with another feature's."""
        if isinstance(self.feature, CategoryBins):
            yield from (self._among(self.feature, (c,), True) for c in self.feature.categories[:4])
        else:
            yield from self._range(self.feature, 0, 0.3)
            yield from self._range(self.feature, 0.7, 1)

    def of_side(self, side: Side) -> Condition | None:
        feature = self.feature
        if isinstance(feature, CategoryBins):
            named = 0 < len(side.categories) <= _MOST_NAMED_CATEGORIES
            known = named and set(side.categories) <= set(feature.categories)
            if known and not side.inside and len(side.categories) + 1 == len(feature.categories):
                return self._among(feature, (*{*feature.categories} - {*side.categories},), True)
            return self._among(feature, side.categories, side.inside) if known else None
        if side.threshold is None or len(feature.edges) < 3:
            return None
        # The edge that divides the reference's rows most nearly as the split does.
        under = np.count_nonzero(self._column.to_numpy() <= side.threshold) / len(self._column)
        edge = 1 + int(np.abs(self._counted[1:-1] - under).argmin())
        return self._between(feature, *((edge, None) if side.inside else (None, edge)))

    def of_terms(self, terms: dict[str, Any]) -> Condition | None:
        feature = self.feature
        if "missing" in terms:
            return next(self.singles())
        if isinstance(feature, CategoryBins):
            named = tuple(terms.get("in", terms.get("not_in", ())))
            known = named and set(named) <= set(feature.categories)
            return self._among(feature, named, "in" in terms) if known else None
        lower, upper = (
            int(np.abs(feature.edges - terms[side]).argmin()) if side in terms else None
            for side in ("above", "at_most")
        )
        return None if lower == upper else self._between(feature, lower, upper)

    def moved(self, condition: Condition, gains: Floats) -> Condition:
        """The condition of the same form whose bins gain most."""
        feature, terms = self.feature, condition.terms
        if isinstance(feature, CategoryBins) or "missing" in terms:
            return condition
        edges = range(1, len(feature.edges) - 1)
        lowers, uppers = (edges if key in terms else [None] for key in ("above", "at_most"))
        candidates = [self._between(feature, *pair) for pair in product(lowers, uppers)]
        totals = [gains[list(each.allowed)].sum() for each in (condition, *candidates)]
        best = int(np.argmax(totals[1:]))
        clear = totals[1 + best] > max(totals[0], 0) + empirical.CLEAR_GAIN
        return candidates[best] if clear else condition

    def _range(self, feature: NumericBins, low: float, high: float) -> Iterator[Condition]:
        """The rows between two quantiles, as nearly as ties allow."""
        edges = np.searchsorted(feature.edges, feature.quantile_edges)
        if not len(edges):
            return
        lower, upper = (
            int(edges[np.abs(self.below[edges] - share * self.below[-1]).argmin()])
            for share in (low, high)
        )
        if low == 0 or high == 1 or lower < upper:
            yield self._between(feature, lower if low else None, upper if high < 1 else None)

    def _between(self, feature: NumericBins, lower: int | None, upper: int | None) -> Condition:
        terms: dict[str, Any] = {"feature": feature.name}
        for side, edge in (("above", lower), ("at_most", upper)):
            if edge is not None:
                exact = self._temporal or feature.whole
                terms[side] = float(feature.edges[edge]) if exact else shortest_edge(feature, edge)
        spell = time_literal if self._temporal else number_literal
        # A search reads `=` on a date as the whole day.
        countable = feature.whole and not self._temporal
        if upper is None:
            text = f"{feature.name} > {spell(terms['above'])}"
        elif countable and lower is not None and terms["at_most"] // 1 == terms["above"] // 1 + 1:
            text = f"{feature.name} = {spell(terms['at_most'] // 1)}"
        else:
            text = f"{feature.name} <= {spell(terms['at_most'])}"
            text = text if lower is None else f"{spell(terms['above'])} < {text}"
        first = 1 if lower is None else lower + 2
        allowed = frozenset(range(first, feature.size if upper is None else upper + 2))
        span = [None if edge is None else self._twentieths[edge] for edge in (lower, upper)]
        return Condition(self.column, allowed, text, terms, f"{feature.name}\n{span}")

    def _among(self, feature: CategoryBins, named: tuple[str, ...], inside: bool) -> Condition:
        allowed = frozenset(feature.categories.index(category) + 2 for category in named)
        if not inside:
            allowed = frozenset(range(1, feature.size)) - allowed
        if len(named) == 1:
            text = f"{feature.name} {'=' if inside else '!='} {named[0]}"
        else:
            text = f"{feature.name} {'in' if inside else 'not in'} {{{', '.join(named)}}}"
        terms = {"feature": feature.name, "in" if inside else "not_in": list(named)}
        return Condition(self.column, allowed, text, terms, text)
