"""A feature of many categories, most of them rare, in which nothing changes: A14."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.alerts import streams
from benchmarks.alerts.quiet import false_alarms
from benchmarks.harness import Row
from firetower import Monitor
from firetower.contract.alerts.incidents import Incident

CATEGORIES = (200, 1_000, 10_000)
REFERENCE_ROWS = (1_000, 5_000, 20_000)
REPORTED_ROWS = (200, 1_000, 5_000, streams.STREAM_ROWS)
_EXPONENTS = (0.7, 1.5)
_START, _DAY, _REFERENCE_DAYS = 1_600_000_000, 86_400, 30


@dataclass(frozen=True)
class Outcome:
    incidents: list[Incident]
    drifted: list[bool]
    """For each of `REPORTED_ROWS`."""
    drifted_from_itself: bool


def zipf_table(rng: np.random.Generator, categories: int, rows: int) -> pl.DataFrame:
    """The label depends on `item` and on `x`. The score knows both, and is calibrated."""
    chances = np.arange(1, categories + 1) ** -rng.uniform(*_EXPONENTS)
    items, x = rng.choice(categories, rows, p=chances / chances.sum()), rng.normal(size=rows)
    score = expit(x - 1 + rng.normal(0, 0.7, categories)[items])
    names = pl.Series([f"item {number}" for number in rng.permutation(categories)])
    label = (rng.random(rows) < score).astype(int)
    return pl.DataFrame({"item": names.gather(items), "x": x, "score": score, "label": label})


def outcome(rng: np.random.Generator, categories: int, known: int, *, timed: bool) -> Outcome:
    """With a reference of its own, of `known` rows."""
    table = zipf_table(rng, categories, known + streams.STREAM_ROWS)
    if timed:
        seconds = pl.int_range(pl.len()) * _REFERENCE_DAYS * _DAY // known
        table = table.with_columns(timestamp=_START + seconds)
    reference, live = table[:known], table[known:]
    monitor = Monitor(reference, features=["item", "x"])

    def drifted(rows: pl.DataFrame) -> bool:
        report = monitor.report(rows, checks=["drift"])
        if (verdict := report.drift["item"].drifted) is None:
            raise RuntimeError(f"The feature was not judged: {report.checks['drift']}")
        return verdict

    incidents = monitor.replay(live)
    if failed := {name: s.reason for name, s in incidents.detectors.items() if s.state == "failed"}:
        raise RuntimeError(f"Detectors failed: {failed}")
    return Outcome(incidents, [drifted(live[:rows]) for rows in REPORTED_ROWS], drifted(reference))


def unchanged(count: int) -> Iterator[Row]:
    """`count` streams for each size of the reference and of the feature. Half have times."""
    for known in REFERENCE_ROWS:
        found = [
            outcome(rng, categories, known, timed=bool(number % 2))
            for categories in CATEGORIES
            for number, rng in enumerate(streams.generators(count, "A14", categories, known))
        ]
        work = f"{CATEGORIES[0]} to {CATEGORIES[-1]:,} categories, a reference of {known:,} rows"
        yield false_alarms("A14", work, (one.incidents for one in found))
        drifted = np.mean([one.drifted for one in found], axis=0)
        itself = sum(one.drifted_from_itself for one in found)
        by_size = (f"{p:.1%} of {n:,} rows" for p, n in zip(drifted, REPORTED_ROWS, strict=True))
        yield Row(
            "A14",
            f"{work}, reports",
            f"drifted in {', '.join(by_size)}; from itself in {itself}",
            target="at most 2%, and never from itself",
            met=bool(drifted.max() <= 0.02 and not itself),
        )
