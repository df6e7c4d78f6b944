import re

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.checks.registry import DETECTORS
from tests.support.monitored import CLASSES, monitor_of, predictions
from tests.support.traffic import (
    FEATURES,
    ROW,
    Worker,
    changed,
    forest,
    of_kind,
    scores,
    traffic,
    usual_monitor,
)

SCORE = pl.col("score")


def logged(rows, seed):
    table = traffic(rows, seed)
    return table.with_columns(score=scores(table))


@pytest.mark.parametrize(
    "written",
    [
        SCORE.round(4),
        SCORE.round(2),
        SCORE.cast(pl.Float32),
        SCORE.round(4).cast(pl.Float32),
        (SCORE * 1_000).floor() / 1_000,
        SCORE.round_sig_figs(3),
    ],
)
def test_rounded_scores_open_nothing(written):
    incidents = usual_monitor().replay(logged(3_000, 1).with_columns(score=written))
    assert (incidents, incidents.detectors["parity"].state) == ([], "watching")


@pytest.mark.parametrize(
    "wrong",
    [(SCORE + 0.001).round(4), pl.when(ROW % 5 == 0).then(SCORE * 0.98).otherwise(SCORE)],
)
def test_a_small_difference_or_one_wrong_replica_is_one_incident(wrong):
    (incident,) = usual_monitor().replay(changed(logged(6_000, 2), 1_000, 3_000, score=wrong))
    assert (incident.kind, incident.severity) == ("parity", "critical")
    assert 1_000 < incident.evidence["row"] < 1_600
    assert incident.resolved_at


def test_parity_names_the_version_that_is_really_deployed():
    table, reference = traffic(500, 3), traffic(1_000, 4)
    siblings = {str(seed): Monitor(reference, forest(seed)).baseline for seed in (1, 2)}
    table = table.with_columns(score=scores(table, 2).round(4))
    (incident,) = of_kind(
        Worker(usual_monitor(), table, siblings=lambda: siblings).finish(), "parity"
    )
    assert incident.evidence["matches_version"] == "2"


def test_parity_is_not_healthy_without_logged_scores():
    assert usual_monitor().replay(traffic(500, 5)).detectors["parity"].state == "waiting"


def decisions(rows, seed, rates=(0.4, 0.4), share=0.5):
    rng = np.random.default_rng(seed)
    group = (rng.random(rows) < share).astype(int)
    return traffic(rows, seed + 1).select(
        *FEATURES[:1],
        sex=pl.Series(np.array(["m", "f"])[group]),
        prediction=pl.Series(rng.random(rows) < np.array(rates)[group]).cast(pl.Int64),
    )


def test_a_rare_decision_that_triples():
    monitor = Monitor(decisions(20_000, 1, (0.003, 0.003)))
    assert monitor.replay(decisions(30_000, 2, (0.003, 0.003))) == []
    tripled = decisions(20_000, 3, (0.009, 0.009))
    (incident,) = monitor.replay(tripled)
    assert (incident.kind, incident.severity) == ("prediction_drift", "warning")
    assert monitor.report(tripled).decision_drift.drifted


def evenly(rows, one_in):
    return traffic(rows, 0).select("income", prediction=(ROW % one_in == 0).cast(pl.Int64))


def rate_findings(reference, *live):
    return of_kind(Monitor(reference).replay(pl.concat(live)), "prediction_drift")


def test_ordinary_rows_correct_a_reference_that_overstates_a_rare_rate():
    reference, usual, tripled = evenly(10_000, 333), evenly(5_000, 555), evenly(20_000, 185)
    assert rate_findings(reference, tripled) == []
    (incident,) = rate_findings(reference, usual, tripled)
    assert incident.evidence["rate"] == pytest.approx(1 / 185, rel=0.05)


def test_a_return_to_the_reference_is_no_alarm_and_a_slow_rise_is_not_learnt():
    reference = evenly(10_000, 333)
    assert rate_findings(reference, evenly(30_000, 700), evenly(60_000, 333)) == []
    assert rate_findings(reference, *(evenly(20_000, n) for n in (280, 240, 205, 175, 150, 130)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["prediction_drift", "segment_prediction_drift"])
@pytest.mark.parametrize("lost", [["foo"], ["foo", "101"]])
def test_examples_of_a_change_among_many_classes_are_of_the_class_that_gained(name, lost):
    """The lost classes' scores are lowered and go to `bar`, in one segment or everywhere."""
    table = predictions("multiclass", 3_000, 1)
    where = pl.col("race") == "b" if name.startswith("segment") else pl.lit(True)
    moved = {each: pl.col(f"p_{each}") * 0.8 * where for each in lost}
    table = table.with_columns(
        *((pl.col(f"p_{each}") - part).alias(f"p_{each}") for each, part in moved.items()),
        p_bar=pl.col("p_bar") + pl.sum_horizontal(moved.values()),
    )
    monitor = monitor_of("multiclass", groups=[], segments=["race"])
    worker = Worker(monitor, table, detectors=[each for each in DETECTORS if each.name == name])
    worker.finish()
    findings = [member.finding for member in worker.engine._state.features.grouper.members()]
    named = [finding for finding in findings if "of decisions are" in finding.summary]
    assert named
    scores = [f"p_{each}" for each in CLASSES]
    for finding in named:
        shown = table.filter(pl.col("id").is_in(finding.examples)).select(scores).to_numpy()
        assert len(shown) >= 5
        (decided,) = {CLASSES[index] for index in shown.argmax(axis=1)}
        assert re.search(f"(are|while) .{decided}.", finding.summary)
        assert decided not in lost
