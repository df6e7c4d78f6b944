import numpy as np
import polars as pl
import pytest

from tests.support.outcomes import late_delta, timed, trip_monitor, trips


def concept(monitor, table):
    return monitor.report(table, checks=["concept_drift"]).concept_drift


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_gap_is_the_change_and_the_worst_segment_is_its_place(task):
    table, unchanged = (trips(1, 10_000, task, nudge=n) for n in (late_delta(2.0), None))
    result = concept(trip_monitor(trips(0, 10_000, task)), table)
    gap = result.observed_minus_expected
    assert 0 < gap.low < table["label"].mean() - unchanged["truth"].mean() < gap.high
    worst = result.segments[0]
    assert result.evidence == worst.evidence > 1
    inside = table.sql(f"select * from self where {worst.rule.replace('DL', repr('DL'))}")
    assert "carrier = DL" in worst.rule
    assert (worst.rows, worst.observed) == (len(inside), pytest.approx(inside["label"].mean()))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_shift_of_inputs_leaves_no_gap(task):
    results = [
        concept(trip_monitor(trips(seed, 3_000, task)), trips(50 + seed, 6_000, task, tilt=0.8))
        for seed in range(8)
    ]
    assert (
        sum(r.observed_minus_expected.low < 0 < r.observed_minus_expected.high for r in results)
        >= 7
    )
    assert max(result.evidence for result in results) < 1


def test_the_interval_allows_for_the_luck_of_whole_days():
    def days(seed, count):
        luck = np.repeat(np.random.default_rng(seed).normal(0, 0.6, count), 400)
        return timed(trips(seed, 400 * count, nudge=lambda _: luck), 400)

    monitor = trip_monitor(days(0, 60))
    gaps = [concept(monitor, days(seed, 3)).observed_minus_expected for seed in range(1, 21)]
    assert sum(gap.low < 0 < gap.high for gap in gaps) >= 18


def test_a_nudge_of_a_float_moves_no_row():
    reference, table = (trips(seed, 3_000).with_columns(pl.col("hour") / 10) for seed in (2, 3))
    monitor = trip_monitor(reference)
    assert concept(monitor, table) == concept(monitor, table.with_columns(pl.col("hour") + 1e-9))


def test_odd_values_and_a_wild_label_break_nothing():
    reference = trips(4, 3_000, "regression").with_columns(
        distance=pl.lit(None, pl.Float64),
        label=pl.when(pl.int_range(pl.len()) == 5).then(1e300).otherwise("label"),
    )
    table = trips(5, 500, "regression").with_columns(carrier=pl.lit("new"), wind=float("inf"))
    report = trip_monitor(reference).report(
        table, checks=["concept_drift", "estimated_performance"]
    )
    assert report.checks["concept_drift"].state == "ok"
    assert "left what the reference supports" in report.estimated_performance.mae.reason
    assert abs(report.concept_drift.observed_minus_expected.value) < 3


def test_says_what_it_lacks():
    monitor = trip_monitor(trips(6, 500))
    gap = concept(monitor, trips(7, 50).drop("label")).observed_minus_expected
    assert "needs labels" in gap.reason
    gap = concept(trip_monitor(trips(6, 30)), trips(7, 50)).observed_minus_expected
    assert "30 labelled rows" in gap.reason
