"""A small synthetic model for tests of the service: loan applications, scored and labelled."""

import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

FEATURES = ["income", "debt", "region"]
OPTIONS = {"features": FEATURES, "groups": ["sex"]}
START = 1_700_000_000


def loans(rows, seed=0, *, first=0):
    """Row n has the id `loan-n` and comes n minutes after START. Scores are calibrated."""
    rng = np.random.default_rng(seed)
    income, debt = rng.normal(size=(2, rows))
    score = 1 / (1 + np.exp(income - debt))
    numbers = np.arange(first, first + rows)
    return pl.DataFrame(
        {
            "id": [f"loan-{number}" for number in numbers],
            "timestamp": (np.datetime64(START, "s") + 60 * numbers).astype("datetime64[us]"),
            "income": income,
            "debt": debt,
            "region": rng.choice(["north", "south", "east"], rows),
            "sex": rng.choice(["f", "m"], rows),
            "score": score,
            "label": (rng.random(rows) < score).astype(int),
        }
    )


def reference(rows=600):
    return loans(rows, seed=100).drop("id", "timestamp")


def records(table):
    return table.with_columns(pl.selectors.datetime().cast(pl.String)).to_dicts()


def forest():
    training = loans(400, seed=200)
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, RandomForestClassifier(5, max_depth=4, random_state=0))
    return pipeline.fit(training[FEATURES].to_pandas(), training["label"].to_numpy())
