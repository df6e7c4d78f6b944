"""Votes, bagging, one-vs-rest and transformed targets, against `predict` and `predict_proba`."""

import numpy as np
import pytest
from imblearn.ensemble import BalancedBaggingClassifier
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.svm import LinearSVC

from firetower import Explainer, Monitor
from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.options import Options
from firetower.trees.export import export
from firetower.trees.mixture import Part
from tests.support.forests import flights_like, own_outputs
from tests.support.models import assert_reproduced, booster, encoded

TABLE, LATE = flights_like(300)
TABLE = TABLE.drop(columns="holiday")
TARGETS = {
    "binary": np.array(["no", "yes"])[LATE],
    "multiclass": np.array(["c", "a", "b"])[LATE + (TABLE["month"] > 5)],
    "value": 5.0 + 20 * LATE + TABLE["month"].to_numpy(),
}


def forest(trees=3):
    return ensemble.RandomForestClassifier(trees, max_depth=4, random_state=0)


def trees():
    return ensemble.RandomForestRegressor(3, max_depth=4, random_state=0)


def vote(*members, **settings):
    named = [(f"member{index}", member) for index, member in enumerate(members)]
    return ensemble.VotingClassifier(named, voting="soft", **settings)


def mean(*members):
    return ensemble.VotingRegressor([(f"member{i}", member) for i, member in enumerate(members)])


def transformed(regressor, func=np.log1p, inverse=np.expm1):
    return TransformedTargetRegressor(regressor, func=func, inverse_func=inverse)


DRAWN = {"max_features": 0.7, "bootstrap_features": True, "random_state": 0}
CLASSIFIERS = {
    "bagged trees": lambda: ensemble.BaggingClassifier(n_estimators=4, **DRAWN),
    "bagged lines": lambda: ensemble.BaggingClassifier(LogisticRegression(), 3, **DRAWN),
    "balanced bagging": lambda: BalancedBaggingClassifier(n_estimators=3, random_state=0),
    "forests": lambda: vote(forest(), forest(2), weights=[1, 3]),
    "three links": lambda: vote(
        forest(), "drop", booster("xgboost"), LogisticRegression(), weights=[1, 9, 2, 3]
    ),
    "one-vs-rest lines": lambda: OneVsRestClassifier(LogisticRegression()),
    "one-vs-rest in a vote": lambda: vote(OneVsRestClassifier(forest()), booster("lightgbm")),
    "calibrated bagging": lambda: CalibratedClassifierCV(
        ensemble.BaggingClassifier(n_estimators=3, random_state=0), cv=2
    ),
}
REGRESSORS = {
    "bagged lines": lambda: ensemble.BaggingRegressor(Ridge(), 3, **DRAWN),
    "three kinds": lambda: mean(trees(), Ridge(), booster("histogram", False, loss="poisson")),
    "log1p": lambda: transformed(mean(trees(), booster("lightgbm", False))),
    "log10": lambda: transformed(booster("xgboost", False), np.log10, lambda value: 10**value),
    "root": lambda: transformed(trees(), np.sqrt, np.square),
    "scaler": lambda: TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
}
CASES = [(name, task) for name in CLASSIFIERS for task in ("binary", "multiclass")]


def assert_adds_up(model):
    engine = assert_reproduced(model, TABLE)
    if engine.forest.calibration:
        return
    expected, explainer = own_outputs(model, TABLE), Explainer(model, TABLE)
    for method in ("paths", "shap"):
        base, shares = explainer.contributions(TABLE, method=method)
        total = (base + shares.sum(axis=1)).reshape(expected.shape)
        if engine.forest.scale:
            total = 1 / (1 + np.exp(-total))
        size = engine.forest.tolerance * max(float(expected.max()), 1)
        np.testing.assert_allclose(total, expected, rtol=0, atol=size)
        one = explainer.explain(TABLE[:1], method=method, reasons=True)
        assert one.output == pytest.approx(expected[0].max(), abs=size)
        parts = sum(part.contribution for part in one.contributions)
        assert one.base + parts == pytest.approx(one.prediction, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), CASES + [(name, "value") for name in REGRESSORS])
def test_contributions_add_up_to_the_output(name, task):
    model = (REGRESSORS if task == "value" else CLASSIFIERS)[name]()
    assert_adds_up(encoded(model, TABLE, sparse_threshold=0).fit(TABLE, TARGETS[task]))


def test_members_with_preprocessing_of_their_own():
    months = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["month", "origin"]))
    model = vote(make_pipeline(months, LogisticRegression()), encoded(forest(), TABLE))
    assert_adds_up(model.fit(TABLE, LATE))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_monitor_explains_in_its_own_order_of_classes(task):
    model = encoded(CLASSIFIERS["three links"](), TABLE, sparse_threshold=0)
    model.fit(TABLE, TARGETS[task])
    options = {"positive": "no"} if task == "binary" else {"classes": ["c", "a", "b"]}
    monitor = Monitor(flights_like(300, seed=1)[0].drop(columns="holiday"), model, **options)
    found = monitor.explain(TABLE[:1])
    place = list(model.classes_).index(found.explained_class)
    assert found.prediction == pytest.approx(model.predict_proba(TABLE[:1])[0, place], abs=1e-5)


@pytest.mark.parametrize(
    ("link", "normalised"), [("softmax", False), ("logit", True), ("log", False)]
)
def test_small_shares_go_through_a_link_by_its_derivative(link, normalised):
    part = Part(trees=1, intercept=(0, 0, 0), link=link, weight=1, normalised=normalised)
    base, shares = np.array([[0.3, -1.0, 2.0]]), np.random.default_rng(0).normal(0, 1e-6, (1, 4, 3))
    expected = part.outputs(base + shares[0]) - part.outputs(base)
    np.testing.assert_allclose(part.carried(base, shares)[0], expected, rtol=1e-3)


def test_a_feature_that_no_member_uses_gets_nothing():
    table = TABLE[["departs", "month"]].assign(constant=1.0)
    model = vote(forest(), booster("exact")).fit(table, TARGETS["multiclass"])
    assert not Explainer(model).contributions(table)[1][:, 2].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "task", "cause"),
    [
        (vote(forest(), GaussianNB()), "binary", "GaussianNB"),
        (ensemble.VotingClassifier([("a", forest())]), "binary", "predict_proba"),
        (ensemble.BaggingClassifier(LinearSVC(), 2), "binary", "LinearSVC"),
        (CalibratedClassifierCV(vote(forest(), booster("exact")), cv=2), "binary", "calibration"),
        (transformed(trees(), np.log, lambda v: np.exp(v).clip(0, 99)), "value", "transformation"),
        (
            TransformedTargetRegressor(trees(), transformer=QuantileTransformer(n_quantiles=9)),
            "value",
            "transformation",
        ),
    ],
)
def test_what_has_no_exact_form_is_declined_with_the_cause(model, task, cause):
    table = TABLE[["departs", "month"]]
    model.fit(table, TARGETS[task])
    assert cause in export(model, table, Options()).model.problem
    with pytest.raises(InvalidInputError, match=cause):
        Explainer(model).contributions(table)
