"""What every registered check must do, for every kind of model."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from firetower.checks import registry
from firetower.checks.evaluation import assess, fingerprints, summarise
from firetower.checks.registry import AGGREGATORS, CHECKS
from firetower.checks.series import METRICS, window_samples
from firetower.contract.results.report import Report
from firetower.stats.summaries import add, decode, encode, negate
from tests.support.monitored import TASKS, completed, leaves, monitor_of, predictions

pytestmark = pytest.mark.parametrize("task", TASKS)


@cache
def case(task):
    training = predictions(task, 300, seed=7)
    forest = (RandomForestRegressor if task == "regression" else RandomForestClassifier)(
        3, max_depth=3, random_state=0
    ).fit(training.select("x").to_pandas(), training["label"].to_list())
    monitor = monitor_of(task, estimator=forest, weight="w", features=["x"])
    table = predictions(task, 600, shift=0.3).with_columns(
        pl.when(pl.int_range(pl.len()) % 5 > 0).then("label"),
        pl.when(pl.int_range(pl.len()) % 7 > 0).then("x"),
        pl.when(pl.int_range(pl.len()) % 50 > 0).then("race").otherwise(pl.lit("new")),
    )
    return monitor, table, completed(monitor, table)


def summed(task, rows, names=None):
    baseline = case(task)[0].baseline
    return summarise(baseline, rows, fingerprints(baseline) if names is None else names)


def report_of(task, summaries):
    return assess(case(task)[0].baseline, summaries, start=None, end=None, now=0)


def assert_same(first, second, with_weights=True):
    expected = {
        path: pytest.approx(value, rel=1e-6, abs=1e-9) if isinstance(value, float) else value
        for path, value in leaves(first.to_dict())
        if "weights" not in path or with_weights
    }
    found = dict(leaves(second.to_dict()))
    assert {
        path: found[path] for path in found if "weights" not in path or with_weights
    } == expected


def assert_sound(report):
    assert set(report.checks) == set(CHECKS)
    assert not [health for health in report.checks.values() if health.state == "failed"]
    found = dict(leaves(report.model_dump()))
    for path, value in found.items():
        assert not isinstance(value, float) or math.isfinite(value), path
        if path[-1] == "value" and value is None:
            assert found[(*path[:-1], "reason")], path
        if path[-1] == "low" and value is not None:
            assert value <= found[(*path[:-1], "value")] <= found[(*path[:-1], "high")], path
    assert Report.model_validate_json(report.model_dump_json()) == report


@pytest.mark.parametrize("count", [0, 1, 2, 3, 600])
def test_any_number_of_rows_gives_figures_or_reasons(task, count):
    report = report_of(task, summed(task, case(task)[2].slice(1, 1 + count)))
    assert report.rows == min(count, 599)
    assert_sound(report)


def test_all_null_gives_figures_or_reasons(task):
    monitor, table, _ = case(task)
    assert_sound(monitor.report(table.select(pl.lit(None).repeat_by(9).explode().alias("x"))))


def test_order_batches_and_storage_change_nothing(task):
    rows = case(task)[2]
    order = np.random.default_rng(0).permutation(len(rows))
    parts = [summed(task, rows.take(part)) for part in np.split(order, [0, 1, 3, 50, 333])]
    total = decode(encode(add(add(*parts[:3]), *(decode(encode(part)) for part in parts[3:]))))
    assert_same(report_of(task, summed(task, rows)), report_of(task, total))


def test_a_corrected_label_leaves_no_trace(task):
    rows = case(task)[2]
    mistaken = np.arange(len(rows)) < 40
    wrong_label = 1e12 if task == "regression" else 0.0
    wrong = rows.with_facts(
        pl.when(pl.Series(mistaken)).then(wrong_label).otherwise("label").alias("label")
    )
    labelled = [
        name for name in fingerprints(case(task)[0].baseline) if AGGREGATORS[name].needs_labels
    ]
    new, old = (summed(task, side.filter(mistaken), labelled) for side in (rows, wrong))
    corrected = add(summed(task, wrong), add(new, negate(old)))
    assert_same(report_of(task, summed(task, rows)), report_of(task, corrected))


def test_tallies_read_only_what_they_declare(task):
    rows = case(task)[2]
    blind = replace(rows, features=pl.DataFrame({"": np.zeros(len(rows))}))
    unlabelled = rows.with_facts(pl.lit(None, pl.Float64).alias("label"))
    for name in fingerprints(case(task)[0].baseline):
        expected = encode(summed(task, rows, [name]))
        if not AGGREGATORS[name].needs_features:
            assert encode(summed(task, blind, [name])) == expected, name
        if not AGGREGATORS[name].needs_labels:
            assert encode(summed(task, unlabelled, [name])) == expected, name


def test_the_scale_of_weights_changes_no_figure(task):
    rows = case(task)[2]
    first, second = (
        report_of(task, summed(task, rows.with_facts(pl.col("weight") * scale)))
        for scale in (1, 64)
    )
    assert_same(first, second, with_weights=False)


@pytest.mark.slow
def test_a_failing_check_shows_and_stops_nothing_else(task, monkeypatch):
    monitor, _, rows = case(task)
    summaries = summed(task, rows)
    for name, check in list(CHECKS.items()):
        with monkeypatch.context() as patch:
            patch.setitem(registry.CHECKS, name, replace(check, assess=lambda *_: 1 / 0))
            report = report_of(task, summaries)
            samples = window_samples(monitor.baseline, rows, rows, now=0, budget=100)
        assert [n for n, health in report.checks.items() if health.state == "failed"] == [name]
        assert "ZeroDivisionError" in report.checks[name].reason
        success = {s.labels["check"]: s.value for s in samples if s.name.endswith("check_success")}
        assert success == {other: float(other != name) for other in CHECKS}


def test_a_failing_tally_fails_the_checks_that_read_it(task, monkeypatch):
    monkeypatch.setitem(
        AGGREGATORS, "features", replace(AGGREGATORS["features"], summarise=lambda *_: 1 / 0)
    )
    report = report_of(task, summed(task, case(task)[2]))
    readers = [
        n for n, check in CHECKS.items() if "features" in [t.name for t in check.aggregators]
    ]
    assert [n for n, health in report.checks.items() if health.state == "failed"] == readers
    assert "failed" in report.drift["x"].psi.reason


def test_a_failure_quotes_no_value(task, monkeypatch):
    failing = replace(AGGREGATORS["features"], summarise=lambda *_: float("Jane Doe"))
    monkeypatch.setitem(AGGREGATORS, "features", failing)
    report = case(task)[0].report(predictions(task, 50)).model_dump_json()
    assert "ValueError" in report
    assert "Jane" not in report


def test_samples_are_declared_finite_and_distinct(task):
    monitor, _, rows = case(task)
    samples = window_samples(monitor.baseline, rows, rows, now=0, budget=100_000)
    assert len({(s.name, *s.labels.items()) for s in samples}) == len(samples) > 100
    for name, labels, value in samples:
        assert tuple(labels) == METRICS[name].labels
        assert math.isfinite(value)
