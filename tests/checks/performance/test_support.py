"""Estimates admit ignorance where inputs have left what the reference supports."""

import html
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from firetower import Monitor
from firetower.contract.results.report import Report
from firetower_service.cli.views.report import show_report
from tests.support.outcomes import timed, trip_monitor, trips
from tests.support.pages import visitor

SENSORS = 128
MIXING = np.random.default_rng(0).normal(size=(4, SENSORS))
NAMES = [f"s{index}" for index in range(SENSORS)]


def readings(seed, rows, *, aged=0, size=2.0, tilt=0.0):
    """Sensors of four quantities, of which the first decides the label."""
    rng = np.random.default_rng(seed)
    causes = rng.normal([tilt, 0, 0, 0], 1, (rows, 4))
    values = causes @ MIXING + rng.normal(size=(rows, SENSORS))
    values[:, :aged] += size * values.std() * rng.normal(np.sign(MIXING[0, :aged]), 1, (rows, aged))
    score = expit(4 * values @ np.linalg.pinv(MIXING)[:, 0])
    label = (rng.random(rows) < expit(4 * causes[:, 0])).astype(int)
    return pl.DataFrame(values, NAMES).with_columns(score=score, label=label)


@cache
def monitor():
    return Monitor(readings(1, 2_000))


def accuracy(table):
    return ((table["score"] > 0.5) == table["label"]).mean()


def estimated(monitor, table):
    report = monitor.report(table.drop("label"), checks=["estimated_performance"])
    return report.estimated_performance


@pytest.mark.parametrize("size", [0.5, 1, 3])
def test_aged_sensors_leave_an_interval_that_covers_the_truth_or_none(size):
    table = readings(2, 2_000, aged=127, size=size)
    figure = estimated(monitor(), table).accuracy
    assert figure.value is None or figure.low <= accuracy(table) <= figure.high


@pytest.mark.parametrize("rows", [30, 3_000])
@pytest.mark.parametrize("tilt", [0, 0.8])
def test_a_shift_of_the_population_leaves_the_estimate(rows, tilt):
    table = readings(3, rows, tilt=tilt)
    result = estimated(monitor(), table)
    assert result.accuracy.low <= accuracy(table) <= result.accuracy.high
    assert result.unsupported_share < 0.05


def test_a_season_that_the_reference_covers_leaves_the_estimate():
    def year(seed, first_day):
        summer = np.cos(2 * np.pi * np.arange(3_650) / 3_650)[:, None]
        values = 0.9 * summer + np.random.default_rng(seed).normal(size=(3_650, 12))
        score = expit(values.mean(axis=1))
        label = np.random.default_rng([seed, 1]).random(len(score)) < score
        table = pl.DataFrame(values, NAMES[:12]).with_columns(score=score, label=label.astype(int))
        return timed(table, 10, first_day)

    watching, month = Monitor(year(1, 0)), year(2, 365)[:450]
    assert estimated(watching, month).unsupported_share < 0.005
    assert estimated(Monitor(year(1, 0).drop("timestamp")), month).unsupported_share > 0.05


def test_a_few_unsupported_rows_widen_the_interval_by_what_they_could_do():
    table = pl.concat([readings(4, 2_700), readings(5, 300, aged=127, size=5)])
    result = estimated(monitor(), table)
    assert 0.05 < result.unsupported_share < 0.25
    assert result.accuracy.low <= accuracy(table) <= result.accuracy.high


@pytest.mark.parametrize(("task", "name"), [("multiclass", "accuracy"), ("regression", "mae")])
def test_a_fault_counts_by_how_much_the_model_uses_the_feature(task, name):
    watching, table = trip_monitor(trips(6, 2_000, task)), trips(7, 1_000, task)
    unused, used = (table.with_columns(pl.col(own) * 1_000) for own in ("distance", "hour"))
    assert getattr(estimated(watching, unused), name).value is not None
    assert "(hour) have values that it seldom" in getattr(estimated(watching, used), name).reason


@pytest.mark.slow
def test_the_service_gives_the_reason_and_no_number(shared_service, capsys):
    table = readings(8, 1_000, aged=127)
    assert accuracy(table) < 0.6
    shared_service.register("sensors", readings(1, 2_000))
    shared_service.log("sensors", table.drop("label").with_row_index("id"))
    report = Report.model_validate(shared_service.report("sensors"))
    reason = "left what the reference supports"
    assert report.estimated_performance.accuracy.value is None
    assert reason in report.estimated_performance.accuracy.reason

    show_report(report)
    assert reason in " ".join(capsys.readouterr().out.split())
    with visitor(shared_service.url, shared_service.token) as http:
        assert reason in html.unescape(http.get("/models/sensors").text)
    series = {s.name: s.value for s in shared_service.samples("sensors") if "estimated" in s.name}
    assert list(series) == ["firetower_estimated_unsupported_share"]
    assert series["firetower_estimated_unsupported_share"] > 0.5
