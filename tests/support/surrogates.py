"""Tables with a known rule, and estimators of it that have no exact form as trees."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

FEATURES = ["income", "debt", "noise", "town"]


def applicants(task: str, rows: int, seed: int = 0) -> pd.DataFrame:
    """Income counts most, then debt and the town. Debts and towns have gaps."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 3)), columns=FEATURES[:3])
    table["town"] = random.choice(["Oslo", "Bergen", "Bodø"], rows)
    signal = 2 * table.income - table.debt + (table.town == "Bergen") + random.logistic(size=rows)
    table["label"] = {
        "binary": np.where(signal > 0, "yes", "no"),
        "multiclass": np.array(["low", "mid", "high"])[np.digitize(signal, [-1, 1.5])],
        "regression": signal,
    }[task]
    for name in ("debt", "town"):
        table.loc[random.random(rows) < 0.05, name] = np.nan
    return table.assign(id=[f"{seed}-{row}" for row in range(rows)])


@cache
def rotated(task: str) -> Pipeline:
    """A linear model behind PCA, which mixes the columns."""
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town"]), remainder=SimpleImputer()
    )
    model = LinearRegression() if task == "regression" else LogisticRegression()
    table = applicants(task, 2000, seed=99)
    return make_pipeline(encoder, PCA(6), model).fit(table[FEATURES], table.label)


def with_outputs(task: str, table: pd.DataFrame) -> pd.DataFrame:
    model, inputs = rotated(task), table[FEATURES]
    if task == "regression":
        return table.assign(prediction=model.predict(inputs))
    scores = model.predict_proba(inputs)
    if task == "binary":
        return table.assign(score=scores[:, 1])
    return table.assign(**{f"score_{c}": scores[:, at] for at, c in enumerate(model.classes_)})


class Ripples(BaseEstimator):
    """A classifier whose score swings too fast, along a diagonal, for trees to follow."""

    classes_ = np.array(["no", "yes"])
    feature_names_in_, n_features_in_ = np.array(FEATURES, object), 4

    def predict_proba(self, table: pd.DataFrame) -> np.ndarray:
        score = expit(3 * np.sin(200 * (table.income + table.noise).to_numpy()))
        return np.column_stack([1 - score, score])

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        return self.classes_[self.predict_proba(table).argmax(axis=1)]
