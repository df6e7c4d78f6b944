"""A fraud model with everything that makes monitors lie, against the simulation's own truth."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from tests.support.stores import DAY, START, Handle, open_store

pytestmark = pytest.mark.slow

WEEKS, PER_WEEK, DELAY = 12, 12_000, 60 * DAY
TODAY = START + 7 * WEEKS * DAY
OPTIONS = {
    "label": "chargeback",
    "prediction": "decision",
    "positive_predictions": ["decline"],
    "label_delay": "60d",
    "default_label": 0,
    "label_if": {"decision": "approve"},
    "features": ["amount", "risk"],
}


def payments(rng, week, rows=PER_WEEK):
    risk, amount = rng.normal(size=rows), rng.lognormal(3, 1, rows)
    fraud = rng.random(rows) < 1 / (1 + np.exp(7.05 - 1.6 * risk))
    score = 1 / (1 + np.exp(7.05 - 1.6 * risk - rng.normal(0, 0.3, rows)))
    times = np.sort(START + 7 * DAY * week + rng.integers(7 * DAY, size=rows))
    return pl.DataFrame(
        {
            "id": [f"{week}-{number}" for number in range(rows)],
            "timestamp": pl.Series(times).cast(pl.Datetime("us", "UTC")),
            "amount": amount,
            "risk": risk,
            "score": score,
            "decision": np.where(score > 0.06, "decline", "approve"),
            "fraud": fraud.astype(int),
            "time": times,
        }
    )


def sent(table):
    return table.drop("fraud", "time")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    rng = np.random.default_rng(7)
    past = payments(rng, -30, 60_000)
    kept = past.filter((pl.col("fraud") == 1) | pl.Series(rng.random(len(past)) < 0.05))
    reference = sent(
        kept.with_columns(chargeback="fraud", weight=pl.when(fraud=1).then(1).otherwise(20))
    )
    weeks = [payments(rng, week) for week in range(WEEKS)]
    truth = pl.concat(weeks).with_columns(reported=pl.col("time") + DELAY - DAY // 2)
    chargebacks = truth.filter(fraud=1, decision="approve")
    with open_store(f"sqlite:///{tmp_path_factory.mktemp('fraud')}/firetower.db") as store:
        shadow = None
        for week, table in enumerate(weeks):
            now = START + 7 * DAY * (week + 1)
            model = Handle(store, reference, version=f"w{week}", weight="weight", **OPTIONS)
            store.registry.promote("m", model.version, now=now)
            shadow = shadow or Handle(
                store, reference, version="shadow", shadow=True, weight="weight", **OPTIONS
            )
            model.log(sent(table), now)
            if week < 2:
                shadow.log(sent(table).with_columns(pl.col("score").sqrt()), now)
            arrived = chargebacks.filter(pl.col("reported").is_between(now - 7 * DAY, now))
            if len(arrived):
                model.label(arrived.select("id", chargeback="fraud"), now)
            model.work(now)
        yield model, truth, kept


def observable(truth):
    return truth.filter(pl.col("time") < TODAY - DELAY, decision="approve")


def assert_figures(report, seen, score):
    assert report.labelled_rows == len(seen)
    figures = (report.performance.accuracy.value, report.calibration.brier.value)
    expected = (1 - seen["fraud"].mean(), metrics.brier_score_loss(seen["fraud"], score))
    assert figures == pytest.approx(expected, abs=1e-9)
    area = metrics.roc_auc_score(seen["fraud"], score)
    assert report.performance.roc_auc.value == pytest.approx(area, abs=1e-3)


@pytest.mark.slow
def test_figures_across_versions_equal_the_truth_on_observable_rows(world):
    model, truth, _ = world
    assert 0.002 < truth["fraud"].mean() < 0.004
    report, seen = model.report(TODAY, version="*"), observable(truth)
    assert (report.rows, report.provisional) == (len(truth), True)
    assert_figures(report, seen, seen["score"])


def test_a_declined_payment_is_never_a_false_positive(world):
    performance = world[0].report(TODAY, version="*").performance
    assert [row[1] for row in performance.confusion_matrix.rows] == [0, 0]
    for figure in (performance.precision, performance.recall, performance.false_positive_rate):
        assert figure.value is None
        assert figure.reason


def test_a_retired_version_and_the_shadow_took_their_late_labels(world):
    model, truth, _ = world
    first = observable(truth.filter(pl.col("time") < START + 7 * DAY))
    report = model.report(TODAY, version="w0")
    assert not report.provisional
    assert_figures(report, first, first["score"])
    both = observable(truth.filter(pl.col("time") < START + 14 * DAY))
    assert_figures(model.report(TODAY, version="shadow"), both, both["score"].sqrt())


def test_the_newest_version_claims_nothing_before_its_labels_are_due(world):
    report = world[0].report(TODAY)
    assert (report.rows, report.labelled_rows, report.provisional) == (PER_WEEK, 0, True)
    assert report.performance.accuracy.value is None


def test_the_weighted_reference_stands_for_all_payments(world):
    model, truth, kept = world
    weights = np.where(kept["fraud"] == 1, 1, 20)[np.argsort(kept["risk"].to_numpy())]
    live = np.sort(truth.tail(PER_WEEK)["risk"].to_numpy())
    shares = np.searchsorted(live, np.sort(kept["risk"].to_numpy()), "right") / len(live)
    distance = np.abs(np.cumsum(weights) / weights.sum() - shares).max()
    assert model.report(TODAY).drift["risk"].ks.value == pytest.approx(distance, abs=0.005)


def test_a_baseline_adopted_before_its_labels_are_due_has_none(world):
    store = world[0].store
    store.registry.adopt_baseline("m", "w10", start=None, end=None, now=TODAY)
    with store.queries.history("m", "w10") as history:
        assert history.baseline.completed_reference.facts["label"].null_count() == PER_WEEK
