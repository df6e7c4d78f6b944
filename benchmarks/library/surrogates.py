"""S16: a surrogate's explanations of a neural network, against shap's of the network itself."""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import shap
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from benchmarks.harness import Row, Timing, duration, faster
from firetower import Explainer

TRAINING_ROWS, REFERENCE_ROWS, ROWS = 15_000, 10_000, 5_000
PEER_ROWS, BACKGROUND = 100, 100


def on_cpu(work: Callable[[], Any], rows: int = 1) -> Timing:
    began = time.process_time()
    result = work()
    return Timing((time.process_time() - began) / rows, result)


def network(data: datasets.Dataset, table: pd.DataFrame) -> Pipeline:
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), data.categorical),
        remainder=StandardScaler(),
    )
    model = MLPClassifier((64, 32), early_stopping=True, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(encoder, model).fit(table[data.features], table[data.label])


def measure(data: datasets.Dataset) -> Iterator[Row]:
    table = data.table.sample(fraction=1, shuffle=True, seed=0).to_pandas()
    # shap's masker takes only numbers, so both sides get the categories as codes.
    table[data.categorical] = table[data.categorical].apply(lambda own: pd.factorize(own)[0])
    pipeline, table = network(data, table[:TRAINING_ROWS]), table[data.features].astype(float)
    reference, rows = table[TRAINING_ROWS:][:REFERENCE_ROWS], table[-ROWS:]

    def log_odds(values: Any) -> np.ndarray:
        found = pipeline.predict_proba(pd.DataFrame(values, columns=data.features))[:, 1]
        return logit(found.clip(1e-15, 1 - 1e-15))

    fitted = on_cpu(lambda: Explainer(pipeline, reference))
    explainer = fitted.result
    peer = shap.PermutationExplainer(log_odds, reference[:BACKGROUND].to_numpy(), seed=0)
    explainer.contributions(rows[:10])
    peer(rows[:1].to_numpy(), silent=True)
    ours = on_cpu(lambda: explainer.contributions(rows)[1], ROWS)
    theirs = on_cpu(lambda: peer(rows[:PEER_ROWS].to_numpy(), silent=True).values, PEER_ROWS)
    correlation = np.corrcoef(ours.result[:PEER_ROWS].ravel(), theirs.result.ravel())[0, 1]
    work = f"A network on {data.name}"
    yield Row(
        "S16",
        f"{work}: correlation with shap's values, {PEER_ROWS} rows",
        f"{correlation:.3f}",
        target="at least 0.95",
        met=bool(correlation >= 0.95),
    )
    yield faster("S16", f"{work}: CPU time a row", ours, ("PermutationExplainer", theirs), 1000)
    yield Row("S16", f"{work}: held-out fidelity", f"{explainer.fidelity.r2:.3f}")
    yield Row("S16", f"{work}: CPU time to query and fit, once", duration(fitted.seconds))


def run() -> Iterator[Row]:
    for load in (datasets.adult, datasets.taiwan):
        yield from measure(load())
