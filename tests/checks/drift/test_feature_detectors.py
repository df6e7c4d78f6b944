from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from firetower import Monitor
from tests.support.traffic import (
    FEATURES,
    ROW,
    START,
    changed,
    of_kind,
    scores,
    traffic,
    usual_monitor,
    watched,
)

INCOME = pl.col("income")


def about_features(table, monitor=None):
    incidents = (monitor or usual_monitor()).replay(table)
    assert not [status for status in incidents.detectors.values() if status.state == "failed"]
    return [incident for incident in incidents if incident.kind.startswith("data_")]


def one_column(reference, live, **options):
    monitor = Monitor(pl.DataFrame({"x": reference}), **options)
    return about_features(pl.DataFrame({"x": live}), monitor)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("feature", "value", "kind", "words"),
    [
        ("income", INCOME + 0.4, "data_drift", "has a median of"),
        ("amount", pl.col("amount") * 100, "data_drift", "change of unit"),
        ("plan", pl.lit(2), "data_drift", "is stuck at 2 in 100% of rows"),
        ("amount", pl.when(ROW % 5 > 0).then("amount"), "data_quality", "is missing in 20%"),
        ("amount", pl.lit(float("inf")), "data_quality", "not a finite number in 100%"),
    ],
)
def test_a_level_that_changes_holds_and_changes_back_is_one_incident(feature, value, kind, words):
    table = changed(traffic(12_000, 1), 2_000, 8_000, **{feature: value})
    (incident,) = about_features(table)
    assert (incident.kind, incident.subject) == (kind, feature)
    assert incident.severity != "info"
    assert words in incident.summary
    assert 2_000 < incident.evidence["row"] <= 3_000
    assert incident.opened_at.timestamp() == table["timestamp"][incident.evidence["row"] - 1]
    assert 8_000 < (incident.resolved_at.timestamp() - START) / 60 < 10_500


def test_a_fault_that_keeps_coming_back_stops_opening_incidents():
    table = changed(
        traffic(30_000, 12), 0, 18_000, amount=pl.when(ROW % 2_000 > 200).then("amount")
    )
    incidents = about_features(table.drop("timestamp"))
    assert [bool(incident.resolved_at) for incident in incidents] == [True, True]
    assert "since row 2,000" in incidents[1].history[0].summary
    assert [event.event for event in incidents[1].history if event.notified] == [
        "opened",
        "resolved",
    ]


def test_a_summary_is_true_of_its_rows():
    table = changed(traffic(2_000, 2), 1_000, amount=pl.col("amount") * 3)
    (incident,) = about_features(table)
    evidence = incident.evidence
    rows = table.filter(
        pl.from_epoch("timestamp") >= pl.lit(evidence["since"][:-1]).str.to_datetime()
    )
    rows = rows.head(evidence["rows"])
    assert evidence["median"] == pytest.approx(rows["amount"].median(), rel=0.02)
    caused = scores(rows).mean() - scores(rows.with_columns(pl.col("amount") / 3)).mean()
    assert evidence["prediction_shift"] == pytest.approx(caused, abs=0.03)


def test_related_findings_are_one_incident_led_by_the_most_harmful():
    shifted = {name: pl.col(name) + 1 for name in ("noise", "debt", "income")}
    (incident,) = about_features(changed(traffic(4_000, 3), 1_000, **shifted))
    assert incident.subject == "income"
    assert {finding["subject"] for finding in incident.evidence["findings"]} >= set(shifted)


def test_a_later_break_is_not_hidden_in_an_older_incident():
    table = changed(traffic(6_000, 4), 500, noise=pl.col("noise") + 1)
    incidents = about_features(changed(table, 5_000, amount=pl.col("amount") * 9))
    assert [(i.subject, i.severity == "info") for i in incidents] == [
        ("noise", True),
        ("amount", False),
    ]


def test_a_broken_relation_between_unchanged_features():
    (incident,) = about_features(changed(traffic(3_000, 5), 1_000, debt=pl.col("debt").reverse()))
    assert (incident.subject, incident.severity) == ("income and debt", "warning")


@pytest.mark.slow
def test_a_certain_but_trivial_change_opens_nothing_until_the_tolerance_says_so():
    rng = np.random.default_rng(0)
    reference, live = rng.normal(size=100_000), rng.normal(0.06, size=300_000)
    assert one_column(reference, live) == []
    assert one_column(reference, live, tolerances={"data_drift": 0.03})


