"""Labels that are few, late or one-sided, and rows that retention has stripped."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from firetower import FiretowerError
from firetower.remedies.backtest import folds
from firetower.remedies.compute import remedies_period
from firetower.remedies.labelled import Labelled
from tests.support.changed import HOURS, START, changed, hourly
from tests.support.monitored import completed, monitor_of, predictions

MONITOR = monitor_of("binary")
TABLE = hourly(changed("binary", 2000, "everywhere"))
NOW = 2 * 10**15


@pytest.mark.parametrize(
    ("table", "lacks"),
    [
        (TABLE.head(0), "the period has no predictions"),
        (TABLE.drop("label"), "Needs 200 labelled rows, and has 0."),
        (TABLE.head(150), "Needs 200 labelled rows, and has 150."),
        (TABLE.with_columns(label=0), "labels of a second class"),
        (TABLE.with_columns(labelled_at=pl.col("timestamp") + 2000 * HOURS), "a longer period"),
    ],
)
def test_the_result_says_what_it_lacks(table, lacks):
    found = MONITOR.remedies(table)
    assert (found.best.action, found.retrain.advised) == ("keep", False)
    assert lacks in found.lacks[0]
    assert lacks in found.summary
    with pytest.raises(FiretowerError, match="no training rows"):
        found.training_rows()


def test_rows_past_retention_serve_recalibration_but_not_retraining():
    rows = completed(MONITOR, TABLE).with_facts(pl.lit(True).alias("coarse"))
    found = remedies_period(MONITOR.baseline, rows, (None, None), now=NOW)
    assert (found.best.action, found.retrain.advised) == ("recalibrate", False)
    assert "retention" in found.lacks[0]
    gone = remedies_period(MONITOR.baseline, None, (None, None), now=NOW, expired=2000)
    assert "2,000 rows of the period are past their retention" in gone.summary


def test_a_sample_stands_for_the_whole_period(monkeypatch):
    whole = MONITOR.remedies(TABLE)
    monkeypatch.setattr("firetower.remedies.sample.most_drawn", lambda _: 1000)
    part = MONITOR.remedies(TABLE)
    assert part.labelled_rows == len(TABLE)
    assert part.retrain.forgone.value == pytest.approx(whole.retrain.forgone.value, rel=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_no_remedy_learns_from_a_label_before_it_arrived(seed):
    delays = np.random.default_rng(seed).integers(1, 800, len(TABLE))
    table = TABLE.with_columns(labelled_at=pl.col("timestamp") + pl.duration(hours=pl.lit(delays)))
    arrivals = np.arange(len(TABLE)) + delays
    for known, test in folds(Labelled.of(MONITOR.schema, completed(MONITOR, table)), 0):
        assert known.tolist() == np.flatnonzero(arrivals <= test.start).tolist()


def test_label_delay_stands_in_for_labels_that_were_loaded_at_once():
    monitor = monitor_of("binary", label_delay="10d")
    table = TABLE.with_columns(labelled_at=START + 9000 * HOURS)
    for known, test in folds(Labelled.of(monitor.schema, completed(monitor, table)), 0):
        assert test.start - known[-1] == 240


def test_outcomes_that_are_reported_first_are_not_taken_for_a_new_base_rate():
    young = pl.col("timestamp") >= START + 2000 * HOURS
    table = hourly(predictions("binary", 4000)).with_columns(
        pl.when(~young | (pl.col("label") == 1)).then("label")
    )
    monitor = monitor_of("binary", label_delay=timedelta(hours=2000))
    found = monitor.remedies(table, now=START + 4000 * HOURS)
    assert (found.best.action, found.labelled_rows) == ("keep", 2000)


def test_a_change_that_is_given_needs_labels_after_it():
    found = MONITOR.remedies(TABLE, changed_at=START + 1950 * HOURS)
    assert found.lacks == ["Needs 200 labelled rows since the change, and has 50."]


def test_a_reference_without_labels_still_allows_a_trial():
    monitor = monitor_of("binary", predictions("binary", 2000, 9).drop("label"))
    table = pl.concat([predictions("binary", 1500, 1), changed("binary", 3000, "Oslo")])
    assert monitor.remedies(table).best.action == "retrain"
