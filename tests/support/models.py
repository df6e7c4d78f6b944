"""Every model family, small and on one thread, and rows that try their edges."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from firetower.tables.reader import read_table
from tests.support.forests import engine_of, own_outputs


def booster(family, classifies=True, **settings):
    if family == "lightgbm":
        kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
        usual = {"n_estimators": 8, "min_data_per_group": 5, "n_jobs": 1, "verbose": -1}
    elif family == "xgboost":
        kind = xgboost.XGBClassifier if classifies else xgboost.XGBRegressor
        usual = {"n_estimators": 8, "max_depth": 4, "enable_categorical": True, "n_jobs": 1}
    else:
        name = {"exact": "GradientBoosting", "histogram": "HistGradientBoosting"}[family]
        kind = getattr(ensemble, name + ("Classifier" if classifies else "Regressor"))
        usual = {"n_estimators" if family == "exact" else "max_iter": 8}
    return kind(**{"random_state": 0, **usual, **settings})


def encoded(model, table, **settings):
    """After one-hot encoding, imputing and scaling."""
    text = list(table.select_dtypes(exclude=["number", "bool"]))
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    steps = (
        (OneHotEncoder(handle_unknown="ignore"), text),
        (numbers, list(table.select_dtypes("number"))),
    )
    return make_pipeline(make_column_transformer(*steps, **settings), model)


def with_categories(table, like=None):
    """Text as pandas categories. Those that `like` lacks become missing."""
    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        known = pd.Index(sorted((table if like is None else like)[name].dropna().unique()))
        table[name] = pd.Categorical.from_codes(known.get_indexer(table[name]), known)
    return table


def on_the_edges(forest, table, seed=0):
    """The rows, then again with values on and beside cuts, zeros, gaps and unseen categories."""
    random, odd = np.random.default_rng(seed), table.copy()
    owners = np.repeat(forest.split_feature, np.diff(forest.cut_starts))
    for index, feature in enumerate(forest.features):
        coded = feature.categories is not None
        values = odd[feature.name].to_numpy(object if coded else float, copy=True)
        if coded:
            choices = [np.nan, 999 if feature.numbered else "never seen"]
        else:
            cuts = forest.cuts[(owners == index) & (np.abs(forest.cuts) < 1e30)]
            choices = [np.nan, 0.0] * (len(cuts) // 8 + 1) + [*cuts, *np.nextafter(cuts, np.inf)]
        changed = random.random(len(odd)) < (0.15 if coded else 0.5)
        values[changed] = random.choice(np.array(choices, values.dtype), changed.sum())
        odd[feature.name] = values.astype(float) if feature.numbered else values
    return pd.concat([table, odd], ignore_index=True)


def assert_reproduced(estimator, table, given=lambda rows: rows, oracle=None):
    """Outputs equal the estimator's on ordinary and odd rows. `given` retypes them for it."""
    engine = engine_of(estimator, table)
    rows = on_the_edges(engine.forest, table)
    expected = (oracle or (lambda rows: own_outputs(estimator, rows)))(given(rows))
    tolerance = engine.forest.tolerance * max(np.abs(expected).max(), 1)
    assert tolerance < 1e-3 * np.ptp(expected) + 1e-3
    found = engine.predict(read_table(rows))
    np.testing.assert_allclose(found, expected.reshape(found.shape), rtol=0, atol=tolerance)
    return engine
