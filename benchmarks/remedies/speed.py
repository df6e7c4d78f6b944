"""Remedies for a million labelled rows, beside the X-ray of the same rows."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.alerts import streams
from benchmarks.harness import Row, faster, in_turn
from benchmarks.remedies.which_remedy import one_segment

_ROWS = 1_000_000


def run() -> Iterator[Row]:
    trial, rng = streams.trial("flights"), np.random.default_rng(0)
    table = pl.concat([trial.draw(rng, _ROWS // 2), one_segment(0.5, trial, rng)(_ROWS // 2)])
    monitor = trial.monitor
    ours, xray = in_turn(lambda: monitor.remedies(table), lambda: monitor.xray(table), repeats=2)
    assert ours.result.best.action == "retrain", ours.result.summary
    yield faster("R3", f"Remedies for {_ROWS:,} labelled rows", ours, ("Their X-ray", xray), 1)
