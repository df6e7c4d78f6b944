"""A13: the changes of A3 and A4, sent in order of arrival by senders that are not tidy.

Requests go through the service's ingest, database and workers. Only the clock is simulated, so that
days pass in seconds. A delay counts the rows that had been sent when the incident could be read.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from benchmarks.alerts import concept, inputs, quiet, streams
from benchmarks.alerts.streams import DATASETS, ORDINARY_ROWS, SCENARIO_ROWS, Trial
from benchmarks.harness import Row
from firetower.contract.alerts.incidents import Incident
from firetower.tables.values.microseconds import DAY, MINUTE, SECOND
from tests.support.stores import NOW, Handle, open_store

PACE = 10 * SECOND
_DAY_ROWS = DAY // PACE
_ROW = pl.int_range(pl.len())
_BOOKKEEPING = ("sent", "label_sent", "changed")

Untidiness = Callable[[Trial, pl.DataFrame, np.random.Generator], pl.DataFrame]
"""Edits a tidy stream. Beside the model's columns, that has `id`, `timestamp`, whether the row is
`changed`, and when it and its label are `sent` and `label_sent` (null for never), in microseconds.
"""


@dataclass(frozen=True)
class Planted:
    table: pl.DataFrame
    shows: Callable[[Incident], bool]
    needs_labels: bool


def _changed_labels(change: concept.Change, trial: Trial, rng: np.random.Generator) -> Planted:
    table, _ = concept.changed_stream(trial, change, rng)
    return Planted(table, lambda incident: incident.kind == "concept_drift", needs_labels=True)


def _broken_feature(work: str, trial: Trial, rng: np.random.Generator) -> Planted:
    kind, fault = inputs.BREAKS[work]
    names = {"numeric": trial.numeric, "categorical": trial.categorical}.get(kind, trial.features)
    feature, table = names[rng.integers(len(names))], trial.draw(rng, streams.STREAM_ROWS)
    values = table[feature] if feature in trial.categorical else table[feature].cast(pl.Float64)
    values = pl.concat([values[:ORDINARY_ROWS], fault(values[ORDINARY_ROWS:], rng)])
    table = table.with_columns(values, pl.when(_ROW < ORDINARY_ROWS).then("score"))
    return Planted(table, lambda i: bool(inputs.naming([i], feature, 0)), needs_labels=False)


def planted(target: str, number: int) -> tuple[Trial, Planted, np.random.Generator]:
    """The streams of A3 or A4 take its changes, and the data sets, in turn."""
    (rng,) = streams.generators(1, "A13", target, number)
    if target == "A3":
        turn, which = divmod(number, len(concept.CHANGES))
        trial = streams.trial(DATASETS[(turn + which) % len(DATASETS)])
        return trial, _changed_labels(list(concept.CHANGES.values())[which], trial, rng), rng
    trial = streams.trial(DATASETS[number % len(DATASETS)])
    return trial, _broken_feature(list(inputs.BREAKS)[number % len(inputs.BREAKS)], trial, rng), rng


def tidy(_: Trial, table: pl.DataFrame, __: np.random.Generator) -> pl.DataFrame:
    return table


def scheduled(table: pl.DataFrame) -> pl.DataFrame:
    """Each row is sent as it is made, and its label a second later."""
    time = NOW + PACE * _ROW
    return table.with_columns(
        id=_ROW, timestamp=time, sent=time, label_sent=time + SECOND, changed=_ROW >= ORDINARY_ROWS
    )


@contextmanager
def registered(trial: Trial) -> Iterator[Handle]:
    with (
        tempfile.TemporaryDirectory(prefix="firetower-bench-") as folder,
        open_store(f"sqlite:///{folder}/firetower.db") as store,
    ):
        groups = streams.dataset(trial.name).groups
        yield Handle(store, trial.reference, trial.estimator, groups=groups)


def _deliveries(end: int) -> Iterator[int]:
    """Every 1,000 rows before the change. Then every 50, or a fifth of the rows since, and at
    each midnight of either time zone."""
    rows = 0
    while NOW + PACE * rows <= end:
        since = rows - ORDINARY_ROWS
        midnight = rows + min(_DAY_ROWS - each % _DAY_ROWS for each in (rows, since))
        rows = min(rows + (1_000 if since < 0 else max(since // 250, 1) * 50), midnight)
        # With the row that ends the last step, and its label.
        yield NOW + PACE * rows + SECOND


def sent(model: Handle, table: pl.DataFrame) -> Iterator[tuple[int, list[Incident]]]:
    """After each delivery, its time and the incidents so far."""
    table, before = table.sort("sent", maintain_order=True), 0
    instant = pl.col("timestamp").cast(pl.Datetime("us", "UTC"))
    for now in _deliveries(table.select(pl.max_horizontal("sent", "label_sent").max()).item()):
        rows, labels = (
            table.filter(pl.col(name).is_between(before, now, closed="right"))
            for name in ("sent", "label_sent")
        )
        if len(rows):
            model.log(rows.drop("label", *_BOOKKEEPING).with_columns(instant), now)
        if len(labels):
            known_at = pl.col("label_sent").cast(pl.Datetime("us", "UTC"))
            model.label(labels.select("id", "label", labelled_at=known_at), now)
        statuses = model.work(now).status().detectors
        if failed := {name: s.reason for name, s in statuses.items() if s.state == "failed"}:
            raise RuntimeError(f"Detectors failed: {failed}")
        yield now, model.store.incidents.page(model.name, limit=1_000)[0]
        before = now


@cache
def delay(target: str, number: int, untidiness: Untidiness) -> int:
    """In changed rows; for a change in the labels, in those that had a label."""
    trial, change, rng = planted(target, number)
    table = untidiness(trial, scheduled(change.table), rng)
    changed = table.filter("changed")
    times = changed["label_sent" if change.needs_labels else "sent"]
    early: set[str] = set()
    with registered(trial) as model:
        for now, incidents in sent(model, table):
            found = {incident.id for incident in incidents if change.shows(incident)}
            if (changed["sent"] <= now).sum() <= 1:
                early = found
            elif found - early:
                return int((times <= now).sum())
    return SCENARIO_ROWS


def against_tidy(cases: Mapping[str, Untidiness], count: int) -> Iterator[Row]:
    for target in ("A3", "A4"):
        usual = np.array([delay(target, number, tidy) for number in range(count)])
        for work, untidiness in cases.items():
            delays = np.array([delay(target, number, untidiness) for number in range(count)])
            ratio = float(np.median(delays) / np.median(usual))
            within = np.mean(delays <= 2 * usual)
            yield Row(
                "A13",
                f"{target} when {work}, {count} streams",
                f"{np.median(delays):,.0f} rows; within 2× in {within:.0%}",
                f"Tidy: {np.median(usual):,.0f} rows",
                ratio,
                "at most 2×",
                ratio <= 2,
            )


def backfilled(trial: Trial, table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Healthy rows of last year come just after the change, and would wash its evidence out."""
    at = NOW + PACE * (ORDINARY_ROWS + 25)
    old = trial.draw(rng, ORDINARY_ROWS).with_columns(
        id=-1 - _ROW,
        timestamp=NOW - 365 * DAY + _ROW * (365 * DAY // ORDINARY_ROWS),
        sent=pl.lit(at),
        label_sent=pl.lit(at),
        changed=pl.lit(False),
    )
    return pl.concat([table, old], how="vertical_relaxed")


def two_clocks(_: Trial, table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    fast = pl.Series(rng.integers(2, size=len(table)))
    return table.with_columns(pl.col("timestamp") + 5 * MINUTE * fast)


def dates_only(_: Trial, table: pl.DataFrame, __: np.random.Generator) -> pl.DataFrame:
    return table.with_columns(pl.col("timestamp") // DAY * DAY)


CASES: dict[str, Untidiness] = {
    "last year is backfilled midway": backfilled,
    "two senders' clocks are 5 minutes apart": two_clocks,
}


def _dates_from_the_change(_: Trial, table: pl.DataFrame, __: np.random.Generator) -> pl.DataFrame:
    """The sender's time zone puts midnight at the change."""
    return table.with_columns((pl.col("timestamp") - PACE * ORDINARY_ROWS) // DAY * DAY)


def _day_shuffled(_: Trial, table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Full timestamps, but like dates they do not say which of the first day's rows came last."""
    order = np.r_[rng.permutation(_DAY_ROWS), _DAY_ROWS : len(table)]
    return table.with_columns(pl.col("id", "timestamp", "sent", "label_sent").gather(order))


def by_the_end_of_the_day(count: int) -> Iterator[Row]:
    """Of the day on which the change began, in every stream."""

    def found(target: str, untidiness: Untidiness, rows: int) -> int:
        # The next day's first row shows that a day has ended.
        return sum(delay(target, number, untidiness) <= rows + 1 for number in range(count))

    for target in ("A3", "A4"):
        for begins, untidiness, rows, name, control in (
            ("at midnight", _dates_from_the_change, _DAY_ROWS, "Tidy", tidy),
            ("at 14:00", dates_only, _DAY_ROWS - ORDINARY_ROWS, "The day shuffled", _day_shuffled),
        ):
            in_time = found(target, untidiness, rows)
            yield Row(
                "A13",
                f"{target} {begins} when timestamps are dates only, {count} streams",
                f"{in_time} that day; {found(target, untidiness, rows + _DAY_ROWS)} by the next",
                f"{name}: {found(target, control, rows)} that day",
                target="all by the end of that day's rows",
                met=in_time == count,
            )


def _drifted_backfill(trial: Trial, table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    old = pl.col("id") < 0
    return backfilled(trial, table, rng).with_columns(
        label=pl.when(old).then(1 - pl.col("label")).otherwise("label"),
        **{trial.features[0]: pl.when(~old).then(trial.features[0])},
    )


def unchanged(cases: Mapping[str, Untidiness], count: int) -> Iterator[Row]:
    def incidents(number: int, untidiness: Untidiness) -> list[Incident]:
        (rng,) = streams.generators(1, "A13 unchanged", number)
        trial = streams.trial(DATASETS[number % len(DATASETS)])
        table = untidiness(trial, scheduled(trial.draw(rng, streams.STREAM_ROWS)), rng)
        with registered(trial) as model:
            return list(sent(model, table))[-1][1]

    for work, untidiness in cases.items():
        outcomes = (incidents(number, untidiness) for number in range(count))
        yield quiet.false_alarms("A13", f"Nothing changes when {work}", outcomes)


def untidy_streams(count: int) -> Iterator[Row]:
    yield from against_tidy(CASES, count)
    yield from by_the_end_of_the_day(count)
    calm: dict[str, Untidiness] = {
        "last year's faults are backfilled": _drifted_backfill,
        "clocks are 5 minutes apart": two_clocks,
        "timestamps are dates only": dates_only,
    }
    yield from unchanged(calm, count)
