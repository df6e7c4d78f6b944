"""What a forest's own splits say about where outcomes differ."""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.stats.summaries import Floats
from firetower.trees.forest import Forest

_STRONGEST_NODES = 600


class Side(NamedTuple):
    """One side of a split: of a threshold, or of a set of categories."""

    feature: str
    inside: bool
    """Above the threshold, or among the categories."""
    threshold: float | None = None
    categories: tuple[str, ...] = ()


@dataclass(frozen=True)
class ForestSplits:
    importance: dict[str, float]
    """The variance of the output that each feature's splits explain."""
    pairs: list[tuple[Side, Side]]
    """A branch and one of its sub-branches on another feature, the strongest splits first."""

    def thresholds(self, most: int) -> dict[str, list[float]]:
        found: dict[str, dict[float, None]] = {}
        for pair in self.pairs:
            for side in pair:
                if side.threshold is not None:
                    found.setdefault(side.feature, {})[side.threshold] = None
        return {name: list(values)[:most] for name, values in found.items()}


def baseline_splits(baseline: Baseline) -> ForestSplits | None:
    return forest_splits(baseline.forest) if baseline.forest else None


def forest_splits(forest: Forest) -> ForestSplits:
    inner = np.flatnonzero(forest.left >= 0)
    left = forest.left[inner]
    gains = _gains(forest, left)
    by_feature = np.bincount(forest.split_feature[forest.split[inner]], gains, len(forest.features))
    if forest.linear:
        return ForestSplits(_term_variances(forest, np.asarray(by_feature, float)), [])
    parent = np.full(len(forest.left), -1)
    parent[left] = parent[left + 1] = inner
    pairs = []
    side = cache(partial(_side, forest))  # nodes share their splits
    for node in inner[np.argsort(-gains, kind="stable")[:_STRONGEST_NODES]].tolist():
        if (above := parent[node]) < 0:
            continue
        branch = side(int(forest.split[above]), right=bool(node != forest.left[above]))
        twig = side(int(forest.split[node]), right=False)
        if branch and twig and branch.feature != twig.feature:
            pairs += [(branch, twig), (branch, twig._replace(inside=not twig.inside))]
    return ForestSplits(dict(zip(forest.feature_names, by_feature.tolist(), strict=True)), pairs)


def _term_variances(forest: Forest, gains: Floats) -> dict[str, float]:
    """A linear model has no interactions, and most of its variance is in its lines."""
    variances = gains / max(forest.cover[0], 1)
    for index, line in enumerate(feature.line for feature in forest.features):
        if line:
            variances[index] += np.square(line.spread * np.mean(line.slopes, axis=0)).sum()
    return dict(zip(forest.feature_names, variances.tolist(), strict=True))


def _gains(forest: Forest, left: NDArray[np.int32]) -> Floats:
    apart = np.square(forest.value[left] - forest.value[left + 1]).sum(axis=1)
    cover, other = forest.cover[left], forest.cover[left + 1]
    gains: Floats = apart * cover * other / np.maximum(cover + other, np.finfo(float).tiny)
    return gains


def _side(forest: Forest, split: int, *, right: bool) -> Side | None:
    feature = forest.features[forest.split_feature[split]]
    cuts = forest.cuts[forest.cut_starts[split] : forest.cut_starts[split + 1]]
    if feature.categories is None:
        return Side(feature.name, right, float(cuts[0])) if len(cuts) == 1 else None
    goes_right = np.searchsorted(cuts, np.arange(len(feature.categories))) % 2 == 1
    fewer_right = bool(2 * goes_right.sum() <= len(goes_right))
    named = tuple(feature.categories[i] for i in np.flatnonzero(goes_right == fewer_right))
    return Side(feature.name, right == fewer_right, categories=named)
