"""Saved states and summaries keep their meaning when NumPy or Polars changes its seeded streams."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import firetower
from firetower import Monitor
from firetower.checks.evaluation import fingerprints
from firetower.tables.sampling import drawn_positions, fixed_stream
from tests.support.traffic import ROW, Worker, changed, forest, traffic


def test_the_draws_are_those_that_stored_states_were_gathered_under():
    """These came from `default_rng(0)` of NumPy 2.4, which release 0.1.0 called."""
    assert fixed_stream().random_sample(2).tolist() == [0.6369616873214543, 0.2697867137638703]
    assert fixed_stream().permutation(10).tolist() == [4, 6, 2, 7, 3, 5, 9, 0, 8, 1]
    assert drawn_positions(100, 5).tolist() == [26, 30, 50, 61, 81]
    sums = {
        (10_000, 5_000): 25_098_394,
        (10_001, 200): 1_064_296,
        (10_001, 201): 1_076_201,
        (40_000_000, 20_000): 399_418_102_929,
    }
    assert {sizes: drawn_positions(*sizes).sum() for sizes in sums} == sums


def upgrade_libraries(patch):
    seeded, hashed, shuffled = np.random.default_rng, pl.Series.hash, pl.Series.shuffle
    patch.setattr(np.random, "default_rng", lambda seed=None: seeded(12_345))
    patch.setattr(pl.Series, "hash", lambda values: hashed(values, 12_345))
    patch.setattr(pl.Series, "shuffle", lambda values, seed: shuffled(values, 12_345))


@pytest.mark.slow
def test_a_state_carries_on_as_if_the_libraries_had_not_changed(monkeypatch):
    thinned = "firetower.checks.concept_drift.expectation.labelled_reference._MOST_ROWS"
    monkeypatch.setattr(thinned, 4_000)
    table = traffic(9_000, 1).with_columns(night=(ROW // 700).cast(pl.String))
    table = changed(table, 3_000, debt=pl.col("debt").reverse())
    table = changed(table, 3_000, label=pl.col("label") * (pl.col("plan") < 3))
    monitor = partial(Monitor, traffic(5_000, 2), forest(), groups=["sex"], batch="night")
    same, upgraded = (Worker(monitor(), table) for _ in range(2))
    same.log(4_000)
    upgraded.saved, upgraded.incidents = same.saved, dict(same.incidents)
    upgraded.stored.length = 4_000
    keys = fingerprints(same.baseline)
    expected = same.log(4_100), same.saved, same.finish(), same.saved
    assert {"data_drift", "concept_drift"} <= {incident.kind for incident in expected[2]}

    upgrade_libraries(monkeypatch)
    upgraded.baseline = monitor().baseline
    assert fingerprints(upgraded.baseline) == keys
    assert (upgraded.log(4_100), upgraded.saved, upgraded.finish(), upgraded.saved) == expected


def test_no_check_draws_from_a_stream_that_may_change():
    root = Path(firetower.__file__).parent
    unstable = re.compile(r"default_rng\(|Generator\(|\.(shuffle|sample)\(.*seed=")
    files = [
        file for own in ("checks", "alerting", "stats") for file in root.glob(f"{own}/**/*.py")
    ]
    assert len(files) > 100
    assert [file.name for file in files if unstable.search(file.read_text())] == []
