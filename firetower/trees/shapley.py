"""Shapley values of a forest's margin, where leaving a feature out follows the trees' cover."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_legendre

from firetower.contract.errors import TooLargeError
from firetower.trees.calibration import Floats
from firetower.trees.forest import Forest
from firetower.trees.kernels.shapley import LAYERS, shapley
from firetower.trees.kernels.walk import keys_of

# Enough lanes to hide the work per node, and few enough that the deepest levels stay in cache.
_LANES = 192
_VECTOR = 8
_MOST_LEVELS_BY_POINTS = 4_000_000


class Shapley:
    def __init__(self, forest: Forest, tables: tuple[NDArray[Any], ...]) -> None:
        """`tables` are the engine's node records, cut starts, cut keys and missing sides."""
        self._forest, self._tables = forest, tables
        self._share = np.ones(len(forest.left))
        totals = np.zeros((forest.trees, forest.value.shape[1]))
        nodes, trees = forest.tree_starts[:-1], np.arange(forest.trees)
        reach, self._levels = np.ones(forest.trees), 0
        while len(nodes):
            left = forest.left[nodes]
            ends = left < 0
            for total, values in zip(totals.T, forest.value[nodes[ends]].T, strict=True):
                total += np.bincount(trees[ends], reach[ends] * values, forest.trees)
            children = left[~ends, None] + np.arange(2)
            cover = np.maximum(forest.cover[children], np.finfo(float).tiny)
            shares = cover / (cover[:, :1] + cover[:, 1:])
            nodes, trees = children.ravel(), np.repeat(trees[~ends], 2)
            self._share[nodes], reach = shares.ravel(), (reach[~ends, None] * shares).ravel()
            self._levels += 1

        summed = np.zeros(forest.outputs)
        np.add.at(summed, forest.tree_output[:, None] + np.arange(totals.shape[1]), totals)
        self.base: Floats = forest.intercept + summed / (forest.trees if forest.averaged else 1)
        """The margin when no feature is known."""
        # With d features on a path the integrand has degree d - 1, and n points serve up to 2n - 1.
        distinct = min(self._levels - 1, int(np.count_nonzero(np.bincount(forest.split_feature))))
        count = max((distinct + 1) // 2, 1)
        if count * self._levels > _MOST_LEVELS_BY_POINTS:
            raise TooLargeError(
                f"Trees of {self._levels:,} levels on {distinct:,} features are too large for "
                "method=shap. Use method=paths."
            )
        points, weights = roots_legendre(count)
        self._points, self._weights = (points + 1) / 2, weights / 2

    def values(self, table: Floats, output: int) -> Floats:
        """From (features, rows) to (rows, features), summed over the trees."""
        forest, (nodes, *cuts) = self._forest, self._tables
        trees, column = forest.trees_of(output)
        value = np.array(forest.value[:, column])
        model = (nodes, forest.tree_starts[trees], *cuts, self._share, value)
        count = len(self._points)
        found = np.empty(table.shape[::-1])
        step = max(_LANES // count, 1)
        for start in range(0, len(found), step):
            keys = keys_of(np.ascontiguousarray(table[:, start : start + step]))
            rows = keys.shape[1]
            lanes = np.arange(-(-rows * count // _VECTOR) * _VECTOR)
            keys = keys.take(lanes // count, axis=1, mode="clip")
            rule = (self._points[lanes % count], self._weights[lanes % count])
            frames = np.zeros((self._levels + 1, 2), np.uint64)
            state, parts = np.empty((len(frames), LAYERS, len(lanes))), np.zeros(keys.shape)
            shapley(*model, keys, *rule, np.ones(keys.shape), frames, state, parts)
            found[start : start + step] = parts[:, : rows * count].reshape(-1, rows, count).sum(2).T
        return found