def test_a_small_reference_is_a_sample_and_not_the_truth():
    rngs = map(np.random.default_rng, range(25))
    assert not any(one_column(rng.normal(size=150), rng.normal(size=20_000)) for rng in rngs)


def test_muted_features_open_nothing():
    table = changed(traffic(2_000, 6), 500, debt=pl.col("debt") * -50)
    assert about_features(table)
    assert about_features(table, watched(muted="debt")) == []
    assert "'dept'" in watched(muted="dept").warnings[-1]


def test_a_few_distinct_floats_nudged_by_rounding_open_nothing():
    values = np.random.default_rng(0).choice([0.1, 0.2, 0.7], 6_000)
    assert one_column(values[:3_000], values[3_000:] + 1e-9) == []
    assert one_column(values[:3_000], values[3_000:] - 1e-9) == []


def test_a_constant_column_drifts_only_once_it_varies():
    assert one_column(np.ones(1_000), np.ones(2_000)) == []
    assert one_column(np.ones(1_000), np.arange(2_000) % 2.0)


def test_an_outlier_hides_no_shift():
    rng = np.random.default_rng(1)
    reference = np.append(rng.normal(size=5_000), [1e12, -1e300, np.inf])
    assert one_column(reference, np.append(1e12, rng.normal(size=3_000))) == []
    assert one_column(reference, np.append(1e12, rng.normal(0.5, size=1_000)))


def test_a_change_of_unit_among_mostly_zeros():
    rng = np.random.default_rng(2)
    values = rng.lognormal(size=12_000) * (rng.random(12_000) < 0.05)
    assert one_column(values[:11_000], values[11_000:] / 100)


def test_a_column_that_is_all_null_in_the_reference_stops_nothing():
    reference = traffic(2_000, 7).select("income", empty=pl.lit(None, pl.Float64))
    live = traffic(2_000, 8).select(INCOME + 1, empty=pl.lit(None, pl.Float64))
    assert [incident.subject for incident in about_features(live, Monitor(reference))] == ["income"]


def test_a_new_category_is_named_but_a_long_tail_is_normal():
    rng = np.random.default_rng(3)
    tail = rng.zipf(1.3, 25_000).astype(str)
    assert one_column(tail[:5_000], tail[5_000:], categorical="x") == []
    live = rng.choice(["a", "b", "B "], 1_000, p=[0.5, 0.4, 0.1])
    (incident,) = one_column(rng.choice(["a", "b"], 3_000, p=[5 / 9, 4 / 9]), live)
    assert (incident.kind, incident.evidence["fault"]) == ("data_quality", "unseen")
    assert "'B'" in incident.summary


def test_weights_undo_the_sampling_of_a_reference():
    table = traffic(40_000, 9).select("income", w=pl.when(INCOME > 1).then(1).otherwise(10))
    reference = table.filter((pl.col("w") == 1) | (ROW % 10 == 0))
    live = traffic(10_000, 10).select("income")
    assert about_features(live, Monitor(reference.drop("w")))
    monitor = Monitor(reference, weight="w")
    assert about_features(live.with_columns(w=1), monitor) == []
    assert about_features(reference.sample(9_000, with_replacement=True, seed=0), monitor) == []
    assert about_features(live.with_columns(INCOME + 0.5, w=1), monitor)


