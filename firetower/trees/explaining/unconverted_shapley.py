"""Shapley values straight from a model's own nodes, without converting it.

Folding and printable cuts cost many times as much as explaining a row. Here rows go through the
preprocessing, if there is any, are cast as the model would cast them, and meet its own thresholds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.trees.calibration import Floats
from firetower.trees.estimators.introspection import Estimator
from firetower.trees.explaining.shapley import Lineage, Shapley, WeightedTrees
from firetower.trees.importers.source import SourceModel
from firetower.trees.kernels.walk import NODE, lay_out
from firetower.trees.preprocessing.steps import Preprocessing

_FEW_ROWS = 16


class UnconvertedTrees:
    def __init__(self, model: SourceModel, steps: Preprocessing) -> None:
        self._steps = steps
        sources = np.array([column.source for column in steps.columns], np.uint32)
        self._lineage = Lineage(sources, steps.count)
        self._compared_as = model.compared_as
        sizes = [len(tree.left) for tree in model.trees]
        starts = np.cumsum([0, *sizes]).astype(np.int32)
        nodes, left, value, cover = _allocate(int(starts[-1]), model.trees[0].value.shape[1])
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
        trees = WeightedTrees(starts, outputs, left, value, cover, model.intercept, model.averaged)
        self._shapley = Shapley(trees, tables, steps.count)

    def supports(self, columns: Sequence[pl.Series]) -> bool:
        """Beyond a few rows, converting is the quicker way through the preprocessing.

        It is also the only one that knows what steps do with infinities and single precision.
        """
        if self._steps.changes_nothing:
            return True
        floats = [column for column in columns if column.dtype.is_float()]
        return 0 < len(columns[0]) <= _FEW_ROWS and all(
            column.dtype == pl.Float64 and not np.isinf(column.to_numpy()).any()
            for column in floats
        )

    def shapley_values(self, columns: Sequence[pl.Series]) -> tuple[Floats, Floats]:
        """As `ForestEngine.contributions` gives them."""
        steps = self._steps
        table = np.array([s.coded(c) for s, c in zip(steps.inputs, columns, strict=True)])
        if not steps.changes_nothing:
            table = steps.table_at(table, range(len(steps.columns))).T
        with np.errstate(over="ignore"):
            seen = table.astype(self._compared_as).astype(np.float64, copy=False)
        base = self._shapley.base.copy()
        found = [self._shapley.values(seen, k, self._lineage) for k in range(len(base))]
        return base, np.stack(found, axis=2)


def _allocate(count: int, width: int) -> tuple[NDArray[Any], ...]:
    """One allocation. Several smaller ones cost more in page faults than it takes to fill them."""
    ends = count * np.cumsum([NODE.itemsize, 8 * width, 8, 4])
    nodes, value, cover, left = np.split(np.empty(ends[-1], np.uint8), ends[:-1])
    return (
        nodes.view(NODE),
        left.view(np.int32),
        value.view(float).reshape(-1, width),
        cover.view(float),
    )


def unconverted_trees(model: Estimator) -> UnconvertedTrees | None:
    steps, source = model.steps, model.steps.source
    if not isinstance(source, SourceModel) or model.ensemble is not None:
        return None
    handling = steps.handling
    if (
        handling.levels
        or handling.missing_ranges
        or handling.zero_threshold
        or any(t.sets for t in source.trees)
    ):
        return None
    # Only converting finds out whether a user's function keeps columns apart.
    return (
        None
        if any(column.function for column in steps.columns)
        else UnconvertedTrees(source, steps)
    )
