"""Two versions' predictions whose true difference is known, for the gate's trials and tests."""

from functools import cache

import numpy as np
import polars as pl
from scipy import optimize, special
from sklearn.metrics import roc_auc_score

from firetower import Monitor
from firetower.contract.results.gate import Verdict

TASKS = ("binary", "multiclass", "regression")
CLASSES = ("low", "middle", "high")
GROUPS = ["sex", "race", "region"]
NOISE = 0.2
"""Each version's own error, beside a signal of 1. Their outputs correlate at 0.96."""


def population(task: str, rows: int, rng: np.random.Generator) -> tuple[pl.DataFrame, np.ndarray]:
    """Rows and their signal. Groups differ in it, and the smallest holds 0.2% of the rows."""
    race = rng.choice(6, rows, p=[0.6, 0.25, 0.1, 0.04, 0.008, 0.002])
    sex = rng.integers(2, size=rows)
    signal = rng.normal(size=(rows, 3 if task == "multiclass" else 1))
    signal[:, 0] += 0.3 * (sex - 0.5) + 0.2 * (race == 1)
    if task == "binary":
        label = (rng.random(rows) < special.expit(signal[:, 0] - 1.4)).astype(int)
    elif task == "multiclass":
        label = pl.Series(CLASSES).gather((signal + rng.gumbel(size=signal.shape)).argmax(axis=1))
    else:
        label = 10 + signal[:, 0] + rng.standard_t(5, rows)
    columns = {
        "id": np.arange(rows),
        "timestamp": 1_700_000_000 + 60 * np.arange(rows),
        "x": signal[:, 0],
        "sex": pl.Series(["F", "M"]).gather(sex),
        "race": pl.Series(list("abcdef")).gather(race),
        "region": pl.Series([f"r{n}" for n in range(12)]).gather(rng.integers(12, size=rows)),
        "label": label,
    }
    return pl.DataFrame(columns), signal


def outputs(task: str, signal: np.ndarray, noise: float, rng: np.random.Generator) -> dict:
    seen = (signal + noise * rng.normal(size=signal.shape)) / (1 + noise**2)
    if task == "multiclass":
        scores = special.softmax(seen, axis=1).T
        return {f"score_{name}": own for name, own in zip(CLASSES, scores, strict=True)}
    if task == "binary":
        return {"score": special.expit(seen[:, 0] - 1.4)}
    return {"prediction": 10 + seen[:, 0]}


@cache
def noise_for(task: str, margins: float, rows: int = 400_000) -> float:
    """With which a version is worse by so many margins, as scikit-learn measures it."""
    table, signal = population(task, rows, np.random.default_rng(1))

    def loss(noise: float) -> float:
        """In default margins."""
        found = outputs(task, signal, noise, np.random.default_rng(2))
        if task == "regression":
            return float(np.sqrt(((table["label"] - found["prediction"]) ** 2).mean()))
        truths = [1] if task == "binary" else CLASSES
        pairs = zip(truths, found.values(), strict=True)
        return -np.mean([roc_auc_score(table["label"] == truth, own) for truth, own in pairs])

    usual = loss(NOISE)
    goal = usual + margins * (0.02 * usual if task == "regression" else 0.01)
    return (
        optimize.brentq(lambda noise: loss(noise) - goal, NOISE, 1, xtol=1e-3) if margins else NOISE
    )


def versions(task: str, rows: int, seed: int, noise: float = NOISE) -> list[pl.DataFrame]:
    rng = np.random.default_rng([seed, rows])
    table, signal = population(task, rows, rng)
    return [table.with_columns(**outputs(task, signal, own, rng)) for own in (NOISE, noise)]


def verdict(task: str, a: pl.DataFrame, b: pl.DataFrame, margin=None, **options) -> Verdict:
    options = {"task": task, "features": ["x"], "groups": GROUPS} | options
    return Monitor(a, **options).verdict(b, margin=margin)
