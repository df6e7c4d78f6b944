"""The X-ray's figures against scikit-learn and closed forms."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

from firetower import Monitor
from firetower.xray.axes import cut_axis
from firetower.xray.dependence import dependence
from firetower.xray.importance import importance, permutation
from firetower.xray.interactions import interactions
from firetower.xray.performance import Evaluator
from firetower.xray.sample import Part
from firetower.xray.shapes import additive
from tests.support.xrays import FEATURES, examined, monitor_of, patients, trained

SCORERS = {
    "binary": "roc_auc",
    "multiclass": "accuracy",
    "regression": "neg_root_mean_squared_error",
}


@pytest.fixture(scope="module", params=SCORERS)
def case(request):
    forest = trained(patients(1500, 1, request.param), trees=5)
    weights = np.random.default_rng(0).uniform(0.2, 3, 300)
    return request.param, forest, patients(300, 2, request.param).with_columns(w=weights)


@pytest.mark.slow
def test_partial_dependence_is_scikit_learns(case):
    task, forest, reference = case
    found = dependence(examined(monitor_of(reference, forest, "w", weight="w")))
    assert {curve.feature for curve in found} == set(FEATURES)
    for curve in (curve for curve in found if curve.feature in ("dose", "ward")):
        theirs = partial_dependence(
            forest,
            reference.select(FEATURES).to_pandas(),
            [curve.feature],
            custom_values={curve.feature: curve.values},
            sample_weight=reference["w"].to_numpy(),
            kind="both",
        )
        output = list(forest.classes_).index(curve.explained_class) if task == "multiclass" else 0
        assert curve.average == pytest.approx(theirs["average"][output], abs=1e-9)
        for own in curve.individual:
            assert np.abs(theirs["individual"][output] - own).max(axis=1).min() < 1e-9


@pytest.mark.slow
def test_permutation_importance_is_scikit_learns_within_the_noise_of_shuffling(case):
    task, forest, reference = case
    ours = permutation(examined(monitor_of(reference, forest)), FEATURES, shuffles=100)
    table, repeats = reference.select(FEATURES).to_pandas(), 15
    theirs = permutation_importance(
        forest, table, reference["label"], scoring=SCORERS[task], n_repeats=repeats, random_state=0
    )
    errors = theirs.importances_std / repeats**0.5
    for name, mean, error in zip(FEATURES, theirs.importances_mean, errors, strict=True):
        assert ours[name].value == pytest.approx(mean, abs=4 * error)
    assert ours["dose"].low > 0 >= ours["noise"].low


def grid_model(formula):
    """A tree that is exactly `formula`, on independent features of -1 and 1."""
    corners = pl.DataFrame(
        np.random.default_rng(0).choice([-1.0, 1.0], (4000, 3)), ["a", "b", "c"], orient="row"
    )
    each = corners.unique(maintain_order=True)
    tree = DecisionTreeRegressor().fit(each.to_pandas(), formula(*each.to_numpy().T))
    return examined(Monitor(corners, tree))


def test_interactions_are_shares_of_variance():
    (pair,) = interactions(grid_model(lambda a, b, c: a * b + a + b + c)).pairs
    assert set(pair.features) == {"a", "b"}
    assert pair.share == pytest.approx(1 / 4, abs=0.04)
    assert interactions(grid_model(lambda a, b, c: a + 2 * b + c)).pairs == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        HistGradientBoostingClassifier(max_depth=1, max_iter=30),
        CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2, ensemble=False),
        CalibratedClassifierCV(LogisticRegression(), cv=2),
    ],
)
def test_a_link_or_a_calibration_is_no_interaction(estimator):
    names, training = FEATURES[:3], patients(1000, 1)
    estimator.fit(training[names].to_pandas(), training["label"].to_numpy())
    xray = monitor_of(patients(1000, 2), estimator, features=names).xray()
    assert xray.interactions.source == "trees"
    assert xray.interactions.pairs == xray.audit == []


def test_probabilities_that_round_to_one_are_no_interaction():
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), ["a", "b"])
    steep = LogisticRegression(C=1e9).fit(table.to_pandas(), table["a"] + table["b"] > 0)
    assert (steep.predict_proba(table.to_pandas()) == 1).any()
    assert interactions(examined(Monitor(table, steep))).pairs == []


def test_contributions_of_an_additive_tree_are_its_coefficients():
    found = importance(grid_model(lambda a, b, c: 3 * a + b)).features
    assert [feature.feature for feature in found] == ["a", "b", "c"]
    assert [f.contribution for f in found] == pytest.approx([3, 1, 0])


def test_dependence_marks_where_it_leaves_the_data():
    def marks(table):
        context = examined(monitor_of(table, trained(table.head(500), trees=3)))
        return next(curve for curve in dependence(context) if curve.feature == "age").leaves_data

    free = patients(2000)
    assert not any(marks(free))
    assert all(marks(free.with_columns(dose=pl.col("age") / 10 + pl.col("noise") / 10)))


def test_both_shapes_recover_the_true_effect_and_do_not_part():
    table = patients(6000)
    view = additive(examined(Monitor(table, features=FEATURES)))
    shape = next(shape for shape in view.shapes if shape.feature == "dose")
    truth, rows = np.tanh(shape.positions), np.array(shape.rows)
    truth -= np.average(truth, weights=rows)
    assert np.average(np.abs(shape.scores.values - truth), weights=rows) < 0.04
    covered = (shape.outcomes.low <= truth) & (truth <= shape.outcomes.high)
    assert np.average(covered, weights=rows) > 0.75
    assert np.average(np.subtract(shape.outcomes.high, shape.outcomes.low), weights=rows) < 0.8
    assert np.average(shape.outcomes.values, weights=rows) == pytest.approx(0, abs=0.03)
    assert view.fidelity.r2 > 0.98
    assert not any(any(shape.parts) for shape in view.shapes)


def test_fidelity_is_low_where_no_additive_model_can_follow():
    table = patients(2000, task="regression")
    three_way = pl.col("dose").sign() * (pl.col("age") - 54.5).sign() * (pl.col("noise") - 0.5)
    xray = Monitor(table.with_columns(prediction=three_way), features=FEATURES).xray()
    assert xray.additive.fidelity.r2 < 0.2
    surrogate, additive = xray.warnings[:2]
    assert "surrogate is not used" in surrogate
    assert "sketch" in additive


@given(st.integers(0, 10**6))
def test_metrics_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    labels, scores = np.arange(40) % 2.0, random.random((40, 1)).round(1)
    weights = random.uniform(0.1, 5, 40)
    found = Evaluator("binary", labels, weights, 0.3).measures(scores)
    found |= Evaluator("regression", labels, weights, 0).measures(scores)
    oracles = {
        "roc_auc": metrics.roc_auc_score,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for name, oracle in oracles.items():
        assert found[name].value == pytest.approx(oracle(labels, scores, sample_weight=weights))
    accuracy = metrics.accuracy_score(labels, scores >= 0.3, sample_weight=weights)
    assert found["accuracy"].value == pytest.approx(accuracy)


def test_the_interval_of_a_difference_in_roc_auc_covers_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        labels = (random.random(300) < 0.3).astype(float)
        evaluator = Evaluator("binary", labels, random.uniform(0.2, 2, 300), 0.5)
        first, second = (labels + random.normal(size=(2, 300)))[:, :, None]
        gap = evaluator.difference(
            evaluator.measures(first)["roc_auc"], evaluator.measures(second)["roc_auc"]
        )
        covered += gap.low <= 0 <= gap.high
    assert 0.92 < covered / 400 < 0.99


def test_thinning_keeps_a_rare_class_and_its_share():
    strata = (np.arange(100_000) < 200).astype(int)
    part = Part(np.arange(100_000), np.ones(100_000)).thinned(5000, strata)
    assert len(part) < 5500
    assert strata[part.rows].sum() == 200
    assert part.mean(strata[part.rows]) == pytest.approx(0.002, rel=0.05)


@given(st.lists(st.none() | st.floats(-1e30, 1e30) | st.integers(0, 3).map(float), min_size=1))
def test_bins_hold_every_row_in_order(values):
    column = pl.Series("x", values, pl.Float64)
    axis, codes = cut_axis(column)
    assert np.bincount(codes).tolist() == axis.rows
    assert min(axis.rows) > 0
    assert (np.diff(codes[column.arg_sort(nulls_last=True)].astype(int)) >= 0).all()
