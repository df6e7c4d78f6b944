"""Trials in which nothing changes, so that every incident is a false alarm: A1, A6, A8 and A9."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.alerts import streams
from benchmarks.alerts.streams import DATASETS, ORDINARY_ROWS, STREAM_ROWS, Trial
from benchmarks.harness import Row
from firetower import Monitor
from firetower.contract.alerts.incidents import Incident

_SPLITS = 10
_LONG_ROWS = 500_000
_START, _DAY = 1_600_000_000, 86_400
_NIGHT_ROWS = 2_500
_RARE = 0.003

Scenario = Callable[[Trial, np.random.Generator], list[Incident]]


def false_alarms(
    id: str, work: str, outcomes: Iterable[list[Incident]], most: float = 0.02, peer: str = ""
) -> Row:
    found = list(outcomes)
    loud = np.mean([any(i.severity != "info" for i in incidents) for incidents in found])
    at_all = np.mean([bool(incidents) for incidents in found])
    kinds = Counter(incident.kind for incidents in found for incident in incidents)
    detail = "".join(f"; {count} {kind}" for kind, count in kinds.most_common())
    return Row(
        id,
        f"{work}, {len(found):,} streams",
        f"above info in {loud:.1%}, any in {at_all:.1%}{detail}",
        peer,
        target=f"at most {most:.0%} and 10%",
        met=bool(loud <= most and at_all <= 0.1),
    )


def _splits() -> list[Trial]:
    return [streams.trial(DATASETS[n % 3], n // 3) for n in range(_SPLITS)]


def unchanged(count: int) -> Iterator[Row]:
    outcomes, errors = [], []
    for split, trial in enumerate(_splits()):
        for number, rng in enumerate(streams.generators(count, "A1", split)):
            table = trial.draw(rng, STREAM_ROWS)
            outcomes.append(streams.replay(trial, table))
            if number % _SPLITS == 0:
                errors.append(streams.errors(table))
    alarmed = np.mean(list(map(bool, streams.adwin_alarms(errors))))
    peer = f"ADWIN: {alarmed:.0%} of {len(errors)}"
    yield false_alarms("A1", "Nothing changes", outcomes, peer=peer)
    long = (
        streams.replay(trial, trial.draw(rng, _LONG_ROWS))
        for split, trial in enumerate(_splits())
        for rng in streams.generators(max(count // _SPLITS, 1), "A1 long", split)
    )
    yield false_alarms("A1", f"Nothing changes in {_LONG_ROWS:,} rows", long, most=0.05)


def _labels_apart(
    trial: Trial, rng: np.random.Generator, known_at: Callable[[pl.Expr, pl.Expr], pl.Expr]
) -> list[Incident]:
    """A prediction a minute. `known_at` takes its time and whether its class is the late one."""
    row = pl.int_range(pl.len())
    table = trial.draw(rng, STREAM_ROWS).with_columns(id=row, timestamp=_START + 60 * row)
    late = pl.col("label") == int(rng.integers(2))
    labels = table.select("id", "label", labelled_at=known_at(pl.col("timestamp"), late))
    return streams.replay(trial, table.drop("label"), labels)


def labels_by_outcome(trial: Trial, rng: np.random.Generator) -> list[Incident]:
    return _labels_apart(trial, rng, lambda time, late: time.max() + late.rank("ordinal"))


def one_class_later(trial: Trial, rng: np.random.Generator) -> list[Incident]:
    return _labels_apart(trial, rng, lambda time, late: time + 60 + 7 * _DAY * late)


def _nightly(trial: Trial, rng: np.random.Generator, by: str) -> list[Incident]:
    night = _START + _DAY * (pl.int_range(pl.len()) // _NIGHT_ROWS)
    rows = rng.integers(len(trial.pool), size=(STREAM_ROWS // _NIGHT_ROWS, _NIGHT_ROWS))
    order = trial.pool[by].arg_sort().to_numpy()
    table = trial.pool[order[np.sort(rows).ravel()]].with_columns(timestamp=night)
    return streams.replay(trial, table)


def batches_by_feature(trial: Trial, rng: np.random.Generator) -> list[Incident]:
    return _nightly(trial, rng, trial.features[rng.integers(5)])


def batches_by_score(trial: Trial, rng: np.random.Generator) -> list[Incident]:
    return _nightly(trial, rng, "score")


def _cell(id: str, work: str, scenario: Scenario, count: int) -> Row:
    outcomes = (
        scenario(streams.trial(name), rng)
        for name in DATASETS
        for rng in streams.generators(count, work, name)
    )
    return false_alarms(id, work, outcomes)


def biased_labels(count: int) -> Iterator[Row]:
    yield _cell("A6", "Labels arrive sorted by outcome", labels_by_outcome, count)
    yield _cell("A6", "One class's labels arrive a week later", one_class_later, count)


def sorted_batches(count: int) -> Iterator[Row]:
    yield _cell("A8", "Nightly batches sorted by a feature", batches_by_feature, count)
    yield _cell("A8", "Nightly batches sorted by score", batches_by_score, count)


def rare_trial(trial: Trial, rng: np.random.Generator) -> Trial:
    """The same rows and ranking, with 0.3% positives and as many positive decisions.

    A positive keeps its label by chance, so the score, scaled alike, stays calibrated.
    """
    keep = _RARE / float(np.mean(trial.reference["label"].to_numpy()))
    reference, pool = (
        table.with_columns(
            label=pl.col("label") * pl.Series(rng.random(len(table)) < keep),
            score=pl.col("score") * keep,
        )
        for table in (trial.reference, trial.pool)
    )
    threshold = np.quantile(reference["score"].to_numpy(), 1 - _RARE)
    monitor = Monitor(reference, threshold=threshold, categorical=trial.categorical)
    return replace(trial, monitor=monitor, reference=reference, pool=pool)


def tripled_decisions(trial: Trial, rng: np.random.Generator) -> int | None:
    """The rows from the change to a `prediction_drift` above info."""
    decided = (trial.pool["score"] >= trial.monitor.schema.threshold).to_numpy()
    odds = 3 * (1 - decided.mean()) / (1 - 3 * decided.mean())
    changed = trial.draw(rng, streams.SCENARIO_ROWS, np.where(decided, odds, 1.0))
    incidents = streams.replay(trial, pl.concat([trial.draw(rng, ORDINARY_ROWS), changed]))
    rows = (
        i.evidence["row"]
        for i in incidents
        if i.kind == "prediction_drift" and i.severity != "info"
    )
    return next((row - ORDINARY_ROWS for row in rows if row > ORDINARY_ROWS), None)


def rare_positives(count: int) -> Iterator[Row]:
    quiet, delays = [], []
    for name in DATASETS:
        trial = rare_trial(streams.trial(name), *streams.generators(1, "A9", name))
        for rng in streams.generators(count, "A9 streams", name):
            quiet.append(streams.replay(trial, trial.draw(rng, STREAM_ROWS)))
            delays.append(tripled_decisions(trial, rng))
    yield false_alarms("A9", "0.3% positives, and nothing changes", quiet)
    found = np.mean([delay is not None for delay in delays])
    median = np.median([delay or streams.SCENARIO_ROWS for delay in delays])
    yield Row(
        "A9",
        f"Positive decisions triple from 0.3%, {len(delays)} streams",
        f"found in {found:.0%}, after a median of {median:,.0f} rows",
        target="prediction_drift above info in 95%",
        met=bool(found >= 0.95),
    )
