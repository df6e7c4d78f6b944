from pathlib import Path

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.checks.base import Totals
from firetower.checks.evaluation import summarise
from firetower.checks.fairness.detector import ErrorFairness, Fairness
from firetower.checks.fairness.group_sums import GROUP_DECISIONS, GROUP_OUTCOMES, group_sums
from firetower.checks.fairness.grouping import groupings
from tests.support.monitored import monitor_of
from tests.support.traffic import (
    FEATURES,
    ROW,
    START,
    Worker,
    changed,
    of_kind,
    traffic,
    usual_monitor,
)

SAVED_BY_0_1_0 = Path(__file__).parent / "fixtures" / "0.1.0.state"
"""The `Worker` of the test that reads it, after 5,200 rows."""


def decisions(rows, seed, rates=(0.4, 0.4), share=0.5):
    rng = np.random.default_rng(seed)
    group = (rng.random(rows) < share).astype(int)
    return traffic(rows, seed + 1).select(
        *FEATURES[:1],
        sex=pl.Series(np.array(["m", "f"])[group]),
        prediction=pl.Series(rng.random(rows) < np.array(rates)[group]).cast(pl.Int64),
    )


def unfair(reference, live, **options):
    return of_kind(Monitor(reference, groups=["sex"], **options).replay(live), "fairness")


def test_a_gap_that_opens_and_closes_is_one_incident():
    live = pl.concat([decisions(3_000, 2), decisions(4_000, 3, (0.6, 0.2)), decisions(9_000, 4)])
    (incident,) = unfair(decisions(8_000, 1), live)
    assert (incident.subject, incident.evidence["groups"]) == ("sex", ["m", "f"])
    assert 0.1 <= incident.evidence["limit"] < incident.evidence["gap_low"] < 0.4
    assert incident.resolved_at


def test_its_examples_are_rows_that_widen_the_gap():
    live = decisions(3_000, 3, (0.6, 0.2)).with_columns(id=ROW)
    (incident,) = unfair(decisions(4_000, 1), live)
    shown = live[list(map(int, incident.examples))]
    assert len(shown) >= 5
    assert (shown["prediction"] == (shown["sex"] == "m")).all()


def test_groups_of_a_true_or_false_column_are_told_apart():
    reference, live = (
        table.with_columns(sex=pl.col("sex") == "f")
        for table in (decisions(4_000, 1), decisions(3_000, 3, (0.6, 0.2)))
    )
    assert unfair(reference, live)[0].evidence["groups"] == ["false", "true"]


def test_a_point_past_the_limit_is_not_enough():
    live = changed(decisions(3_000, 2), 100, 103, sex=pl.lit("x"), prediction=1)
    assert unfair(decisions(8_000, 1), changed(live, 200, 203, sex=None)) == []
    assert unfair(decisions(8_000, 1), decisions(60_000, 3, (0.44, 0.36))) == []


def test_a_disparity_in_the_reference_is_a_note_until_it_widens():
    reference = decisions(8_000, 1, (0.5, 0.25))
    (note,) = Monitor(reference, groups=["sex"]).warnings
    assert "already has a disparity" in note
    assert not Monitor(decisions(8_000, 1), groups=["sex"]).warnings
    assert unfair(reference, decisions(40_000, 2, (0.5, 0.25))) == []
    assert unfair(reference, decisions(8_000, 3, (0.55, 0.1)))


def test_the_favourable_decision_sets_the_direction_of_the_four_fifths_rule():
    reference, live = decisions(20_000, 1, (0.1, 0.1)), decisions(20_000, 2, (0.14, 0.05))
    assert "four-fifths" in unfair(reference, live, favourable=1)[0].summary
    assert unfair(reference, live, favourable=0) == []


