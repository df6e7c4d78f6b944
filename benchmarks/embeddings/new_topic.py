"""E1: the rows and the CPU time that it takes to find a tenth of rows from a new topic.

Both tools judge the same windows against the same reference, and no text is in a window twice.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from evidently.legacy.metrics.data_drift.embedding_drift_methods import model
from rich import box
from rich.table import Table

from benchmarks.alerts.streams import generators
from benchmarks.embeddings.corpora import DEFINITIONS, FORTUNES, Corpus, split
from benchmarks.harness import Row, duration
from firetower import Monitor
from firetower.stats.intervals import normal_quantile

_SIZES = (125, 250, 500, 1_000, 2_000, 4_000)
_NEW, _FOUND, _FALSE_ALARMS = 0.1, 0.8, 0.01
_BEFORE = 1_000
_CELLS = (
    ("Definitions, topics used in development", DEFINITIONS, DEFINITIONS.new[:3], 7),
    ("Definitions, held-out topics", DEFINITIONS, DEFINITIONS.new[3:], 4),
    ("Fortunes, a held-out corpus", FORTUNES, FORTUNES.new, 5),
)


def _window(
    pool: pl.DataFrame, new: pl.DataFrame, rows: int, rng: np.random.Generator
) -> pl.DataFrame:
    # A topic of under 400 rows fills less than a tenth of the largest window.
    added = new[rng.permutation(len(new))[: round(_NEW * rows)]]
    window = pl.concat([added, pool[rng.permutation(len(pool))[: rows - len(added)]]])
    return window[rng.permutation(rows)].select("embedding")


def _cpu(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def _ours(monitor: Monitor, window: pl.DataFrame) -> tuple[bool, float]:
    report, seconds = _cpu(partial(monitor.report, window, checks=["drift"]))
    return bool(report.drift["embedding"].drifted), seconds


def _theirs(reference: pl.DataFrame, window: pl.DataFrame) -> tuple[bool, float]:
    """Its default method, with the threshold on ROC AUC that gives our rate of false alarms.

    Under no change, that of its two test halves has Mann and Whitney's variance.
    """
    now, then = (
        pd.DataFrame(own["embedding"].to_numpy()).add_prefix("x") for own in (window, reference)
    )
    (auc, _, _), seconds = _cpu(partial(model(), now, then))
    error = np.sqrt((2 / len(window) + 2 / len(reference)) / 12)
    return bool(auc > 0.5 + normal_quantile(2 * _FALSE_ALARMS) * error), seconds


def _needed(found: Any) -> int | None:
    return next((size for size, own in zip(_SIZES, found, strict=True) if own >= _FOUND), None)


def _cell(
    name: str, corpus: Corpus, topics: tuple[str, ...], splits: int, rates: Table
) -> Iterator[Row]:
    table, changed, quiet, delays, fits = corpus.table(), [], [], [], []
    for rng in generators(splits, "E1", name):
        reference, pool = split(corpus, rng)
        monitor, registering = _cpu(partial(Monitor, reference.select("embedding")))
        fits.append(registering + _ours(monitor, pool.select("embedding")[:10])[1])

        def judged(new: pl.DataFrame, size: int) -> Any:
            window = _window(pool, new, size, rng)  # noqa: B023 - called within the iteration
            return _ours(monitor, window), _theirs(reference, window)  # noqa: B023

        quiet.append([judged(pool[:0], size) for size in _SIZES])
        for topic in topics:
            new = table.filter(topic=topic)
            changed.append([judged(new, size) for size in _SIZES])
            rows = min(_SIZES[-1], round(len(new) / _NEW), len(pool) - _BEFORE)
            stream = [pool.select("embedding")[:_BEFORE], _window(pool[_BEFORE:], new, rows, rng)]
            opened = [i.evidence["row"] - _BEFORE for i in monitor.replay(pl.concat(stream))]
            delays.append(min((row for row in opened if row > 0), default=np.inf))

    # Both by tool and size.
    found, seconds = np.mean(changed, axis=0)[..., 0].T, np.median(changed, axis=0)[..., 1].T
    alarms = np.array(quiet)[..., 0].sum(axis=(0, 1))
    for tool, own, count in zip(("Firetower", "Evidently"), found, alarms, strict=True):
        shares = (f"{share:.0%}" for share in own)
        rates.add_row(name, tool, *shares, f"{count:.0f} of {splits * len(_SIZES)}")
    ours, theirs = map(_needed, found)
    words = [f"{rows:,}" if rows else f"over {_SIZES[-1]:,}" for rows in (ours, theirs)]
    work = f"{name}: rows to find it in {_FOUND:.0%} of {len(changed)} trials"
    met = ours is not None and 2 * ours <= (theirs or _SIZES[-1])
    yield Row("E1", work, words[0], f"Evidently: {words[1]}", target="half the rows", met=met)
    at = [_SIZES.index(rows or _SIZES[-1]) for rows in (ours, theirs)]
    for work, own, peer, goal in (
        ("CPU time of the window that each needs", seconds[0, at[0]], seconds[1, at[1]], 10),
        ("CPU time of 1,000 rows", seconds[0, 3], seconds[1, 3], None),
        ("CPU time of registering, once", np.median(fits), None, None),
    ):
        yield Row(
            "E1",
            f"{name}: {work}",
            duration(own),
            f"Evidently: {duration(peer)}" if peer else "",
            peer and peer / own,
            f"at least {goal}×" if goal else "",
            bool(peer / own >= goal) if peer and goal else None,
        )
    opened = f"in {np.isfinite(delays).mean():.0%}, after a median of {np.median(delays):,.0f} rows"
    yield Row("E1", f"{name}: an incident opens in a stream", opened)


def run() -> Iterator[Row | Table]:
    sizes = (f"{size:,} rows" for size in _SIZES)
    rates = Table("Found in", "Tool", *sizes, "False alarms", box=box.MARKDOWN)
    for cell in _CELLS:
        yield from _cell(*cell, rates)
    yield rates
