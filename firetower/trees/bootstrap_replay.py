"""Recognising a forest's training rows in their own order, by drawing each tree's sample again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import BaseEnsemble

from firetower.trees.training_data import IF_REPLAYED

# More would only lower a chance that is far below the limit already.
_MOST_TREES = 30


def samples_drawn(model: Any, rows: int) -> list[NDArray[np.intp]]:
    """The positions that its first trees were fitted on, if it may have had this many rows."""
    is_forest = isinstance(model, BaseEnsemble) and hasattr(model, "apply")
    if not is_forest or not hasattr(model.estimators_[0], "tree_"):
        return []
    if hasattr(model, "samplers_"):  # imbalanced-learn's forest
        drawn = [sampler.sample_indices_ for sampler in model.samplers_[:_MOST_TREES]]
        return drawn if max(own.max() for own in drawn) < rows else []
    if not getattr(model, "bootstrap", False) or getattr(model, "_n_samples", None) != rows:
        return []
    return [np.unique(own) for own in model.estimators_samples_[:_MOST_TREES]]


def replays(model: Any, table: Any, samples: Sequence[NDArray[np.intp]], classes: Any) -> bool:
    """Whether the rows at those positions give each leaf exactly its support.

    Among fresh rows, the positions pick a random subset, anew for each tree. So a leaf's count is
    hypergeometric, and with variance v hits one value with a chance of about 1 / √(2πv) at most.
    Only the variance within the predicted `classes` counts, since a table may be sorted by them.
    """
    chance = 1.0
    for member, drawn, leaves in zip(
        model.estimators_, samples, model.apply(table).T, strict=False
    ):
        tree = member.tree_
        counts = np.bincount(leaves[drawn], minlength=tree.node_count)
        if np.any((counts != tree.n_node_samples) & (tree.children_left < 0)):
            return False
        variances, picked = np.zeros(tree.node_count), np.isin(np.arange(len(leaves)), drawn)
        for own in (classes == name for name in np.unique(classes)):
            reached, share = np.bincount(leaves[own], minlength=len(counts)), picked[own].mean()
            variances += share * (1 - share) * reached * (1 - reached / own.sum())
        chances = np.sort(1 / np.maximum(1, np.sqrt(2 * np.pi * variances)))
        # For each class, one leaf's count follows from the others.
        chance *= min(chances[0], chances[len(np.unique(classes)) :].prod())
    return chance <= IF_REPLAYED
