"""A13: labels that never come, with no `label_delay`, through the service."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.alerts import quiet, streams, untidy
from benchmarks.alerts.streams import DATASETS, STREAM_ROWS, Trial
from benchmarks.alerts.untidy import Untidiness
from benchmarks.harness import Row
from firetower.contract.alerts.incidents import Incident
from firetower.tables.values.microseconds import DAY


def lost(share: float) -> Untidiness:
    def untidiness(_: Trial, table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        comes = pl.Series(rng.random(len(table)) >= share)
        return table.with_columns(pl.when(comes).then("label_sent"))

    return untidiness


def _of_one_class(rng: np.random.Generator) -> pl.Expr:
    return pl.col("label") == int(rng.integers(2))


def one_class_lost(_: Trial, table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """All of its labels or half of them, from the first row or from the 5,000th."""
    hit = pl.Series(rng.random(len(table)) < rng.choice([0.5, 1]))
    begun = pl.col("changed") | bool(rng.integers(2))
    return table.with_columns(pl.when(~(_of_one_class(rng) & hit & begun)).then("label_sent"))


def half_lost_then_one_class(
    trial: Trial, table: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """All of the class's remaining labels, or a quarter of them, from the 5,000th row."""
    hit = pl.Series(rng.random(len(table)) < rng.choice([0.25, 1]))
    stopped = _of_one_class(rng) & hit & pl.col("changed")
    return lost(0.5)(trial, table.with_columns(pl.when(~stopped).then("label_sent")), rng)


def one_class_later(trial: Trial, table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    later = table.with_columns(pl.col("label_sent") + DAY * _of_one_class(rng))
    return lost(0.01)(trial, later, rng)


CASES = {f"{share:.0%} of labels never come": lost(share) for share in (0.01, 0.5)}
QUIET = {f"Nothing changes, and {work}": untidiness for work, untidiness in CASES.items()} | {
    "Labels of one class never come": one_class_lost,
    "Half of labels never come, and then one class's stop": half_lost_then_one_class,
    "One class's labels arrive a day later, and 1% never": one_class_later,
}


def unchanged(work: str, number: int) -> list[Incident]:
    trial = streams.trial(DATASETS[number % len(DATASETS)])
    (rng,) = streams.generators(1, "A13", work, number)
    table = QUIET[work](trial, untidy.scheduled(trial.draw(rng, STREAM_ROWS)), rng)
    with untidy.registered(trial) as model:
        *_, (_, incidents) = untidy.sent(model, table)
    return incidents


def missing_labels(count: int) -> Iterator[Row]:
    yield from untidy.against_tidy(CASES, count)
    for work in QUIET:
        yield quiet.false_alarms("A13", work, (unchanged(work, number) for number in range(count)))
