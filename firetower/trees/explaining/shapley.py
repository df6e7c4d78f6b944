"""Shapley values of a forest's margin, where leaving a feature out follows the trees' cover."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_legendre

from firetower.contract.errors import TooLargeError
from firetower.trees.calibration import Floats
from firetower.trees.forest import trees_of
from firetower.trees.kernels.compiling import frozen
from firetower.trees.kernels.shapley import LAYERS, shapley, weigh
from firetower.trees.kernels.vectors import WIDTH
from firetower.trees.kernels.walk import keys_of

# Enough lanes to hide the work per node, and few enough that the deepest levels stay in cache.
_LANES = 192
_MOST_LEVELS_BY_POINTS = 4_000_000


class WeightedTrees(NamedTuple):
    """The fields of a `Forest` that say what its nodes weigh and are worth."""

    tree_starts: NDArray[np.int32]
    tree_output: NDArray[np.int32]
    left: NDArray[np.int32]
    value: Floats
    cover: Floats
    """`Shapley` overwrites it."""
    intercept: Floats
    averaged: bool


class Lineage(NamedTuple):
    owners: NDArray[np.uint32]
    """The feature that each column was made from."""
    features: int


class Shapley:
    def __init__(
        self, trees: WeightedTrees, tables: tuple[NDArray[Any], ...], features: int
    ) -> None:
        """`tables` are the node records, cut starts, cut keys and missing sides.

        No path splits on more than `features` features.
        """
        self._trees, self._tables = trees, tables
        self._share, width = trees.cover, trees.value.shape[1]
        means, room = np.empty((len(trees.tree_output), width)), np.diff(trees.tree_starts).max()
        scratch = (np.empty(room, np.uint32), np.empty(room, np.int32), np.empty(room))
        nodes = (trees.left, trees.tree_starts, trees.value, self._share)
        self._levels = weigh(*nodes, means, *scratch)
        summed = np.zeros(len(trees.intercept))
        np.add.at(summed, trees.tree_output[:, None] + np.arange(width), means)
        self._divisor = len(trees.tree_output) if trees.averaged else 1
        self.base: Floats = trees.intercept + summed / self._divisor
        """The margin when no feature is known."""
        # With d features on a path the integrand has degree d - 1, and n points serve up to 2n - 1.
        distinct = min(self._levels - 1, features)
        count = max((distinct + 1) // 2, 1)
        if count * self._levels > _MOST_LEVELS_BY_POINTS:
            raise TooLargeError(
                f"Trees of {self._levels:,} levels on {distinct:,} features are too large for "
                "method=shap. Use method=paths."
            )
        points, weights = roots_legendre(count)
        self._points, self._weights = (points + 1) / 2, weights / 2

    def values(self, table: Floats, output: int, made_from: Lineage | None = None) -> Floats:
        """From (columns, rows) to (rows, features). By default the columns are the features."""
        owners, features = made_from or (np.arange(len(table), dtype=np.uint32), len(table))
        own, (nodes, *cuts) = self._trees, self._tables
        trees, column = trees_of(own.tree_output, own.value, output)
        value = frozen(own.value[:, column])
        model = (nodes, own.tree_starts[trees], *cuts, self._share, value, owners)
        count = len(self._points)
        found = np.empty((table.shape[1], features))
        step = max(_LANES // count, 1)
        for start in range(0, len(found), step):
            keys = keys_of(np.ascontiguousarray(table[:, start : start + step]))
            rows = keys.shape[1]
            lanes = np.arange(-(-rows * count // WIDTH) * WIDTH)
            keys = keys.take(lanes // count, axis=1, mode="clip")
            rule = (self._points[lanes % count], self._weights[lanes % count])
            frames = np.zeros((self._levels + 1, 2), np.uint64)
            state = np.empty((len(frames), LAYERS, len(lanes)))
            parts = np.zeros((features, len(lanes)))
            shapley(*model, keys, *rule, np.ones(parts.shape), frames, state, parts)
            found[start : start + step] = parts[:, : rows * count].reshape(-1, rows, count).sum(2).T
        return found / self._divisor
