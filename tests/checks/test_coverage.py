"""Each 95% interval must hold the truth in 93% of simulations.

The truth is the figure of a finite population, from which windows are drawn with replacement. The
quick run allows for its own noise; FIRETOWER_COVERAGE_TRIALS=2000 makes it sharp.
"""

import os
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy import stats

from firetower.checks.binning import CategoryBins, NumericBins
from firetower.checks.distances import measure
from firetower.checks.registry import applicable, assess, summarise, tallies_of
from firetower.checks.verdicts import Standard
from tests.support.monitored import completed, leaves, monitor_of, predictions

TRIALS = int(os.environ.get("FIRETOWER_COVERAGE_TRIALS", "60"))
CHECKS = ["performance", "calibration", "fairness"]


def assert_covered(truth, results):
    seen, held = Counter(), Counter()
    for result in results:
        found = dict(leaves(result))
        for path, true in truth.items():
            if true is not None and (low := found.get((*path, "low"))) is not None:
                seen[path] += 1
                held[path] += low - 1e-9 <= true <= found[(*path, "high")] + 1e-9
    assert len(seen) > 1
    short = {
        path: held[path] / count
        for path, count in seen.items()
        if stats.binom.cdf(held[path], count, 0.93) < 0.002
    }
    assert not short


def population(name):
    """Equal in every group, and exactly calibrated unless it is `skewed`."""
    if name in ("regression", "skewed", "multiclass"):
        table = predictions(name.replace("skewed", "regression"), 6000)
        if name == "skewed":
            noise = np.random.default_rng(0).lognormal(0, 0.8, len(table))
            table = table.with_columns(label=pl.col("prediction") + noise)
    else:
        positives = [1] * 14 + [2, 3, 5, 10, 30, 120] if name == "rare" else range(5, 200, 10)
        score = np.repeat(np.array(positives) / 200, 200)
        label = (np.arange(len(score)) % 200 < np.round(200 * score)).astype(int)
        table = pl.DataFrame({"x": score, "city": "Oslo", "score": score, "label": label})
    table = table.drop("id", "race", strict=False)
    return pl.concat(table.with_columns(race=pl.lit(race)) for race in "aaaaaabbbc")


@pytest.mark.parametrize(
    ("name", "rows", "weighted"),
    [
        ("binary", 60, False),
        ("binary", 400, True),
        ("rare", 400, False),
        ("rare", 1000, True),
        ("multiclass", 200, False),
        ("regression", 300, True),
        ("skewed", 300, False),
    ],
)
def test_performance_calibration_and_fairness(name, rows, weighted):
    task = {"rare": "binary", "skewed": "regression"}.get(name, name)
    table = population(name)
    monitor = monitor_of(task, table[::29], groups=["race"])
    everyone, baseline = completed(monitor, table), monitor.baseline
    names = applicable(baseline, tallies_of(CHECKS))

    def report(sample):
        summaries = summarise(baseline, sample, names)
        found = assess(baseline, summaries, start=None, end=None, now=0, checks=CHECKS).to_dict()
        for view in (found["calibration"], *found["calibration"].get("classes", {}).values()):
            # Regression bins move with the sample, so they have no fixed truth.
            view["curve"] = {p["bin"]: p for p in view["curve"] if task != "regression"}
        return found

    truth = {path[:-1]: value for path, value in leaves(report(everyone)) if path[-1] == "value"}
    # Rows of a low label are kept a fifth as often, and weigh five times as much.
    low = (table["label"] <= table["label"].median()).to_numpy() if weighted else False
    weights = np.where(low, 5.0, np.ones(len(table)))
    everyone, rng = everyone.with_facts(pl.Series("weight", weights)), np.random.default_rng(1)
    draws = rng.choice(len(table), (TRIALS, rows), p=(1 / weights) / (1 / weights).sum())
    assert_covered(truth, (report(everyone.take(drawn)) for drawn in draws))


@pytest.mark.parametrize("sizes", [(2000, 20), (200, 200), (1000, 5000)])
@pytest.mark.parametrize("shift", [0, 0.3, 2])
@pytest.mark.parametrize("shape", ["normal", "lognormal", "categories"])
def test_drift(shape, shift, sizes):
    normal = stats.norm.ppf((np.arange(50_000) + 0.5) / 50_000)
    before, after = (
        pl.Series(np.exp(x) if shape == "lognormal" else x) for x in (normal, normal + shift)
    )
    if shape == "categories":
        before, after = ((2 * x).round().clip(-5, 5).cast(int).cast(str) for x in (before, after))

    def figures(reference, current):
        bins = (CategoryBins if shape == "categories" else NumericBins)(
            reference, np.ones(len(reference))
        )
        return measure(bins, bins.histogram(current, np.ones(len(current))), Standard()).to_dict()

    whole = figures(before, after)
    truth = {
        (name,): whole[name]["value"] for name in ("ks", "wasserstein", "psi", "jensen_shannon")
    }
    rng = np.random.default_rng(2)
    samples = (
        [
            values.gather(rng.integers(0, 50_000, size))
            for values, size in zip((before, after), sizes, strict=True)
        ]
        for _ in range(TRIALS)
    )
    assert_covered(truth, (figures(*sample) for sample in samples))
