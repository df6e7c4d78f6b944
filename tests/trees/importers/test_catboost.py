"""CatBoost against its own outputs and SHAP values."""

import catboost
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from firetower import Explainer
from firetower.contract.settings.options import Options
from firetower.tables.reader import read_table
from firetower.trees.export import export
from tests.support.forests import engine_of, flights_like, own_outputs
from tests.support.models import assert_reproduced

GAPPY, LATE = flights_like(500)
TABLE = GAPPY.fillna({"carrier": ""})
NUMBERS = TABLE.select_dtypes("number")
TARGETS = {
    "binary": LATE,
    "multiclass": LATE + (TABLE["month"] > 5).to_numpy(),
    "value": 5 + 20 * LATE + TABLE["month"].to_numpy(),
}
CATEGORIES = ["carrier", "origin", "month", "holiday"]


def model_for(task, **settings):
    kind = catboost.CatBoostRegressor if task == "value" else catboost.CatBoostClassifier
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return kind(**{"iterations": 30, "depth": 4, "max_ctr_complexity": 1, **quiet, **settings})


def as_text(rows):
    """CatBoost refuses a gap among categories, which counts as empty text."""
    gaps = {name: rows[name].astype(object).where(rows[name].notna(), "") for name in CATEGORIES}
    return rows.assign(**gaps)


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("binary", {}),
        ("binary", {"nan_mode": "Max", "grow_policy": "Lossguide"}),
        ("multiclass", {"grow_policy": "Depthwise"}),
        ("value", {"loss_function": "Poisson", "learning_rate": 0.02}),
        ("value", {"loss_function": "MAE"}),
    ],
)
def test_numbers(task, settings):
    assert_reproduced(model_for(task, **settings).fit(NUMBERS, TARGETS[task]), NUMBERS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        *((task, {}) for task in TARGETS),
        ("binary", {"one_hot_max_size": 9}),
        ("value", {"simple_ctr": "Counter:Prior=9"}),
    ],
)
def test_categories_with_gaps_and_unseen_ones(task, settings):
    model = model_for(task, cat_features=CATEGORIES, **settings).fit(TABLE, TARGETS[task])
    assert 0 in assert_reproduced(model, TABLE, as_text).forest.split_feature


def test_categories_that_the_reference_lacks_are_found_by_their_hash():
    random = np.random.default_rng(0)
    names = np.array(["é" + "k" * length for length in range(0, 150, 3)] + ["a"])
    table = pd.DataFrame({"kind": random.choice(names, 600), "x": random.normal(size=600)})
    model = model_for("value", cat_features=["kind"]).fit(table, table["kind"].str.len() % 7)
    engine = engine_of(model, table[:5])
    np.testing.assert_allclose(engine.predict(read_table(table)), own_outputs(model, table))
    explanation = Explainer(model).explain(table[:1])
    assert explanation.output == pytest.approx(model.predict(table[:1])[0])


def test_shapley_values_are_its_own():
    model = model_for("binary", cat_features=CATEGORIES).fit(TABLE, LATE)
    base, shares = Explainer(model).contributions(TABLE, method="shap")
    np.testing.assert_allclose(expit(base + shares.sum(1)), model.predict_proba(TABLE)[:, 1])
    model = model_for("binary").fit(NUMBERS, LATE)
    own = model.get_feature_importance(catboost.Pool(NUMBERS), "ShapValues")
    base, shares = Explainer(model).contributions(NUMBERS, method="shap")
    np.testing.assert_allclose(shares, own[:, :-1], atol=1e-9)


def test_after_an_imputer():
    table = GAPPY[["carrier", "departs"]].fillna({"carrier": np.nan})
    fill = make_column_transformer(
        (SimpleImputer(strategy="constant", fill_value="EV"), ["carrier"]), remainder="passthrough"
    )
    model = make_pipeline(fill, model_for("binary", cat_features=[0]))
    assert_reproduced(model.fit(table, LATE), table)


def test_combinations_of_columns_are_declined_with_the_way_out():
    both = (TABLE["carrier"] < "E") ^ (TABLE["origin"] == "JFK")
    model = model_for("binary", cat_features=CATEGORIES, max_ctr_complexity=3).fit(TABLE, both)
    assert "max_ctr_complexity=1" in export(model, TABLE, Options()).model.problem
