"""A feature that dies, against the level that the stream has; and runs that are no fault."""

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from tests.support.traffic import ROW, START, Worker, changed, traffic, usual_monitor

INCOME = pl.col("income")
HOURS = 24 * 365


def pages(incidents, after=0):
    events = (event for incident in incidents for event in incident.history)
    return [e for e in events if e.notified and e.severity == "critical" and e.row > after]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "words"),
    [(None, "is missing"), (1.0, "is stuck at 1"), (INCOME * 100, "change of unit")],
)
def test_a_feature_that_has_long_drifted_dies_and_recovers(value, words):
    drifted = traffic(9_000, 1).drop("label").with_columns(INCOME + 1)
    incidents = usual_monitor().replay(changed(drifted, 4_000, 5_000, income=value))
    (page,) = pages(incidents, 4_000)
    assert page.row <= 4_200
    assert page.summary.startswith("income")
    assert words in page.summary
    held = [each for each in incidents if each.subject == "income" and not each.resolved_at]
    assert [(each.kind, each.severity) for each in held] == [("data_drift", "warning")]


def weather(years, seed):
    """Hourly. Snow lies only in winter, and the index changes by the month."""
    rng, hour = np.random.default_rng(seed), np.arange(years.start * HOURS, years.stop * HOURS)
    spells = np.repeat(rng.normal(size=len(hour) // 24), 24)
    heat = (
        -12 * np.cos(2 * np.pi * hour / HOURS) + 4 * spells + rng.normal(size=len(hour))
    ).round()
    table = pl.DataFrame(
        {
            "timestamp": START + 3_600 * hour,
            "heat": heat,
            "snow": np.where(heat < -14, rng.integers(1, 9, len(hour)), 0),
            "index": np.round(np.sin(hour // 730) + hour // 730 / 9, 2),
            "quarter": np.char.add("Q", (hour // 2_190).astype(str)),
        }
    )
    return predicted(table)


def predicted(table):
    heat = pl.col("heat").fill_null(0)
    return table.with_columns(prediction=heat - pl.col("snow") + 2 * pl.col("index"))


@pytest.fixture(scope="module")
def seasonal():
    return Monitor(weather(range(1), 0), task="regression")


@pytest.mark.slow
def test_no_snow_a_monthly_index_and_new_quarters_are_no_faults(seasonal):
    incidents = seasonal.replay(weather(range(1, 3), 1))
    assert "failed" not in {status.state for status in incidents.detectors.values()}
    assert pages(incidents) == []
    assert not any("stuck" in event.summary for each in incidents for event in each.history)


@pytest.mark.slow
@pytest.mark.parametrize("moment", [700, 4_321])
def test_a_seasonal_feature_that_sticks_at_a_usual_value_pages(seasonal, moment):
    live = predicted(changed(weather(range(1, 2), 2)[: moment + 500], moment, heat=0.0))
    (page,) = pages(seasonal.replay(live))
    assert page.summary.startswith("heat is stuck at 0 in 100% of rows, which moves predictions")
    assert moment < page.row <= moment + 200


def test_a_lasting_harmless_fault_is_not_blamed_for_what_another_does(seasonal):
    live = changed(weather(range(1, 2), 2)[:3_000], 0, snow=None)
    live = changed(live, 1_500, heat=None)
    live = live.with_columns(prediction=pl.col("heat").fill_null(40) + 2 * pl.col("index"))
    assert [page.summary.split()[0] for page in pages(seasonal.replay(live), 1_500)] == ["heat"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_batching_changes_no_event(seed):
    rng = np.random.default_rng(seed)
    start, length = rng.integers(200, 900, 2).tolist()
    table = changed(traffic(3_000, seed).drop("label"), start, start + length, income=0.5)
    table = changed(table, 2 * start, amount=pl.when(ROW % 3 > 0).then("amount"))
    whole, worker = Worker(usual_monitor(), table).finish(), Worker(usual_monitor(), table)
    for rows in np.sort(rng.integers(1, 3_000, 12)).tolist():
        worker.log(rows)
    assert pages(whole)
    assert worker.finish() == whole
