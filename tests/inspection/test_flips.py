import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from firetower import Monitor
from firetower.contract.errors import InvalidInputError
from tests.support.forests import flights_like


def grid(seed, rows=900):
    return pd.DataFrame(np.random.default_rng(seed).integers(0, 50, (rows, 3)), columns=[*"abc"])


GRID, ORIGIN = grid(0), {"a": 5, "b": 5, "c": 5}


def changes(flip):
    return {change.feature: change.after for change in flip.changes}


@pytest.mark.slow
def test_every_flip_holds_on_the_estimator_and_keeps_to_the_changeable(monitor, forest):
    live, changeable, found = flights_like(15, seed=3)[0], ["departs", "carrier", "wind"], 0
    for place in range(len(live)):
        row = live[place : place + 1]
        flip = monitor.flip(row, changeable=changeable)
        assert set(changes(flip)) <= set(changeable)
        assert flip.decision_before == str(forest.predict(row)[0])
        if flip.found:
            assert flip.decision_after == str(forest.predict(row.assign(**changes(flip)))[0])
            assert flip.decision_after != flip.decision_before
        found += flip.found
    assert found >= 14


@pytest.fixture(scope="module")
def both():
    tree = DecisionTreeClassifier(random_state=0).fit(GRID, (GRID.a > 20) & (GRID.b > 30))
    return Monitor(grid(1), tree)


def test_changes_that_work_only_together_are_found_and_no_larger_than_needed(both):
    assert changes(both.flip(ORIGIN, changeable=["c", "b", "a"])) == {"a": 21, "b": 31}


def test_limits_bind_and_a_failed_search_says_so(both):
    assert changes(both.flip(ORIGIN, changeable=["a", "b"], limits=["a>=40"]))["a"] == 40
    assert changes(both.flip(ORIGIN, changeable=["a", "b"], limits="a==45"))["a"] == 45
    for flip in (
        both.flip(ORIGIN, changeable=["a", "c"]),
        both.flip(ORIGIN, changeable=["a", "b"], limits=["b<0"]),
    ):
        assert (flip.found, flip.changes, flip.decision_after) == (False, [], None)


def test_a_limit_on_a_feature_that_may_not_change_is_refused(both):
    with pytest.raises(InvalidInputError, match="'c' may not change"):
        both.flip(ORIGIN, changeable=["a", "b"], limits=["a>=40", "c<5"])


def test_the_registered_threshold_decides():
    model = LogisticRegression(C=1e-4).fit(GRID, GRID.a > 25)
    flip = Monitor(grid(1), model, threshold=0.8).flip(ORIGIN, changeable=["a"])
    scores = model.predict_proba(pd.DataFrame({**ORIGIN, "a": range(50)}))[:, 1]
    assert changes(flip) == {"a": np.argmax(scores >= 0.8)}


def test_a_class_to_reach():
    monitor = Monitor(grid(1), DecisionTreeClassifier().fit(GRID, GRID.a // 20))
    assert changes(monitor.flip(ORIGIN, changeable=["a"])) == {"a": 20}
    assert changes(monitor.flip(ORIGIN, changeable=["a"], to=2)) == {"a": 40}


def test_a_value_to_cross():
    monitor = Monitor(grid(1), LinearRegression().fit(GRID, 3 * GRID.a + GRID.b))
    flip = monitor.flip(ORIGIN, changeable=["a", "b"], to=49.5)
    assert (changes(flip), flip.decision_after) == ({"a": 15}, "at least 49.5")
    assert changes(monitor.flip(ORIGIN, changeable=["a"], to=12)) == {"a": 2}
    with pytest.raises(InvalidInputError, match="a number in `to`"):
        monitor.flip(ORIGIN, changeable=["a"])
