import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.tree import DecisionTreeClassifier

from firetower.contract.settings.options import Options
from firetower.tables.reader import read_table
from firetower.trees.explaining.engine import ForestEngine
from firetower.trees.export import export, export_model
from firetower.trees.exported_model import ExportedModel
from tests.support.forests import flights_like, mixed_pipeline

TABLE, LATE = flights_like(200)
NUMBERS = TABLE[["departs", "distance", "month"]]


def exported(estimator, table, **options):
    sent = export_model(estimator, read_table(table), Options(**options))
    return ExportedModel.from_bytes(sent.to_bytes())


def test_facts_and_outputs(fitted):
    estimator, _, fresh = fitted
    model = exported(estimator, fresh)
    assert (model.facts.task, model.facts.classes) == ("binary", ("0", "1"))
    assert model.facts.features == tuple(fresh.columns)
    assert model.facts.categorical == ("carrier", "origin", "month")
    np.testing.assert_array_equal(model.outputs, estimator.predict_proba(fresh))


def test_a_reference_that_is_all_text_gives_the_same_outputs(fitted):
    estimator, _, fresh = fitted
    csv = fresh.to_csv(index=False, sep=";", decimal=",").encode()
    text = pl.read_csv(csv, separator=";", infer_schema=False)
    np.testing.assert_array_equal(exported(estimator, text).outputs, estimator.predict_proba(fresh))


def test_columns_that_the_pipeline_drops_need_not_be_features():
    table = NUMBERS.assign(late=LATE, note="text", absent=1)
    columns = make_column_transformer(("passthrough", ["departs", "distance"]))
    estimator = make_pipeline(columns, DecisionTreeClassifier()).fit(table, LATE)
    model = exported(estimator, table.drop(columns="absent"), label="late")
    assert model.facts.features == ("departs", "distance", "month", "note")
    np.testing.assert_array_equal(
        ForestEngine(model.forest).predict(read_table(NUMBERS))[:, 0], LATE
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        PCA(2),
        pre.Normalizer(),
        KNNImputer(),
        pre.PolynomialFeatures(),
        pre.FunctionTransformer(np.sin),
        pre.FunctionTransformer(lambda table: table - table.mean()),
        pre.FunctionTransformer(lambda table: table.iloc[:, ::-1]),
        pre.FunctionTransformer(lambda table: table.assign(speed=table.distance / table.departs)),
        pre.FunctionTransformer(lambda table: table.assign(month=table.month + table.departs)),
    ],
)
def test_a_step_that_cannot_be_folded_is_named_with_the_way_out(step):
    estimator = Pipeline([("culprit", step), ("tree", DecisionTreeClassifier(random_state=0))])
    model = exported(estimator.fit(NUMBERS, LATE), NUMBERS)
    assert model.forest is None
    assert f"'culprit' ({type(step).__name__})" in model.problem
    assert "Apply it before the pipeline" in model.problem
    np.testing.assert_allclose(model.outputs, estimator.predict_proba(NUMBERS))


def test_a_function_before_an_encoder_is_refused():
    lower = pre.FunctionTransformer(lambda table: table.map(str.lower))
    estimator = make_pipeline(lower, pre.OneHotEncoder(), DecisionTreeClassifier())
    model = exported(estimator.fit(TABLE[["origin"]], LATE), TABLE)
    assert "changes values before they are encoded" in model.problem
    np.testing.assert_allclose(model.outputs, estimator.predict_proba(TABLE[["origin"]]))


def test_another_model_still_gives_its_outputs_on_stored_rows():
    estimator = mixed_pipeline(GaussianNB()).fit(TABLE, LATE)
    model = exported(estimator, TABLE)
    assert "GaussianNB" in model.problem
    assert model.facts.categorical == ("carrier", "origin", "month")
    stored = read_table(TABLE).cast({"month": pl.String, "holiday": pl.Float64})
    outputs = export(estimator, TABLE, Options()).call.on(None, stored).outputs()
    np.testing.assert_allclose(outputs, estimator.predict_proba(TABLE))


def test_wrappers_and_models_without_scores():
    search = GridSearchCV(RandomForestClassifier(2), {"max_depth": [2]}, cv=2).fit(NUMBERS, LATE)
    assert exported(search, NUMBERS).forest.trees == 2
    strict = FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(NUMBERS, LATE)
    assert exported(strict, NUMBERS).facts.threshold == 0.8
    ridge = exported(RidgeClassifier().fit(NUMBERS, LATE), NUMBERS)
    assert not ridge.facts.has_scores
    decided = RidgeClassifier().fit(NUMBERS, LATE).predict(NUMBERS)
    np.testing.assert_array_equal(ridge.outputs, np.eye(2)[decided])


@pytest.mark.slow
def test_real_data(real_data):
    training, test = (pd.read_csv(real_data / f"adult_{part}.csv.gz") for part in ("train", "test"))
    training = training[:3000]
    income = training.pop("income")
    text = training.select_dtypes(exclude="number").columns
    columns = make_column_transformer(
        (pre.OneHotEncoder(handle_unknown="ignore"), text), remainder=pre.StandardScaler()
    )
    estimator = make_pipeline(columns, RandomForestClassifier(10)).fit(training, income)
    engine = ForestEngine(exported(estimator, test[:1000], label="income").forest)
    base, contributions = engine.contributions(read_table(test))
    expected = estimator.predict_proba(test)[:, 1:]
    np.testing.assert_allclose(base + contributions.sum(axis=1), expected, rtol=0, atol=1e-9)


@pytest.mark.slow
def test_exporting_loads_no_numba():
    script = """
import sys, polars as pl
import firetower.trees.exported_model
assert "sklearn" not in sys.modules
from firetower.trees.export import Options, export_model
from sklearn.tree import DecisionTreeRegressor
table = pl.DataFrame({"x": [1, 2]})
assert export_model(DecisionTreeRegressor().fit(table, [1, 2]), table, Options()).forest
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
