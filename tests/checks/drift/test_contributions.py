import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from firetower.checks.drift import contributions
from tests.support.monitored import TASKS, monitor_of, predictions


def by_decision_path(tree, inputs):
    """(rows, features, outputs), from the estimator's own paths."""
    nodes = tree.tree_
    values = nodes.value.reshape(nodes.node_count, -1)
    steps = np.zeros((nodes.node_count, inputs.shape[1], values.shape[1]))
    for parent in np.flatnonzero(nodes.children_left >= 0):
        for child in (nodes.children_left[parent], nodes.children_right[parent]):
            steps[child, nodes.feature[parent]] = values[child] - values[parent]
    return np.tensordot(tree.decision_path(inputs).toarray(), steps, 1)


@pytest.mark.parametrize("task", TASKS)
def test_means_follow_the_estimators_paths(task, monkeypatch):
    monkeypatch.setattr(contributions, "_BLOCK_VALUES", 300)
    training, reference, table = (
        predictions(task, 500, seed, shift).with_columns(noise=np.arange(500.0) % 7)
        for seed, shift in ((1, 0), (2, 0), (3, 1))
    )
    tree = (DecisionTreeRegressor if task == "regression" else DecisionTreeClassifier)(max_depth=6)
    tree.fit(training.select("noise", "x").to_pandas(), training["label"].to_list())
    monitor = monitor_of(task, reference, estimator=tree, features=None, weight="w")
    found = monitor.report(table).contributions
    assert list(found) == ["x", "noise"]
    for rows, prefix in ((table, ""), (reference, "reference_")):
        each = by_decision_path(tree, rows.select("noise", "x").to_pandas())[:, 1]
        each = each[:, 1:] if task == "binary" else each
        size = np.average(np.abs(each).sum(axis=1), weights=rows["w"])
        assert getattr(found["x"], f"{prefix}mean_absolute").value == pytest.approx(size)
        by_class = getattr(found["x"], f"{prefix}class_means")
        means = (
            [by_class[c] for c in tree.classes_]
            if by_class
            else [getattr(found["x"], f"{prefix}mean")]
        )
        expected = np.average(each, axis=0, weights=rows["w"])
        assert [mean.value for mean in means] == pytest.approx(expected)


def test_without_trees_it_says_what_it_needs():
    report = monitor_of("binary", predictions("binary", 100)).report(predictions("binary", 10))
    assert "needs trees" in report.checks["contributions"].reason
