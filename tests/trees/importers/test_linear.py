import re

import numpy as np
import pytest
from scipy.special import expit
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from firetower import Explainer, Monitor
from firetower.checks.concept_drift.segments.forest_splits import forest_splits
from firetower.contract.settings.options import Options
from firetower.tables.reader import read_table
from firetower.trees.export import export
from tests.support.forests import engine_of, flights_like
from tests.support.models import assert_reproduced, encoded

TABLE, LATE = flights_like(400)
THREE = LATE + (TABLE["month"] > 5).to_numpy()
NUMBERS = TABLE[["month", "departs", "distance"]]


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (lm.LogisticRegression(), LATE),
        (lm.LogisticRegression(), THREE),
        (lm.SGDClassifier("log_loss", random_state=0), LATE),
        (LinearDiscriminantAnalysis(), THREE),
        (lm.LinearRegression(), THREE),
        (lm.Lasso(0.02), THREE),
        (lm.Lasso(100), THREE),
        (lm.PoissonRegressor(), THREE),
    ],
)
def test_outputs_equal_the_estimators(model, target):
    assert assert_reproduced(encoded(model, TABLE).fit(TABLE, target), TABLE).forest.linear


@pytest.mark.slow
def test_bins_logarithms_and_other_encoders():
    def filled(*steps):
        return make_pipeline(SimpleImputer(), *steps)

    bins = pre.KBinsDiscretizer(4, strategy="uniform")
    columns = make_column_transformer(
        (pre.TargetEncoder(), ["carrier"]),
        (pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["origin"]),
        (filled(bins), ["departs", "wind"]),
        (filled(pre.MinMaxScaler()), ["departs"]),
        (filled(pre.Binarizer(threshold=4)), ["month"]),
        (filled(pre.FunctionTransformer(np.log1p), pre.StandardScaler()), ["distance"]),
    )
    model = make_pipeline(columns, lm.LogisticRegression()).fit(TABLE, LATE)
    assert_reproduced(model, TABLE)


@pytest.mark.parametrize("method", ["paths", "shap"])
def test_a_term_is_the_coefficient_times_the_distance_from_the_reference(method):
    model = make_pipeline(pre.StandardScaler(), lm.LogisticRegression()).fit(NUMBERS, LATE)
    scaled, weights = model[0].transform(NUMBERS), model[1].coef_[0]
    base, terms = Explainer(model, NUMBERS[:100]).contributions(NUMBERS, method=method)
    np.testing.assert_allclose(terms, (scaled - scaled[:100].mean(axis=0)) * weights, atol=1e-12)
    assert base == pytest.approx(model.decision_function(NUMBERS[:100]).mean())
    base, terms = Explainer(model).contributions(NUMBERS, method=method)
    np.testing.assert_allclose(terms, scaled * weights, atol=1e-12)
    assert base == pytest.approx(model[1].intercept_[0])


def test_an_explanation_of_the_first_class_and_of_values_that_are_no_numbers():
    model = encoded(lm.LogisticRegression(), TABLE).fit(TABLE, LATE)
    explainer = Explainer(model, TABLE, positive=0)
    found = explainer.explain(TABLE[:1], reasons=True)
    assert (found.method, found.paths, found.disagreement) == ("terms", [], None)
    assert found.probability == pytest.approx(model.predict_proba(TABLE[:1])[0, 0])
    total = found.base + sum(part.contribution for part in found.contributions)
    assert expit(total) == pytest.approx(found.probability)
    wild = explainer.explain(TABLE[:1].assign(wind=np.inf, distance=1e308))
    assert np.isfinite([wild.prediction, wild.probability]).all()


def test_importance_is_the_variance_of_each_term():
    engine = engine_of(encoded(lm.Ridge(), TABLE).fit(TABLE, THREE), TABLE)
    splits = forest_splits(engine.forest)
    variances = engine.contributions(read_table(TABLE))[1][:, :, 0].var(axis=0)
    assert list(splits.importance.values()) == pytest.approx(variances, rel=0.15)
    assert splits.pairs == []


def test_float32_models_register():
    narrow = NUMBERS.astype("float32")
    model = make_pipeline(pre.StandardScaler(), lm.LogisticRegression()).fit(narrow, LATE)
    assert Monitor(narrow, model).baseline.forest.linear


def cancelling():
    model = lm.LinearRegression().fit(NUMBERS.assign(twice=NUMBERS["month"]), THREE)
    model.coef_[[0, 3]] += [1e12, -1e12]
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(pre.PowerTransformer(), lm.Ridge()).fit(NUMBERS, THREE), "bends 'month'"),
        (make_pipeline(pre.MinMaxScaler(clip=True), lm.Ridge()).fit(NUMBERS, THREE), "bends"),
        (LinearSVC().fit(NUMBERS, LATE), "CalibratedClassifierCV"),
        (cancelling(), "cancel"),
    ],
)
def test_what_has_no_exact_terms_gets_a_surrogate(model, message):
    table = NUMBERS.assign(twice=NUMBERS["month"])
    table = table[list(model.feature_names_in_)][:100]
    assert re.search(message, export(model, table, Options()).model.problem)
    assert Explainer(model, table).explain(table[:1]).method == "surrogate"
