from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.svm import LinearSVC

from firetower import Explainer, Monitor
from firetower.contract.errors import InvalidInputError
from firetower.tables.reader import read_table
from firetower.trees.explaining.engine import ForestEngine
from tests.support.forests import engine_of, flights_like
from tests.support.models import assert_reproduced, booster, encoded

TABLE, LATE = flights_like(300)
TABLE.loc[0, "carrier"] = "only in one fold"
FRESH = flights_like(300, seed=1)[0]
THREE = LATE + (TABLE["month"] > 5).to_numpy()
MODELS = {
    "forest": lambda: RandomForestClassifier(3, max_depth=4, random_state=0),
    "exponential": lambda: booster("exact", n_estimators=3, loss="exponential"),
    "lightgbm": lambda: booster("lightgbm", n_estimators=3),
    "xgboost": lambda: booster("xgboost", n_estimators=3),
    "svm": LinearSVC,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "method", "target"),
    [
        ("forest", "sigmoid", LATE),
        ("forest", "isotonic", THREE),
        ("forest", "temperature", LATE),
        ("exponential", "isotonic", LATE),
        ("exponential", "temperature", LATE),
        ("lightgbm", "sigmoid", THREE),
        ("xgboost", "sigmoid", LATE),
        ("xgboost", "temperature", THREE),
        ("svm", "sigmoid", LATE),
        ("svm", "temperature", THREE),
    ],
)
def test_calibrated_folds_each_with_its_own_preprocessing(family, method, target):
    model = CalibratedClassifierCV(encoded(MODELS[family](), TABLE), method=method, cv=2)
    forest = assert_reproduced(model.fit(TABLE, target), TABLE).forest
    turned = ForestEngine(forest.with_classes(forest.classes[::-1])).predict(read_table(TABLE))
    expected = model.predict_proba(TABLE)[:, ::-1][:, -forest.outputs :]
    np.testing.assert_allclose(turned, expected, atol=forest.tolerance)


@pytest.mark.slow
def test_the_mean_margin_is_explained_with_the_calibrated_probability_beside_it():
    model = encoded(CalibratedClassifierCV(MODELS["lightgbm"](), cv=3), TABLE).fit(TABLE, LATE)
    found = Explainer(model).explain(FRESH[:1], method="shap")
    made = model[0].transform(FRESH[:1])
    margins = [
        own.estimator.predict(made, raw_score=True) for own in model[1].calibrated_classifiers_
    ]
    assert found.scale == "uncalibrated margin"
    assert found.base + sum(p.contribution for p in found.contributions) == pytest.approx(
        np.mean(margins)
    )
    assert found.probability == pytest.approx(model.predict_proba(FRESH[:1])[0, 1])
    with pytest.raises(InvalidInputError, match="trained on"):
        Monitor(TABLE, model)


@pytest.mark.slow
def test_wrappers_nest_and_the_threshold_is_the_outer_one():
    search = GridSearchCV(encoded(MODELS["forest"](), TABLE), {}, cv=2).fit(TABLE, LATE)
    calibrated = CalibratedClassifierCV(FrozenEstimator(search)).fit(TABLE, LATE)
    tuned = TunedThresholdClassifierCV(calibrated, cv="prefit", refit=False).fit(TABLE, LATE)
    assert assert_reproduced(tuned, TABLE).forest.trees == 3
    assert Monitor(FRESH, tuned).schema.threshold == tuned.best_threshold_


def test_a_threshold_on_the_margin():
    inner = encoded(LogisticRegression(), TABLE)
    model = FixedThresholdClassifier(inner, threshold=1, response_method="decision_function")
    assert Monitor(FRESH, model.fit(TABLE, LATE)).schema.threshold == pytest.approx(expit(1))


def test_members_that_do_not_fit_the_trees_are_refused():
    model = CalibratedClassifierCV(encoded(LinearSVC(), TABLE), cv=2).fit(TABLE, LATE)
    forest = engine_of(model, TABLE).forest
    first, second = forest.calibration.members
    for change in ({"trees": first.trees + 1}, {"intercept": (0, 0)}, {"curves": ()}):
        members = (first.model_copy(update=change), second)
        with pytest.raises(InvalidInputError, match="not valid"):
            replace(forest, calibration=forest.calibration.model_copy(update={"members": members}))
    with pytest.raises(InvalidInputError, match="slopes"):
        replace(forest, calibration=None)
