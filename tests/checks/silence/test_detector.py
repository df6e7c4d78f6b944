import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.checks.detector import Finding
from firetower.checks.silence.detector import Silence
from firetower.tables.values.microseconds import DAY, HOUR, MINUTE
from tests.support.traffic import ROW, START, Worker, changed, traffic, usual_monitor


def silences(times):
    times = np.asarray(times, dtype=np.int64)
    return Silence(stream="predictions").replay(times, times, Silence.default_tolerance)


def test_a_gap_in_a_log_is_one_incident_that_ends_with_it():
    table = changed(traffic(4_000, 1), 3_000, timestamp=pl.col("timestamp") + 6 * 3_600)
    (incident,) = usual_monitor().replay(table)
    assert (incident.kind, incident.subject, incident.severity) == (
        "silence",
        "predictions",
        "warning",
    )
    assert incident.opened_at.timestamp() == START + 60 * (2_999 + 15)
    assert incident.resolved_at.timestamp() == table["timestamp"][3_000]


def test_labels_that_stop_while_predictions_go_on():
    table = traffic(4_000, 2)
    labels = table.head(3_000).select("id", "label", labelled_at=pl.col("timestamp") + 30)
    (incident,) = usual_monitor().replay(table.drop("label"), labels)
    assert (incident.subject, incident.resolved_at) == ("labels", None)


def test_live_traffic_that_stops_wakes_the_engine():
    worker = Worker(usual_monitor(), traffic(100, 3))
    for rows in range(1, 40):
        worker.now += HOUR
        assert worker.log(rows) == []
    assert worker.turn(after=HOUR) == []  # the last step of a sparse stream ends first
    assert 2 * HOUR < worker.progress.wake_at - worker.now < 3 * HOUR
    (incident,) = worker.turn(after=worker.progress.wake_at - worker.now)
    assert (incident.severity, incident.resolved_at) == ("warning", None)
    assert worker.log(40)[0].resolved_at


def test_a_backfill_of_old_rows_never_pages():
    worker = Worker(usual_monitor(), traffic(3_000, 4, seconds=3_600))
    for rows in range(100, 3_001, 290):
        worker.now += MINUTE
        worker.log(rows)
    assert worker.turn(after=90 * DAY) == []


def test_nights_and_weekends_are_usual_pauses():
    events = silences(office_minutes(60) * MINUTE)
    assert all(event.minor for event in events if isinstance(event, Finding))


@pytest.mark.slow
@pytest.mark.parametrize("mean_pause", [MINUTE, 29 * MINUTE, DAY])
def test_random_arrivals_are_rarely_a_silence(mean_pause):
    rng = np.random.default_rng(0)
    alarms = [bool(silences(rng.exponential(mean_pause, 300).cumsum())) for _ in range(100)]
    assert sum(alarms) <= 2


def office_minutes(days):
    minutes = np.arange(days * 1_440)
    return minutes[
        (minutes // 1_440 % 7 < 5) & (minutes // 60 % 24 >= 9) & (minutes // 60 % 24 < 17)
    ]


def without(times, *gaps):
    return times[~np.any([(times > start) & (times < start + n) for start, n in gaps], axis=0)]


def told(times, reference=None):
    """The onset of each silence, and how long it took to tell."""
    detector = Silence(stream="predictions")
    if reference is not None:
        table = pl.DataFrame({"timestamp": reference.astype("M8[us]"), "x": np.sin(reference)})
        detector.prepare(Monitor(table).baseline)
    events = detector.replay(times, times, Silence.default_tolerance)
    return [(e.started_at, e.time - e.started_at) for e in events if isinstance(e, Finding)]


def test_an_outage_in_office_hours_is_told_at_once_and_a_holiday_never():
    noon, holiday = 22 * DAY + 12 * HOUR, 30 * DAY
    times = without(office_minutes(40) * MINUTE, (noon, 2 * HOUR), (holiday, DAY))
    assert [found for found in told(times) if found[0] > DAY] == [(noon, 15 * MINUTE)]


def test_short_pauses_at_any_hour_stay_ordinary():
    starts = np.arange(50) * DAY + np.random.default_rng(1).integers(0, 1_400, 50) * MINUTE
    times = without(np.arange(50 * 1_440) * MINUTE, *((start, 25 * MINUTE) for start in starts))
    assert [start for start, _ in told(times) if start > 2 * DAY] == []


def test_an_hourly_stream_may_pause_as_its_reference_did():
    hours = np.arange(200 * 24) * HOUR
    reference = without(hours, (50 * DAY, 12 * HOUR), (100 * DAY, 30 * DAY))
    times = without(hours, (60 * DAY, 9 * HOUR), (120 * DAY, 2 * DAY))
    assert [start for start, _ in told(times)] == [60 * DAY, 120 * DAY]
    assert told(times, reference) == [(120 * DAY, 13.5 * HOUR)]


def test_a_gap_that_came_twice_is_ordinary_for_a_year():
    starts = [days * DAY for days in (50, 100, 150, 300, 700)]
    times = without(np.arange(800 * 24) * HOUR, *((start, 9 * HOUR) for start in starts))
    assert [start for start, _ in told(times)] == [50 * DAY, 100 * DAY, 700 * DAY]


@pytest.mark.parametrize("sampled", [False, True])
def test_the_gaps_of_a_reference_never_delay_the_outage_of_a_busy_stream(sampled):
    minutes = np.arange(10 * 1_440) * MINUTE
    reference = without(minutes[:: 60 if sampled else 1], (3 * DAY, 3 * HOUR))
    assert told(without(minutes, (3 * DAY, HOUR)), reference) == [(3 * DAY, 15 * MINUTE)]


def test_the_reference_tells_a_young_stream_of_its_weekends():
    minutes = np.arange(0, 28 * 1_440, 2)
    weekdays = minutes[minutes // 1_440 % 7 < 5] * MINUTE
    assert (len(told(weekdays)), told(weekdays, weekdays)) == (1, [])


def test_an_engine_knows_the_gaps_of_its_reference_and_says_what_is_ordinary():
    hourly = traffic(1_000, 5, seconds=3_600).select("timestamp", "noise")
    monitor = Monitor(hourly.filter(~ROW.is_between(500, 510)))
    assert monitor.replay(hourly.filter(~ROW.is_between(700, 710))) == []
    (incident,) = monitor.replay(hourly.filter(~ROW.is_between(700, 730)))
    assert incident.summary.startswith(
        "No predictions have arrived since 14 December 2023 01:13 UTC, so the model is down or "
        "unwatched. An ordinary gap lasts up to 12 hours."
    )
