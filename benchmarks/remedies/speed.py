"""Remedies for a million labelled rows, beside the X-ray of the same rows."""

import statistics
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from benchmarks.alerts import streams
from benchmarks.deployment import WORKER, deploy
from benchmarks.harness import Row, Timing, duration, faster, in_turn
from benchmarks.remedies.which_remedy import one_segment
from firetower.client import Model

_ROWS = 1_000_000
_ALERTS = 3
_MOST_DELAY = 1.0


def run() -> Iterator[Row]:
    trial, rng = streams.trial("flights"), np.random.default_rng(0)
    table = pl.concat([trial.draw(rng, _ROWS // 2), one_segment(0.5, trial, rng)(_ROWS // 2)])
    monitor = trial.monitor
    ours, xray = in_turn(lambda: monitor.remedies(table), lambda: monitor.xray(table), repeats=2)
    assert ours.result.best.action == "retrain", ours.result.summary
    yield faster("R3", f"Remedies for {_ROWS:,} labelled rows", ours, ("Their X-ray", xray), 1)
    yield from _served(trial, table)


def _served(trial: streams.Trial, table: pl.DataFrame) -> Iterator[Row]:
    with deploy("PostgreSQL", automatic_jobs=False) as deployment:
        client = deployment.client
        model = client.register("big", trial.reference, trial.estimator)
        seconds = pl.duration(seconds=3 * pl.int_range(pl.len()))
        model.log(
            table.with_columns(timestamp=datetime(2024, 1, 1, tzinfo=UTC) + seconds), ids=False
        )
        model.wait(3600)

        def cpu(work: Callable[[], Any]) -> Timing:
            before = deployment.cpu_seconds()[WORKER]
            result = work()
            return Timing(deployment.cpu_seconds()[WORKER] - before, result)

        ours, xray = cpu(model.remedies), cpu(lambda: model.xray(logged=True))
        assert ours.result.best.action == "retrain", ours.result.summary
        work = "The same from PostgreSQL, in the CPU time of the worker and its job"
        yield faster("R3", work, ours, ("Their X-ray", xray), 1)

        small = trial.reference[:2000]
        alerted = [client.register(f"alerted-{number}", small) for number in range(2 * _ALERTS)]
        for each in alerted:
            each.wait()
        faulty = trial.pool[:500].with_columns(pl.lit(None).alias(trial.features[0]))
        alone, beside = [_until_alerted(each, faulty) for each in alerted[:_ALERTS]], []
        for each in alerted[_ALERTS:]:
            job = model.start_remedies()  # the same one, while that runs
            while model.job(job.id).state == "queued":
                time.sleep(0.05)
            beside.append(_until_alerted(each, faulty))
    usual, busy = statistics.median(alone), statistics.median(beside)
    yield Row(
        "R3",
        "A fault's rows until its incident, while that job runs, one worker",
        f"Median {duration(busy)} of {_ALERTS}",
        f"Alone: median {duration(usual)}",
        busy / usual,
        f"at most {_MOST_DELAY:g} s longer",
        busy <= usual + _MOST_DELAY,
    )


def _until_alerted(model: Model, faulty: pl.DataFrame) -> float:
    started = time.perf_counter()
    model.log(faulty, ids=False)
    while not model.incidents(open_only=True):
        assert time.perf_counter() - started < 120
        time.sleep(0.05)
    return time.perf_counter() - started
