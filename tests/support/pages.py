"""A model whose every name is hostile markup, and a visitor without a browser."""

from contextlib import contextmanager

import httpx
import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.support import loans

FEATURE = '<img src=x onerror="window.hit=1">/в'
CATEGORY = "<a href='/x'>北</a>\"&amp;"
GROUP = "</script><b>%{x}</b>\\ أ"
ID = '../<i>a</i>"?#&id='
OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}


def hostile(table):
    return table.with_columns(
        pl.col("region").replace("north", CATEGORY), pl.col("sex").replace("f", GROUP)
    ).rename({"debt": FEATURE})


def fitted(estimator, table):
    features = ["income", FEATURE, "region"]
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    return make_pipeline(encoder, estimator).fit(
        table[features].to_pandas(), table["label"].to_numpy()
    )


def rows(count, seed, task="binary"):
    table = hostile(loans.loans(count, seed))
    noisy = table["score"].to_numpy() + np.random.default_rng(seed).normal(0, 0.1, count)
    labels = {
        "binary": table["label"],
        "regression": noisy,
        "multiclass": np.array(["low", CATEGORY, "high"])[np.digitize(noisy, [0.35, 0.65])],
    }
    return table.drop("score").with_columns(id=ID + pl.col("id"), label=pl.Series(labels[task]))


@contextmanager
def visitor(url, token=None):
    with httpx.Client(base_url=url, headers=OWN_PAGE, trust_env=False, timeout=300) as http:
        if token:
            assert http.post("/sign-in", data={"token": token}).status_code == 303
        yield http
