"""Where the reference covers a cycle, rows are compared with what their time had."""

from datetime import date, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import signal

from benchmarks.alerts import seasons
from firetower import Monitor
from firetower.checks.drift.nonstationary import weekday_features
from tests.support.traffic import Worker, of_kind

TIME, TEMPERATURE = pl.col("timestamp"), pl.col("temperature")
NEW_YEAR = np.datetime64("2001-01-01", "us")


def weather(first_year, years, seed):
    """A row a day. Spells of weather last for days, and the wind has no season."""
    days = np.arange(round(first_year * 365.25), round((first_year + years) * 365.25))
    noise = np.random.default_rng(seed).normal(size=(3, len(days)))
    spells, winter = signal.lfilter([0.7], [1, -0.7], noise), np.cos(2 * np.pi * days / 365.25)
    return pl.DataFrame(
        {
            "timestamp": NEW_YEAR + days * np.timedelta64(1, "D"),
            "temperature": 12 - 12 * winter + 3 * spells[0],
            "pressure": 1013 + 5 * winter + 6 * spells[1],
            "wind": np.exp(1 + spells[2] / 2),
        }
    )


@cache
def station(years):
    return Monitor(weather(0, years, 0))


def shop(days, seed, first_day=0, rows_a_day=1_000):
    """Baskets are large at noon, and a family's at weekends."""
    rng = np.random.default_rng(seed)
    times = first_day + np.sort(rng.uniform(0, days, days * rows_a_day))
    family = rng.random(len(times)) < np.where(times % 7 >= 5, 0.7, 0.2)
    return pl.DataFrame(
        {
            "timestamp": NEW_YEAR + (times * 86_400e6).astype("m8[us]"),
            "basket": -1.5 * np.cos(2 * np.pi * times) + rng.normal(size=len(times)),
            "buyer": np.where(family, "family", "single"),
        }
    )


@cache
def till():
    return Monitor(shop(21, 0))


def drifts(monitor, table):
    return of_kind(monitor.replay(table), "data_drift")


@pytest.mark.slow
@pytest.mark.parametrize("years", [1, 4])
def test_the_reference_again_is_no_incident_and_swapped_seasons_are_named_in_two_weeks(years):
    reference = weather(0, years, 0)
    assert station(years).replay(seasons.moved(reference, 10 * years)) == []
    table, row = seasons.swapped(reference)
    incident = station(years).replay(table.head(row + 14))[0]
    assert incident.subject == "temperature"
    assert incident.opened_at.date() >= table["timestamp"][row].date()
    assert "at this time of year" in incident.summary


def test_decades_of_summers_are_no_drift_and_a_sensor_that_reads_high_for_a_while_is_found():
    faulty = TIME.dt.date().is_between(date(2024, 3, 1), date(2024, 6, 1))
    table = weather(4, 22, 1).with_columns(TEMPERATURE + 8 * faulty)
    (incident,) = station(4).replay(table)
    assert incident.subject == "temperature"
    assert date(2024, 3, 1) < incident.opened_at.date() < date(2024, 6, 1)
    assert date(2024, 6, 1) < incident.resolved_at.date() < date(2024, 8, 1)


def test_a_report_compares_a_month_with_that_month():
    july = weather(10, 1, 2).filter(TIME.dt.month() == 7)
    january = july.with_columns(TIME - timedelta(days=181))
    verdicts = [station(4).report(month).drift["temperature"].drifted for month in (july, january)]
    assert verdicts == [False, True]
    assert not station(4).report(july.drop("timestamp")).drift["temperature"].drifted


def test_batching_changes_no_incident():
    table, _ = seasons.swapped(weather(0, 1, 0))
    worker = Worker(station(1), table.with_row_index("id"))
    for rows in range(7, len(table), 37):
        worker.log(rows)
    told = [
        [(incident.opened_at, incident.summary) for incident in of_kind(incidents, "data_drift")]
        for incidents in (worker.finish(), station(1).replay(table))
    ]
    assert told[0] == told[1] != []


def test_a_winter_that_version_0_1_0_called_drift_resolves_and_pages_nobody():
    worker = Worker(station(4), weather(4, 6, 1).with_row_index("id"))
    worker.log(450)
    worker.saved = (Path(__file__).parent / "fixtures" / "0.1.0-weather.state").read_bytes()
    worker.log(550)
    assert {(update.id, update.severity != "critical") for update in worker.updates} == {
        ("f52c15f46290d706", True)
    }
    assert worker.updates[-1].resolved_at


def test_night_by_day_is_named_within_a_day():
    incident = drifts(till(), shop(2, 1, 28).with_columns(TIME + timedelta(hours=12)))[0]
    assert incident.subject == "basket"
    assert (incident.opened_at.day, incident.opened_at.hour) < (30, 12)


def test_a_week_of_weekends_is_named():
    weekends = [shop(2, week, 33 + 7 * week) for week in range(4)]
    moved = (days.with_columns(TIME - timedelta(days=5 * n)) for n, days in enumerate(weekends))
    assert [incident.subject for incident in drifts(till(), pl.concat(moved))] == ["buyer"]


@pytest.mark.parametrize(
    "times",
    [TIME, TIME + timedelta(hours=1), TIME + timedelta(days=3), TIME.dt.truncate("1d"), None],
    ids=["exact", "daylight saving", "other weekdays", "dates only", "none"],
)
def test_cycles_are_no_drift_whatever_the_timestamps(times):
    table = shop(15, 2, 28)
    table = table.drop("timestamp") if times is None else table.with_columns(times)
    assert drifts(till(), table) == []


@pytest.mark.parametrize("spelling", ["%u", "%A"])
def test_only_a_column_that_names_the_day_of_the_week_is_taken_for_one(spelling):
    times = pl.datetime_range(date(2020, 1, 1), date(2020, 3, 1), "1h", eager=True)
    rng = np.random.default_rng(0)
    local = times.dt.offset_by("-7h").dt.strftime(spelling)
    table = pl.DataFrame({"timestamp": times, "day": local, "die": rng.integers(0, 7, len(times))})
    assert weekday_features(Monitor(table).baseline) == [0]
