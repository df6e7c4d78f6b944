"""What a finding of concept drift says, what it costs, and how reviews follow it."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

from firetower import Monitor
from firetower.checks.concept_drift.expectation.labelled_reference import labelled_reference
from firetower.checks.concept_drift.segments.rules import rule_of
from firetower.checks.concept_drift.segments.selection import watched_segments
from tests.support.outcomes import late_delta, of_kind, timed, trip_monitor, trips

ACTIVITIES = ["walking", "running", "cycling", "sitting", "standing", "lying"]


@cache
def monitor(task="binary"):
    return trip_monitor(trips(0, 8_000, task))


def drifts(monitor, table):
    return of_kind(monitor.replay(table), "concept_drift")


def activities(seed, rows, mistaken=0.0):
    """A share of those who stand now give the readings of those who sit."""
    rng = np.random.default_rng(seed)
    label = rng.integers(6, size=rows)
    looks = np.where((label == 4) & (rng.random(rows) < mistaken), 3, label)
    readings = 4 * np.eye(6)[looks] + rng.normal(size=(rows, 6))
    table = pl.DataFrame(readings, [f"x{index}" for index in range(6)])
    scores = pl.DataFrame(softmax(4 * readings, axis=1), ACTIVITIES)
    return table.hstack(scores).with_columns(activity=np.array(ACTIVITIES)[label])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_of_six_classes_the_page_names_the_two_that_are_confused(seed):
    options = {"label": "activity", "score": {name: name for name in ACTIVITIES}}
    table = pl.concat([activities([seed, 1], 1_000), activities([seed, 2], 3_000, mistaken=0.45)])
    incidents = Monitor(activities(seed, 4_000), **options).replay(table.with_row_index("id"))
    (incident,) = of_kind(incidents, "concept_drift")
    pages = [
        e for each in incidents for e in each.history if e.notified and e.severity == "critical"
    ]
    assert pages
    for summary in (incident.summary, *(page.summary for page in pages)):
        assert [name for name in ACTIVITIES if name in summary] == ["sitting", "standing"]
    assert incident.summary.startswith(
        "Overall, activity 'standing' is mistaken for 'sitting' in 4"
    )
    rows = table[incident.evidence["first_row"] : incident.evidence["last_row"] + 1]
    standing = rows.filter(activity="standing").select(ACTIVITIES).to_numpy()
    assert incident.evidence["observed"] == pytest.approx(np.mean(standing.argmax(axis=1) == 3))
    shown = table[list(map(int, incident.examples))]
    assert set(shown["activity"]) == {"standing"}
    assert set(shown.select(ACTIVITIES).to_numpy().argmax(axis=1)) == {3}


@pytest.mark.slow
def test_noise_in_all_classes_names_no_pair():
    table = activities(1, 3_000)
    noisy = pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.col("activity").shuffle(0))
    options = {"label": "activity", "score": {name: name for name in ACTIVITIES}}
    watching = Monitor(activities(0, 4_000), **options)
    (incident,) = drifts(watching, table.with_columns(noisy.otherwise("activity")))
    assert incident.summary.startswith("Overall, the model is wrong in 1")


def test_a_class_that_has_become_commoner_is_no_confusion():
    (incident,) = drifts(monitor("multiclass"), trips(1, 600, "multiclass").with_columns(label=1))
    assert incident.summary.startswith("Overall, the model is wrong in 100% of rows")


@pytest.mark.slow
@pytest.mark.parametrize(("task", "output"), [("binary", "score"), ("regression", "prediction")])
def test_the_harm_is_the_rise_of_the_squared_error_in_the_segment(task, output):
    def change(table):
        return 2.0 * (table["carrier"] == "DL").to_numpy()

    def loss(rows):
        errors = (pl.col("label") - pl.col(output)) ** 2
        return rows.filter(carrier="DL").select(errors.mean()).item()

    table = trips(1, 4_000, task, nudge=change).with_row_index("id")
    (incident,) = drifts(monitor(task), table)
    assert incident.subject == "carrier = DL"
    rows = table[incident.evidence["first_row"] : incident.evidence["last_row"] + 1]
    assert incident.evidence["last_row"] > 2_500
    assert 1 + incident.harm.loss == pytest.approx(
        loss(rows) / loss(trips(0, 8_000, task)), rel=0.1
    )
    assert incident.harm.share == pytest.approx((rows["carrier"] == "DL").mean())
    shown = table[list(map(int, incident.examples))]
    assert len(shown) >= 5
    assert (
        shown.select((pl.col("carrier") == "DL") & (pl.col("label") > pl.col(output)))
        .to_series()
        .all()
    )


def test_an_old_incident_quotes_the_latest_rows_and_remembers_its_start():
    table = timed(trips(2, 20_000, nudge=late_delta(3.0)), 50)
    (incident,) = drifts(monitor(), table)
    assert incident.resolved_at is None
    assert incident.evidence["first_row"] > 15_000
    assert incident.started_at.year == 2023
    assert "2024 (the change itself dates from" in incident.summary


def test_it_ends_with_its_harm_although_outcomes_stay_changed_and_returns_with_it():
    worse, better = (trips(3, 4_000, nudge=lambda _, by=by: by) for by in (2.0, -1.5))
    first, second = drifts(monitor(), pl.concat([worse, better, worse]))
    assert 4_000 < first.history[-1].row < 6_500
    assert second.severity != "info"
    assert second.resolved_at is None
    assert 8_000 < second.evidence["row"] < 9_500


@pytest.mark.slow
def test_chance_does_not_end_a_mild_lasting_change():
    incident = drifts(monitor(), trips(4, 30_000, nudge=lambda _: 0.45))[-1]
    assert incident.evidence["row"] < 5_000
    assert (incident.severity, incident.resolved_at) == ("warning", None)


@pytest.mark.slow
def test_harm_is_measured_against_the_same_season_and_what_the_reference_had_never_pages():
    def year(seed, hard, first_day):
        days = np.arange(365 * 40) // 40
        nudge = 2.5 * ((days >= hard) & (days < hard + 60))
        return timed(trips(seed, len(days), nudge=lambda _: nudge), 40, first_day)

    watching = trip_monitor(year(5, 100, 0))
    (again,), (early,) = (drifts(watching, year(6, d, 365)[: 40 * (d + 50)]) for d in (100, 250))
    assert again.harm.loss < 0.25 < 0.6 < early.harm.loss
    assert early.severity == "warning"


@pytest.mark.slow
def test_one_good_day_does_not_end_what_took_weeks_to_show():
    def days(seed, levels, first_day):
        luck = np.repeat(np.random.default_rng(seed).normal(levels, 0.5), 500)
        return timed(trips(seed, len(luck), nudge=lambda _: luck), 500, first_day)

    watching, levels = trip_monitor(days(7, np.zeros(30), 0)), np.full(40, 1.0)
    (incident,) = drifts(watching, days(8, levels, 30))
    day = incident.evidence["row"] // 500
    assert day >= 4
    levels[day + 1 : day + 3] = -0.5
    (incident,) = drifts(watching, days(8, levels, 30))
    assert incident.resolved_at is None


def test_each_watched_rule_is_rebuilt_from_its_terms():
    baseline = monitor().baseline
    for rule in baseline.prepared(watched_segments).rules:
        assert rule_of(baseline.prepared(labelled_reference), [c.terms for c in rule]) == rule
    assert rule_of(baseline.prepared(labelled_reference), [{"feature": "gone", "above": 1}]) == ()
