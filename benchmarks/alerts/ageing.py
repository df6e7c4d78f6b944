"""A16: estimated performance once most features have aged, as sensors do."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.alerts import streams
from benchmarks.alerts.inputs import shifted_stream
from benchmarks.alerts.streams import DATASETS, ORDINARY_ROWS, Trial
from benchmarks.datasets import Dataset
from benchmarks.harness import Row
from firetower.contract.results.base import Estimate

_ROWS = (500, 5_000)
_SENSORS, _SENSOR_ROWS = 128, 12_000


def sensors() -> Trial:
    """Many features that read the same few quantities."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(_SENSOR_ROWS, 6))
    readings = causes @ rng.normal(size=(6, _SENSORS)) + rng.normal(size=(_SENSOR_ROWS, _SENSORS))
    names = [f"sensor_{index}" for index in range(_SENSORS)]
    label = causes[:, 0] + causes[:, 1] * causes[:, 2] / 2 + rng.normal(0, 0.3, _SENSOR_ROWS) > 0
    table = pl.DataFrame(readings, names).with_columns(label=label.astype(np.int64))
    data = Dataset("sensors", table, "label", names, [], [])
    return streams.prepare(data, streams.random_thirds(table, 0), 0)


def aged(trial: Trial, table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Most numbers gain an offset and noise of 1 to 5 standard deviations, and are scored again."""
    count = rng.integers(len(trial.numeric) // 2, len(trial.numeric)) + 1
    size = rng.uniform(1, 5)
    table = table.with_columns(
        table[name] + size * trial.pool[name].std() * rng.normal(rng.choice([-1, 1]), 1, len(table))
        for name in rng.choice(trial.numeric, count, replace=False)
    )
    inputs = table.select(trial.estimator.feature_names_in_).to_pandas()
    return table.with_columns(score=trial.estimator.predict_proba(inputs)[:, 1])


def _estimates(trial: Trial, table: pl.DataFrame) -> list[tuple[Estimate, float]]:
    report = trial.monitor.report(table.drop("label"), checks=["estimated_performance"])
    return [
        (report.estimated_performance.accuracy, 1 - streams.errors(table).mean()),
        (report.estimated_performance.roc_auc, roc_auc_score(table["label"], table["score"])),
    ]


def aged_inputs(count: int) -> Iterator[Row]:
    for trial in (*map(streams.trial, DATASETS), sensors()):
        honest, withheld, defined = [], [], []
        for number, rng in enumerate(streams.generators(count, "A16", trial.name)):
            rows = _ROWS[number % len(_ROWS)]
            figures = _estimates(trial, aged(trial, trial.draw(rng, rows), rng))
            withheld.append(all(each.value is None for each, _ in figures))
            honest.append(
                all(
                    "reference supports" in each.reason
                    if each.value is None
                    else each.low <= truth <= each.high
                    for each, truth in figures
                )
            )
            shifted = shifted_stream(trial, rng)[1].slice(ORDINARY_ROWS, rows)
            defined.append(all(each.value is not None for each, _ in _estimates(trial, shifted)))
        yield Row(
            "A16",
            f"Most features age, {trial.name}, {count} streams",
            f"covered or undefined in {np.mean(honest):.0%} "
            f"(undefined in {np.mean(withheld):.0%}); under A2 defined in {np.mean(defined):.0%}",
            target="covered or undefined in 90%; under A2 always defined",
            met=bool(np.mean(honest) >= 0.9 and all(defined)),
        )
