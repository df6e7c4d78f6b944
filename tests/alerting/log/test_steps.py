import numpy as np
import polars as pl
import pytest

from firetower.alerting.log.steps import Cursor, next_steps
from firetower.alerting.log.traffic import Traffic
from firetower.stats.empirical import UPLOAD_TIMEOUT
from tests.support.traffic import Worker, changed, of_kind, traffic, usual_monitor

HOUR, DAY = 3_600, 86_400


def steps_of(table):
    log = Worker(usual_monitor(), table).stored
    log.length = len(table)
    return next_steps(log, Cursor(), len(log), 10_000, closed=True)


@pytest.mark.parametrize(("seconds", "rows"), [(HOUR, 50), (DAY // 4, 12), (DAY, 3), (7 * DAY, 1)])
def test_a_step_has_fifty_rows_or_three_days(seconds, rows):
    assert set(np.diff(steps_of(traffic(120, 0, seconds)).ends)) == {rows}


def test_rows_in_no_order_are_not_taken_for_sparse_ones():
    assert (
        len(steps_of(traffic(5_000, 0, HOUR).sample(fraction=1, shuffle=True, seed=0)).ends) < 250
    )


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("seconds", [600, HOUR, DAY])
def test_the_pace_is_the_rows_of_a_day(seconds, newest_first):
    steps = steps_of(traffic(600, 0, seconds).sort("timestamp", descending=newest_first))
    times = np.maximum.reduceat(steps.rows.facts["time"].to_numpy(), steps.starts)
    assert Traffic().daily_rows(steps, times)[-1] == pytest.approx(DAY / seconds, rel=0.1)


@pytest.mark.slow
def test_a_daily_stream_is_judged_within_days_however_it_arrives():
    table = changed(traffic(85, 1, DAY), 60, income=None, label=1 - pl.col("label"))
    worker = Worker(usual_monitor(), table)
    for rows in range(1, 79):
        worker.log(rows)
        incidents = worker.turn(after=UPLOAD_TIMEOUT)
    assert of_kind(incidents, "data_quality")
    assert max(status.pending_rows for status in worker.engine.statuses().values()) <= 3
    assert worker.finish() == usual_monitor().replay(table)
