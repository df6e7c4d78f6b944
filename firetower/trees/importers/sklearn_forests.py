"""scikit-learn's decision trees, random forests and extra trees, and bagging over trees."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from firetower.trees.importers.source import SourceModel, SourceTree

_FORESTS = (
    RandomForestClassifier,
    RandomForestRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
)


def read(model: Any) -> SourceModel | None:
    if isinstance(model, _FORESTS):
        trees = [source_tree(member.tree_) for member in model.estimators_]
        # With bootstrap, no tree's root has seen every row. A balanced forest keeps no count.
        training_rows = getattr(model, "_n_samples", None)
    elif isinstance(model, DecisionTreeClassifier | DecisionTreeRegressor):
        trees = [source_tree(model.tree_)]
        training_rows = trees[0].support[0]
    elif isinstance(model, BaggingClassifier | BaggingRegressor) and (bag := bagged_trees(model)):
        classes = len(getattr(model, "classes_", ()))
        pairs = zip(bag, model.estimators_features_, strict=True)
        trees = [_bagged(member, columns, classes) for member, columns in pairs]
        # A sampler may have made up some of a tree's rows.
        training_rows = model._n_samples if bag[0] is model.estimators_[0] else None
    else:
        return None
    return SourceModel(
        trees=trees,
        compared_as=np.float32,
        link="identity",
        averaged=True,
        intercept=np.zeros(trees[0].value.shape[1]),
        training_rows=training_rows and int(training_rows),
    )


def bagged_trees(bagging: Any) -> list[Any]:
    """Its members if each is a tree, after nothing but imbalanced-learn's samplers."""
    trees = []
    for member in bagging.estimators_:
        *before, last = (step for _, step in getattr(member, "steps", [("", member)]))
        if not type(last).__module__.startswith("sklearn.tree.") or not all(
            hasattr(step, "fit_resample") for step in before
        ):
            return []
        trees.append(last)
    return trees


def _bagged(member: Any, columns: Any, classes: int) -> SourceTree:
    tree = source_tree(member.tree_)
    if classes:
        # Its sample may have lacked a class.
        value = np.zeros((len(tree.left), classes))
        value[:, member.classes_.astype(np.intp)] = member.tree_.value[:, 0, :]
        tree = replace(tree, value=value[:, 1:] if classes == 2 else value)
    return replace(tree, column=columns[np.maximum(tree.column, 0)])


def source_tree(tree: Any) -> SourceTree:
    value = tree.value[:, 0, :]
    return SourceTree(
        left=tree.children_left,
        right=tree.children_right,
        column=tree.feature,
        threshold=tree.threshold,
        missing_left=tree.missing_go_to_left.view(np.bool_),
        value=value[:, 1:] if value.shape[1] == 2 else value,
        cover=tree.weighted_n_node_samples,
        support=tree.n_node_samples,
        output=0,
    )
