"""Shapley values of a model whose trees split the user's own numbers, straight from its nodes.

Folding and printable cuts cost many times as much as explaining a row. Such a model needs neither:
its rows are cast as it would cast them, and meet its own thresholds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.trees.calibration import Floats
from firetower.trees.encoding import as_numbers
from firetower.trees.estimators import Estimator
from firetower.trees.importers.source import SourceModel
from firetower.trees.kernels.walk import NODE, lay_out
from firetower.trees.shapley import Shapley, Weighted


class BareTrees:
    def __init__(self, model: SourceModel, features: int) -> None:
        self._compared_as = model.compared_as
        sizes = [len(tree.left) for tree in model.trees]
        starts = np.cumsum([0, *sizes]).astype(np.int32)
        nodes, left, value, cover = _room(int(starts[-1]), model.trees[0].value.shape[1])
        place = np.empty(max(sizes) + 1, np.uint64)
        for tree, root in zip(model.trees, starts.tolist(), strict=False):
            splits = (tree.column, tree.threshold, tree.missing_left)
            own = (tree.left, tree.right, *splits, tree.value, tree.cover)
            lay_out(*own, root, place, nodes, left, value, cover)
        outputs = np.array([tree.output for tree in model.trees], np.int32)
        cut_starts, missing_right = np.zeros(1, np.int32), np.empty(0, np.uint8)
        # As in a `Forest`, so that kernels are compiled once for both.
        for array in (starts, left, value, cut_starts, missing_right):
            array.flags.writeable = False
        tables: tuple[Any, ...] = (nodes, cut_starts, np.empty(0, np.uint64), missing_right)
        trees = Weighted(starts, outputs, left, value, cover, model.intercept, model.averaged)
        self._shapley = Shapley(trees, tables, features)

    def shapley_values(self, columns: Sequence[pl.Series]) -> tuple[Floats, Floats]:
        """As `ForestEngine.contributions` gives them."""
        with np.errstate(over="ignore"):
            table = np.array([as_numbers(column) for column in columns], self._compared_as)
        base, seen = self._shapley.base.copy(), table.astype(np.float64, copy=False)
        return base, np.stack([self._shapley.values(seen, k) for k in range(len(base))], axis=2)


def _room(count: int, width: int) -> tuple[NDArray[Any], ...]:
    """One allocation. Several smaller ones cost more in page faults than it takes to fill them."""
    ends = count * np.cumsum([NODE.itemsize, 8 * width, 8, 4])
    nodes, value, cover, left = np.split(np.empty(ends[-1], np.uint8), ends[:-1])
    return (
        nodes.view(NODE),
        left.view(np.int32),
        value.view(float).reshape(-1, width),
        cover.view(float),
    )


def bare_trees(model: Estimator) -> BareTrees | None:
    steps, source = model.steps, model.steps.source
    if not isinstance(source, SourceModel) or model.calibrated is not None:
        return None
    if not steps.changes_nothing or steps.entrance.flushed or any(t.sets for t in source.trees):
        return None
    return BareTrees(source, steps.count)
