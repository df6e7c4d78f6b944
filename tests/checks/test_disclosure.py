"""What the series say of few rows, directly or by subtraction."""

import numpy as np
import polars as pl
import pytest

from firetower.checks.concept_drift.expectation.labelled_reference import labelled_reference
from firetower.checks.concept_drift.segments.forest_splits import Side
from firetower.checks.concept_drift.segments.rules import Cutter
from firetower.checks.disclosure import may_name_rule
from firetower.checks.series import window_samples
from tests.support.monitored import TASKS, completed, monitor_of, predictions

ROW = pl.int_range(pl.len())


@pytest.fixture(scope="module")
def monitor():
    return monitor_of("binary")


def series(monitor, table):
    rows = completed(monitor, table)
    samples = window_samples(monitor.baseline, rows, rows, now=0, budget=100_000)
    found = {(s.name.removeprefix("firetower_"), *s.labels.values()): s.value for s in samples}
    assert all(value for key, value in found.items() if key[0] == "check_success")
    return {key: value for key, value in found.items() if key[0] != "check_duration_seconds"}


def first(table, rows, **values):
    """The table with these values in its first rows."""
    changed = (
        pl.when(rows > ROW).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in values.items()
    )
    return table.with_columns(changed)


def groups(found, attribute, figure="rows"):
    return {key[2] for key in found if key[:2] == (f"fairness_group_{figure}", attribute)}


@pytest.mark.parametrize(("rows", "named"), [(1, False), (19, False), (20, True)])
def test_a_group_is_named_from_twenty_rows(monitor, rows, named):
    found = series(monitor, first(predictions("binary", 1000), rows, sex="X"))
    assert groups(found, "sex") == {"F", "M"} | ({"X"} if named else set())


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_no_series_depends_on_the_only_row_of_a_group(task):
    monitor, table = monitor_of(task), first(predictions(task, 600), 1, sex="X")
    other = first(predictions(task, 1, seed=5, shift=-3), 1, sex="X")
    assert series(monitor, table) == series(monitor, pl.concat([other, table[1:]]))


def test_a_remainder_too_large_to_leave_out_hides_its_attributes_groups(monitor):
    table = first(predictions("binary", 150), 15, sex="X")
    found = series(monitor, table)
    assert (groups(found, "sex"), groups(found, "sex & race")) == (set(), set())
    assert groups(found, "race") == {"a", "b", "c"}
    right = (table["score"].round() == table["label"]).mean()
    assert found["performance_accuracy",] == pytest.approx(right)


@pytest.mark.parametrize("seed", range(5))
def test_no_total_less_its_named_parts_leaves_a_few_rows(monitor, seed):
    table = predictions("binary", 500, seed)
    races = np.random.default_rng(seed).choice(list("abcde"), 500, p=[0.4, 0.3, 0.16, 0.08, 0.06])
    found = series(monitor, table.with_columns(race=races))
    cells = {
        tuple(name.split(" & ")): found["fairness_group_rows", "sex & race", name]
        for name in groups(found, "sex & race")
    }
    assert 0 < len(cells) < 10
    for place, attribute in enumerate(("sex", "race")):
        for name in groups(found, attribute):
            parts = sum(rows for cell, rows in cells.items() if cell[place] == name)
            assert not 0 < found["fairness_group_rows", attribute, name] - parts < 20


def test_a_groups_figure_needs_twenty_rows_of_its_own_denominator(monitor):
    table = first(predictions("binary", 1000), 100, sex="X", label=0)
    found = series(monitor, first(table, 1, label=1))
    assert groups(found, "sex", "false_positive_rate") == {"F", "M", "X"}
    assert groups(found, "sex", "true_positive_rate") == {"F", "M"}
    found = series(monitor, first(table, 99, label=None))
    assert groups(found, "sex", "selection_rate") == {"F", "M", "X"}
    assert groups(found, "sex", "accuracy") == {"F", "M"}


def test_a_window_of_a_few_rows_has_only_its_size(monitor):
    found = series(monitor, predictions("binary", 19))
    del found["surrogate_held_out_fidelity",]  # of the reference, and not of the window
    assert {key[0].partition("_")[0] for key in found} == {"window", "check"}
    assert found["window_rows",] == 19
    found = series(monitor, first(predictions("binary", 500), 499, label=None, x=None))
    assert {("decision_share", "1"), ("quality_missing_share", "x")} <= found.keys()
    assert not found.keys() & {("performance_accuracy",), ("drift_wasserstein", "x")}


def test_thin_bins_and_segments_have_no_series(monitor):
    table = predictions("binary", 150).with_columns(label=1 - pl.col("label") * (pl.col("x") < 1.2))
    found, report = series(monitor, table), monitor.report(table)
    curve = {str(point.bin): point.rows for point in report.calibration.curve}
    assert {key[1] for key in found if key[0] == "calibration_curve_observed"} == {
        bin for bin, rows in curve.items() if rows >= 20
    }
    assert min(curve.values()) < 20 <= max(curve.values())

    table = predictions("binary", 300).filter((pl.col("city") != "Oslo") | (ROW < 40))
    table = table.with_columns(label=pl.col("label") ^ (pl.col("city") == "Oslo").cast(int))
    segments = monitor.report(table).concept_drift.segments
    named = {key[1] for key in series(monitor, table) if key[0] == "concept_drift_segment_observed"}
    assert named == {segment.rule for segment in segments if segment.rows >= 20}
    assert "city = Oslo" in {segment.rule for segment in segments} - named


def test_a_rule_that_excludes_a_rare_category_is_not_named():
    monitor = monitor_of("binary", first(predictions("binary", 1000), 2, city="Ulm"))
    reference = monitor.baseline.prepared(labelled_reference)
    cutter = Cutter(reference, [feature.name for feature in reference.features].index("city"))
    rules = {
        name: (cutter.of_side(Side("city", False, categories=(name,))),) for name in ("Ulm", "Oslo")
    }
    assert [may_name_rule(reference, rule) for rule in rules.values()] == [False, True]


def test_a_class_that_few_rows_have_is_not_named():
    reference = predictions("multiclass", 1000).with_columns(p_foo=0.0)
    reference = reference.with_columns(
        pl.col("label").replace("foo", "bar"), p_bar=1 - pl.col("p_101")
    )
    reference = first(reference, 3, label="foo")
    found = series(monitor_of("multiclass", reference), reference)
    assert {key[1] for key in found if key[0] == "decision_share"} == {"bar", "101"}
    assert not any("foo" in key for key in found)
