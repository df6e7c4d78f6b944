"""Telling a forest's training data from held-out rows by how they fill its leaves."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from firetower.trees.forest import Forest

# If fresh rows would leave this many leaves short, leaving none short is no accident.
_DECISIVE_SHORTFALLS = 20
_FEWEST_LEAVES = 4


def may_be_training(forest: Forest, rows: int) -> bool:
    """A booster that leaves rows out of each tree tells the size of its data only roughly."""
    if forest.training_rows is None:
        return not forest.linear
    return abs(rows - forest.training_rows) <= (0 if forest.averaged else 2 + 3 * rows**0.5)


def matches_training(forest: Forest, reached: NDArray[np.int64]) -> bool:
    """`reached` counts the rows in each leaf, of a table as long as the training data.

    The training data brings every leaf at least its support, which counts distinct rows. Without
    bootstrap that means exactly its support. With it, support is only about 63% of a leaf's rows,
    so fresh rows pass too if all leaves are large. The counts must then also follow the support as
    closely as a table follows a sample drawn from it.
    """
    nodes = _comparable(forest, reached)
    if forest.training_rows is None:
        return _follows_cover(forest, nodes[nodes < forest.tree_starts[1]], reached)
    counts, support = reached[nodes], forest.support[nodes]
    if len(nodes) == forest.trees or np.any(counts < support):
        return False
    roots = forest.tree_starts[:-1]
    drawn = forest.support[roots].sum() / reached[roots].sum()
    if drawn == 1 or not support.all():
        return bool(drawn == 1)
    expected = support / drawn
    spread = np.sqrt(expected * (1 + 1 / drawn))
    if ndtr((support - 0.5 - expected) / spread).sum() > _DECISIVE_SHORTFALLS:
        return True
    # In units of the sampling variance, fresh rows add 2 × drawn / (1 - drawn). Allow a quarter.
    dispersion = np.mean((support - drawn * counts) ** 2 / (counts * drawn * (1 - drawn)))
    return bool(dispersion < 1 + 0.5 * drawn / (1 - drawn))


def _follows_cover(forest: Forest, nodes: NDArray[np.int32], reached: NDArray[np.int64]) -> bool:
    """Cover is a sum of Hessians, but in a booster's first tree every row has the same one."""
    if len(nodes) < _FEWEST_LEAVES or not forest.cover[0]:
        return False
    expected = forest.cover[nodes] / forest.cover[0] * reached[0]
    return bool(np.allclose(reached[nodes], expected, rtol=1e-5, atol=0))


def _comparable(forest: Forest, reached: NDArray[np.int64]) -> NDArray[np.int32]:
    """The deepest nodes that training rows would reach again, with `reached` added up to them.

    Those are the leaves, unless a split on a cross-fitted encoding comes first.
    """
    cross_fitted = np.array([feature.cross_fitted for feature in forest.features])
    stops = forest.left < 0
    stops[~stops] = cross_fitted[forest.split_feature[forest.split[~stops]]]
    level, open_ = forest.tree_starts[:-1], np.ones(forest.trees, np.bool_)
    levels, deepest = [], []
    while len(level):
        deepest.append(level[open_ & stops[level]])
        inner = forest.left[level] >= 0
        levels.append(parents := level[inner])
        open_ = np.tile(open_[inner] & ~stops[parents], 2)
        level = np.concatenate([forest.left[parents], forest.left[parents] + 1])
    for parents in reversed(levels):
        reached[parents] = reached[forest.left[parents]] + reached[forest.left[parents] + 1]
    return np.concatenate(deepest)