def days(count, rows_a_day, seed):
    rng, rows = np.random.default_rng(seed), count * rows_a_day
    time = np.sort(rng.integers(0, count * 86_400, rows))
    weather = rng.normal(0, 0.4, count)[time // 86_400] + rng.normal(size=rows)
    cycle = np.sin(2 * np.pi * time / 86_400) + rng.normal(0, 0.5, rows)
    return pl.DataFrame({"timestamp": START + time, "weather": weather, "cycle": cycle})


@pytest.mark.slow
@pytest.mark.parametrize("rows_a_day", [50, 500, 10_000])
def test_the_days_and_hours_of_a_timestamped_reference_are_normal_at_any_traffic(rows_a_day):
    reference, live = days(60, 200, 1), days(30, rows_a_day, 2)
    assert about_features(live, Monitor(reference)) == []
    if rows_a_day > 50:
        assert about_features(live, Monitor(reference.drop("timestamp")))


def test_a_shift_within_the_daily_band_is_found_once_it_lasts():
    live = days(40, 300, 3).with_columns(pl.col("weather") + 1.2)
    (incident,) = about_features(live, Monitor(days(60, 200, 1)))
    assert (incident.subject, incident.resolved_at) == ("weather", None)


def test_features_that_must_move_are_reported_once_and_open_nothing():
    def table(start, rows=3_000):
        day = [date(2023, 1, 1) + timedelta(days=(start + row) // 50) for row in range(rows)]
        return pl.DataFrame({"created": day}).with_columns(
            timestamp=pl.col("created"),
            m=pl.col("created").dt.month(),
            order_number=3 * (ROW + start),
            odometer=(ROW + start).sqrt(),
            ticket=pl.format("T{}", ROW + start),
            age=np.random.default_rng(start).integers(18, 80, rows),
        )

    monitor = Monitor(table(0))
    notes = " ".join(note for note in monitor.warnings if "must move" in note)
    assert all(
        f"'{name}'" in notes for name in ("created", "m", "order_number", "odometer", "ticket")
    )
    assert "'age'" not in notes
    assert about_features(table(3_000), monitor) == []
    (incident,) = about_features(changed(table(3_000), 500, order_number=None), monitor)
    assert incident.subject == "order_number"


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_other_tasks(task):
    def table(rows, seed):
        outcome = INCOME + pl.col("plan") / 2 + np.random.default_rng(seed).normal(0, 0.5, rows)
        label = outcome if task == "regression" else outcome.clip(0, 2).round().cast(pl.Int64)
        return traffic(rows, seed + 100).with_columns(label=label).drop("timestamp")

    train = table(2_000, 1)
    kind = RandomForestRegressor if task == "regression" else RandomForestClassifier
    model = kind(8, max_depth=5, random_state=0)
    model.fit(train.select(FEATURES).to_pandas(), train["label"].to_numpy())
    monitor = Monitor(table(4_000, 2), model, groups=["sex"])
    quiet = monitor.replay(table(5_000, 3))
    assert quiet == []
    assert "failed" not in {status.state for status in quiet.detectors.values()}
    incidents = monitor.replay(changed(table(3_000, 4), 1_000, income=INCOME + 1))
    assert [incident.subject for incident in of_kind(incidents, "data_drift")] == ["income"]
    assert "income" in of_kind(incidents, "prediction_drift")[0].summary


def test_a_model_without_outputs_says_what_the_other_detectors_need():
    incidents = Monitor(traffic(1_000, 1).select(FEATURES)).replay(traffic(500, 2).select(FEATURES))
    on = {name for name, status in incidents.detectors.items() if status.state == "watching"}
    assert on == {"data_quality", "data_drift", "feature_relations"}
    assert all(status.reason for name, status in incidents.detectors.items() if name not in on)


def test_a_report_says_which_features_drifted_and_ranks_them_by_harm():
    table = traffic(4_000, 11)
    assert not any(drift.drifted for drift in usual_monitor().report(table).drift.values())
    moved = table.with_columns(INCOME + 0.4, pl.col("noise") + 2)
    drift = usual_monitor().report(moved).drift
    assert [name for name, found in drift.items() if found.drifted] == ["income", "noise"]
    change = scores(moved).mean() - scores(traffic(6_000, 999)).mean()
    assert sum(found.prediction_shift for found in drift.values()) == pytest.approx(change)


def test_a_level_that_is_ordinary_for_a_day_is_drift_once_it_lasts_for_weeks():
    weeks = days(40, 200, 4).with_columns(pl.col("weather") + 0.4)
    assert Monitor(days(60, 200, 1)).report(weeks).drift["weather"].drifted


def test_a_report_does_not_call_an_ordinary_day_or_a_handful_of_rows_drift():
    reference, day = days(60, 200, 1), days(1, 5_000, 4).with_columns(pl.col("weather") + 0.4)
    assert Monitor(reference.drop("timestamp")).report(day).drift["weather"].drifted
    assert not Monitor(reference).report(day).drift["weather"].drifted
    reports = (usual_monitor().report(traffic(20, seed), checks=["drift"]) for seed in range(40))
    assert not any(drift.drifted for report in reports for drift in report.drift.values())


def test_a_feature_that_the_reference_never_had_can_stick_without_blinding_the_detector():
    rng = np.random.default_rng(0)
    reference = pl.DataFrame({"x": rng.normal(size=1_000), "new": np.nan})
    live = pl.DataFrame({"x": rng.normal(size=2_500), "new": rng.normal(size=2_500)})
    live = changed(changed(live, 600, new=pl.lit(7.0)), 1_800, x=pl.col("x") + 2)
    incidents = of_kind(about_features(live, Monitor(reference)), "data_drift")
    stuck, shifted = (each["summary"] for i in incidents for each in i.evidence["findings"])
    assert stuck.startswith("new is stuck at 7 in 100% of rows")
    assert shifted.startswith("x has a median of")
