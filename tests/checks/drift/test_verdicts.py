"""A report and the detectors go by one definition of drift."""

import numpy as np
import polars as pl
import pytest
from scipy import special

from firetower import Monitor
from tests.support.traffic import ROW, START

X = pl.col("x")


def table(rows, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "x": rng.normal(size=rows),
        "claims": rng.lognormal(size=rows) * (rng.random(rows) < 0.1),
        "town": rng.choice(list("abcd"), rows),
        "score": rng.beta(2, 3, rows),
    }
    return pl.DataFrame(columns).with_columns(serial=ROW + seed * 100_000)


def sometimes(one_in, value, name):
    return pl.when(ROW % one_in == 0).then(value).otherwise(name).alias(name)


def both_verdicts(monitor, live):
    """What has drifted according to a report, and what a replay's findings are about."""
    report = monitor.report(live)
    columns = {"score": report.score_drift, "positive decisions": report.decision_drift}
    reported = {name for name, own in (report.drift | columns).items() if own and own.drifted}
    findings = (own for incident in monitor.replay(live) for own in incident.evidence["findings"])
    return reported, {finding["subject"] for finding in findings}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "tolerances", "drifted"),
    [
        (X, {}, []),
        (X + 0.06, {}, []),
        (X + 0.3, {}, ["x"]),
        (X + 0.3, {"data_drift": 0.6}, []),
        (X * 1.4, {}, ["x"]),
        (pl.col("claims") * 5, {}, ["claims"]),
        (sometimes(200, None, "x"), {}, []),
        (sometimes(10, None, "x"), {}, ["x"]),
        (sometimes(10, None, "x"), {"data_quality": 0.2}, []),
        (sometimes(10, pl.lit("new"), "town"), {}, ["town"]),
        (sometimes(10, pl.lit("new"), "town"), {"data_quality": 0.2}, []),
        (sometimes(4, pl.lit("a"), "town"), {}, ["town"]),
        (sometimes(10, None, "serial"), {}, ["serial"]),
        (pl.col("score").round(3), {}, []),
        (pl.col("score") * 0.8, {}, ["score", "positive decisions"]),
        (pl.col("score") * 0.8, {"prediction_drift": 1.0}, []),
    ],
)
def test_they_agree_in_clear_cases(change, tolerances, drifted):
    monitor = Monitor(table(8_000, 0), tolerances=tolerances)
    assert both_verdicts(monitor, table(8_000, 1).with_columns(change)) == (set(drifted),) * 2


def test_the_values_of_a_feature_that_must_move_get_no_verdict():
    drift = Monitor(table(2_000, 0)).report(table(2_000, 1)).drift
    assert (drift["serial"].drifted, drift["serial"].ks.value) == (None, pytest.approx(1))


@pytest.mark.parametrize(("rows", "drifted"), [(200, []), (8_000, ["x"])])
def test_they_allow_alike_for_the_error_of_a_small_reference(rows, drifted):
    reference = np.random.default_rng(0).permutation(special.ndtri((np.arange(rows) + 0.5) / rows))
    live = table(8_000, 1).select(X + 0.2)
    assert both_verdicts(Monitor(pl.DataFrame({"x": reference})), live) == (set(drifted),) * 2


def days(count, seed):
    rng = np.random.default_rng(seed)
    weather = rng.normal(0, 0.4, count).repeat(200) + rng.normal(size=count * 200)
    return pl.DataFrame({"x": weather}).with_columns(timestamp=START + ROW * 432)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "shift", "drifted"), [(1, 0.8, []), (40, 0, []), (40, 1, ["x"]), (3, 4, ["x"])]
)
def test_they_allow_alike_for_ordinary_days(count, shift, drifted):
    live = days(count, 2).with_columns(X + shift)
    assert both_verdicts(Monitor(days(60, 1)), live) == (set(drifted),) * 2


def test_many_categories_that_change_places_each_day_are_ordinary():
    def towns(count, seed):
        rng = np.random.default_rng(seed)
        daily = [rng.choice(100, 1_000, p=rng.dirichlet(np.full(100, 3))) for _ in range(count)]
        names = np.char.add("t", np.concatenate(daily).astype(str))
        return pl.DataFrame({"town": names}).with_columns(timestamp=START + ROW * 864 // 10)

    reference, day = towns(20, 1), pl.concat([towns(1, 2)] * 5)
    assert Monitor(reference.drop("timestamp")).report(day).drift["town"].drifted
    assert not Monitor(reference).report(day).drift["town"].drifted


def test_labels_that_the_reference_lacks_are_no_label_drift():
    labelled = table(4_000, 0).with_columns(label=(X > 0).cast(pl.Int64))
    monitor = Monitor(labelled.with_columns(sometimes(2, None, "label")))
    assert not monitor.report(labelled).label_drift.drifted
    assert monitor.report(labelled.with_columns(sometimes(3, 1, "label"))).label_drift.drifted
