"""S4: every drift and quality figure of 100,000 rows of 50 features, against Scouter's PSI."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Row, faster, in_turn, peer
from firetower import Monitor

ROWS = 100_000


def table(seed: int, shift: float) -> pl.DataFrame:
    """20 normal, 10 log-normal, 10 uniform and 10 categorical columns."""
    rng = np.random.default_rng(seed)
    columns = {f"normal{i}": rng.normal(shift * i / 20, 1, ROWS) for i in range(20)}
    columns |= {f"skewed{i}": rng.lognormal(shift * i / 10, 1, ROWS) for i in range(10)}
    columns |= {f"uniform{i}": rng.uniform(0, 100 + shift * i, ROWS) for i in range(10)}
    for i in range(10):
        odds = np.arange(1.0, 4 + 3 * i) ** (shift - 1)
        names = [f"level_{level}" for level in range(len(odds))]
        columns[f"category{i}"] = rng.choice(names, ROWS, p=odds / odds.sum())
    return pl.DataFrame(columns)


def run() -> Iterable[Row]:
    reference, current = table(1, 0.0), table(2, 0.3)
    monitor = Monitor(reference)
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "reference.parquet"), Path(folder, "current.parquet")
        reference.write_parquet(paths[0])
        current.write_parquet(paths[1])
        script = Path(__file__).parents[1] / "peers" / "scouter_drift.py"
        with peer("scouter").start(script, *paths) as work:
            ours, theirs = in_turn(
                lambda: monitor.report(current, checks=["drift"]), work, repeats=9, weigh=True
            )
    np.testing.assert_allclose(
        [ours.result.drift[name].psi.value for name in current.columns],
        [theirs.result[name] for name in current.columns],
        rtol=0.01,
        atol=1e-4,
    )
    work_done = "All drift statistics, 100,000 rows × 50 features"
    yield faster("S4", work_done, ours, ("Scouter, PSI alone", theirs), 3)