def test_a_gap_in_errors_alone():
    table = traffic(9_000, 6)
    missed = pl.when(pl.col("sex") == "f").then(1 - pl.col("label")).otherwise("label")
    (incident,) = of_kind(usual_monitor().replay(changed(table, 2_000, label=missed)), "fairness")
    assert incident.evidence["measure"].endswith("positive rate")


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_detectors_count_the_rates_that_a_report_gives(task):
    baseline = monitor_of(task, groups=["sex"]).baseline
    names = [GROUP_DECISIONS.name, GROUP_OUTCOMES.name]
    totals = Totals(summarise(baseline, baseline.completed_reference, names))
    groups = group_sums(baseline, totals, groupings(baseline.schema)[0], [])
    limits = [own for kind in (Fairness, ErrorFairness) for own in baseline.prepared(kind).limits]
    assert limits
    for own in limits:
        for rate, hits, rows in zip(own.rates, *own.sums[:2], strict=True):
            for name, value in zip(own.groups.names, hits[:-1] / rows[:-1], strict=False):
                reported = rate.estimate(groups[name], 0.05)
                if task == "regression":  # its errors are capped
                    assert reported.low < float(rate.spell(value)) < reported.high
                else:
                    assert value == pytest.approx(reported.value)


@pytest.mark.parametrize(("rates", "verdict"), [((0.5, 0.45), "pass"), ((0.5, 0.3), "fail")])
def test_a_report_and_the_detector_agree_on_the_four_fifths_rule(rates, verdict):
    monitor = Monitor(decisions(8_000, 1, (0.5, 0.5)), groups=["sex"], favourable=1)
    live = decisions(8_000, 2, rates)
    assert monitor.report(live, checks="fairness").fairness["sex"].four_fifths.verdict == verdict
    assert bool(of_kind(monitor.replay(live), "fairness")) == (verdict == "fail")


def days(count, rows, seed, together=0.0, apart=0.0, gap=0.0):
    """Each day moves both groups' rates `together`, and `apart`, with these deviations."""
    rng = np.random.default_rng(seed)
    level, tilt = rng.normal(size=(2, count)).repeat(rows, axis=1)
    side = rng.choice([-0.5, 0.5], count * rows)
    chance = 0.5 + together * level + side * (apart * tilt + gap)
    table = {"x": 0, "sex": np.where(side > 0, "m", "f")}
    table["prediction"] = 1 * (rng.random(len(side)) < chance)
    return pl.DataFrame(table).with_columns(timestamp=START + ROW * 86_400 // rows)


@pytest.mark.slow
def test_a_gap_that_ordinary_days_have_opens_nothing_until_it_lasts():
    reference, live = days(40, 400, 1, apart=0.2), days(30, 2_000, 2, apart=0.2)
    assert unfair(reference.drop("timestamp"), live)
    assert unfair(reference, live) == []
    assert unfair(reference, days(40, 400, 3, apart=0.2, gap=0.7))


def test_days_that_move_all_groups_alike_hide_no_gap():
    (incident,) = unfair(days(40, 400, 1, together=0.15), days(1, 4_000, 2, gap=0.4))
    assert incident.evidence["row"] <= 1_500


def regions(rows, seed, harmed=(0, 0)):
    """In the `harmed` rows the south is seldom approved, and its errors differ."""
    rng = np.random.default_rng(seed)
    region = rng.choice(["north", "east", "south"], rows, p=[0.5, 0.3, 0.2])
    hit = (region == "south") & (np.arange(rows) >= harmed[0]) & (np.arange(rows) < harmed[1])
    label = rng.random(rows) < 0.5
    decided = (label ^ (rng.random(rows) < 0.2)) & ~(hit & (rng.random(rows) < 0.8))
    table = {"x": rng.normal(size=rows), "region": region, "prediction": 1 * decided}
    return pl.DataFrame(table | {"label": 1 * label}).with_columns(id=ROW, timestamp=START + ROW)


def test_incidents_that_0_1_0_opened_carry_on_until_the_gap_closes():
    monitor = Monitor(regions(6_000, 0).drop("timestamp"), groups=["region"], favourable=1)
    worker = Worker(monitor, regions(16_000, 1, harmed=(1_000, 8_000)))
    worker.saved = SAVED_BY_0_1_0.read_bytes()
    assert of_kind(worker.log(8_000), "fairness") == []
    ended = {i.id: f"{i.resolved_at:%H:%M:%S}" for i in of_kind(worker.finish(), "fairness")}
    assert ended == {"347273cedc7295ba": "00:34:59", "7d4318bc9156cefa": "00:43:19"}
