"""The segments in which outcomes are watched: all rows, and rules on one or two features."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.checks.outcomes.cells import (
    MOST_CELLS,
    CategoryCells,
    Codes,
    FeatureCells,
    NumericCells,
)
from firetower.checks.outcomes.kernels import LANES, add_by_segment
from firetower.checks.outcomes.sample import LabelledReference, labelled_reference
from firetower.checks.outcomes.splits import Side
from firetower.checks.summaries import Floats

ALL_ROWS = "all rows"
_FEWEST_ROWS = 25
_SMALLEST_SHARE = 0.005
_MOST_PAIRS = 160
_PAIR_SHARES = (0.02, 0.3)
_PAIRED_FEATURES = 6
_TAILS = (0.05, 0.1, 0.2, 0.35)
_MOST_NAMED_CATEGORIES = 3


@dataclass(frozen=True)
class Condition:
    column: int
    """Which of `LabelledReference.features`."""
    allowed: frozenset[int]
    text: str
    terms: dict[str, Any]
    """The same as JSON: `feature`, and `above`, `at_most`, `in`, `not_in` or `missing`."""
    likeness: str

    def holds(self, cells: Codes) -> NDArray[np.bool_]:
        return np.asarray(_cell_mask(self.allowed).take(cells[self.column]))


Rule = tuple[Condition, ...]


def rule_text(rule: Rule) -> str:
    return " and ".join(condition.text for condition in rule) or ALL_ROWS


def rule_likeness(rule: Rule) -> int:
    """Equal for rules of two versions that pick about the same rows."""
    return xxhash.xxh3_64_intdigest(repr(sorted(c.likeness for c in rule)).encode())


def rule_holds(rule: Rule, cells: Codes) -> NDArray[np.bool_]:
    inside = np.ones(cells.shape[1], np.bool_)
    for condition in rule:
        inside &= condition.holds(cells)
    return inside


class Segments:
    """The first rule is always the empty one, which holds all rows."""

    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.rules: list[Rule] = [(), *rules]
        columns = max((c.column + 1 for rule in rules for c in rule), default=0)
        # The extra column marks the bits that are in use.
        allowed = np.zeros((columns + 1, MOST_CELLS, -(-len(self.rules) // 64) * 64), np.bool_)
        allowed[:, :, : len(self.rules)] = True
        for index, rule in enumerate(self.rules):
            for condition in rule:
                allowed[condition.column, :, index] &= _cell_mask(condition.allowed)
        self.masks = np.packbits(allowed, axis=2, bitorder="little").view(np.uint64)

    def __len__(self) -> int:
        return len(self.rules)

    def sums(self, cells: Codes, *columns: Floats) -> Floats:
        """(segments, columns): the sum of each column, or block of columns, over each segment."""
        values = np.column_stack(columns)
        width = values.shape[1]
        padded = np.zeros((len(values), -(-width // LANES) * LANES))
        padded[:, :width] = values
        sums = np.zeros((len(self), padded.shape[1]))
        add_by_segment(sums, np.ascontiguousarray(cells), self.masks, padded, 0, len(padded))
        return sums[:, :width]


def watched_segments(baseline: Baseline) -> Segments:
    reference = baseline.prepared(labelled_reference)
    cutters = [_Cutter(reference, column) for column in range(len(reference.features))]
    singles = _distinct((c,) for cutter in cutters for c in cutter.singles())
    halves = [list(cutter.halves()) for cutter in cutters[:_PAIRED_FEATURES]]
    # Ordered so that pairs of the most important features come first.
    couples = sorted(combinations(range(len(halves)), 2), key=sum)
    plain = [pair for a, b in couples for pair in product(halves[a], halves[b])]
    by_name = {cutter.feature.name: cutter for cutter in cutters}
    grown: list[Rule] = []
    for sides in reference.splits.pairs if reference.splits else ():
        found = [by_name[s.feature].of_side(s) if s.feature in by_name else None for s in sides]
        if found[0] and found[1]:
            grown.append(tuple(sorted((found[0], found[1]), key=lambda c: c.column)))
    own = _sized(reference, _distinct(grown), *_PAIR_SHARES)[: _MOST_PAIRS // 2]
    pairs = _distinct([*own, *_sized(reference, plain, *_PAIR_SHARES)])[:_MOST_PAIRS]
    return Segments([*_sized(reference, singles, _SMALLEST_SHARE, 0.75), *pairs])


def _cell_mask(allowed: frozenset[int]) -> NDArray[np.bool_]:
    mask = np.zeros(MOST_CELLS, np.bool_)
    mask[list(allowed)] = True
    return mask


def _distinct(rules: Iterable[Rule]) -> list[Rule]:
    kept: dict[int, Rule] = {}
    for rule in rules:
        kept.setdefault(rule_likeness(rule), rule)
    return list(kept.values())


def _sized(
    reference: LabelledReference, rules: Sequence[Rule], low: float, high: float
) -> list[Rule]:
    stride = 1 + len(reference.weights) // 20_000
    weights = reference.weights[::stride]
    sums = Segments(rules).sums(reference.cells[:, ::stride], np.ones_like(weights), weights)
    rows, shares = sums[1:, 0] * stride, sums[1:, 1] / sums[0, 1]
    fits = (rows >= _FEWEST_ROWS) & (shares >= low) & (shares <= high)
    return [rule for rule, fit in zip(rules, fits, strict=True) if fit]


class _Cutter:
    """Makes the conditions on one feature."""

    def __init__(self, reference: LabelledReference, column: int) -> None:
        self.column = column
        self.feature: FeatureCells = reference.features[column]
        weights = np.bincount(reference.cells[column], reference.weights, self.feature.size)
        self.below = weights[1:].cumsum() / weights.sum()
        """The share of rows at or under each edge."""

    def singles(self) -> Iterator[Condition]:
        name = self.feature.name
        terms = {"feature": name, "missing": True}
        yield Condition(self.column, frozenset([0]), f"{name} is missing", terms, f"{name}\n")
        if isinstance(self.feature, CategoryCells):
            yield from (self._among(self.feature, (c,), True) for c in self.feature.categories)
            return
        for share in (*_TAILS, 0.5):
            yield from self._range(self.feature, 0, share)
            yield from self._range(self.feature, 1 - share, 1)
        for decile in range(1, 9):
            yield from self._range(self.feature, decile / 10, (decile + 1) / 10)

    def halves(self) -> Iterator[Condition]:
        """A few broad conditions, to be paired with another feature's."""
        if isinstance(self.feature, CategoryCells):
            yield from (self._among(self.feature, (c,), True) for c in self.feature.categories[:4])
        else:
            yield from self._range(self.feature, 0, 0.3)
            yield from self._range(self.feature, 0.7, 1)

    def of_side(self, side: Side) -> Condition | None:
        feature = self.feature
        if isinstance(feature, CategoryCells):
            named = 0 < len(side.categories) <= _MOST_NAMED_CATEGORIES
            known = named and set(side.categories) <= set(feature.categories)
            if known and not side.inside and len(side.categories) + 1 == len(feature.categories):
                return self._among(feature, (*{*feature.categories} - {*side.categories},), True)
            return self._among(feature, side.categories, side.inside) if known else None
        if side.threshold is None or len(feature.edges) < 3:
            return None
        edge = 1 + int(np.abs(feature.edges[1:-1] - side.threshold).argmin())
        return self._between(feature, *((edge, None) if side.inside else (None, edge)))

    def _range(self, feature: NumericCells, low: float, high: float) -> Iterator[Condition]:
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

    def _between(self, feature: NumericCells, lower: int | None, upper: int | None) -> Condition:
        terms: dict[str, Any] = {"feature": feature.name}
        if lower is not None:
            terms["above"] = float(feature.edges[lower])
        if upper is not None:
            terms["at_most"] = float(feature.edges[upper])
        if upper is None:
            text = f"{feature.name} > {terms['above']:.15g}"
        else:
            text = f"{feature.name} <= {terms['at_most']:.15g}"
            text = text if lower is None else f"{terms['above']:.15g} < {text}"
        first = 1 if lower is None else lower + 2
        allowed = frozenset(range(first, feature.size if upper is None else upper + 2))
        span = [None if edge is None else round(20 * self.below[edge]) for edge in (lower, upper)]
        return Condition(self.column, allowed, text, terms, f"{feature.name}\n{span}")

    def _among(self, feature: CategoryCells, named: tuple[str, ...], inside: bool) -> Condition:
        allowed = frozenset(feature.categories.index(category) + 2 for category in named)
        if not inside:
            allowed = frozenset(range(1, feature.size)) - allowed
        if len(named) == 1:
            text = f"{feature.name} {'=' if inside else '!='} {named[0]}"
        else:
            text = f"{feature.name} {'in' if inside else 'not in'} {{{', '.join(named)}}}"
        terms = {"feature": feature.name, "in" if inside else "not_in": list(named)}
        return Condition(self.column, allowed, text, terms, text)
