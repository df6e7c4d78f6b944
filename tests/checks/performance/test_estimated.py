import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from firetower import Monitor
from tests.support.outcomes import trip_monitor, trips


def estimated(monitor, table):
    report = monitor.report(table.drop("label"), checks=["estimated_performance"])
    assert report.checks["estimated_performance"].state == "ok"
    return report.estimated_performance


def realised(table, task):
    labels = table["label"].to_numpy()
    if task == "regression":
        return {
            "mae": metrics.mean_absolute_error(labels, table["prediction"]),
            "rmse": metrics.root_mean_squared_error(labels, table["prediction"]),
        }
    if task == "binary":
        scores, decisions, average = table["score"], table["score"] > 0.5, "binary"
    else:
        scores = table.select("p0", "p1", "p2").to_numpy()
        decisions, average = scores.argmax(axis=1), "macro"
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, decisions, average=average, zero_division=np.nan
    )
    figures = {"accuracy": metrics.accuracy_score(labels, decisions), "recall": recall, "f1": f1}
    auc = metrics.roc_auc_score(labels, scores, multi_class="ovr")
    return figures | {"roc_auc": auc, "precision": precision}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_intervals_cover_what_the_labels_give_after_a_shift(task):
    covered = []
    for seed in range(6):
        monitor = trip_monitor(trips(seed, 4_000, task))
        for window, (tilt, rows) in enumerate([(0, 300), (0.8, 4_000)] * 3):
            table = trips([seed, window, 1], rows, task, tilt=tilt)
            result = estimated(monitor, table)
            for name, truth in realised(table, task).items():
                estimate = getattr(result, name)
                covered.append(estimate.low <= truth <= estimate.high)
                assert rows < 1_000 or estimate.high - estimate.low < 0.4 * truth
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize(("task", "name"), [("binary", "accuracy"), ("regression", "mae")])
def test_follows_a_shift_that_leaves_the_scores_alone(task, name):
    reference, table = trips(1, 20_000, task), trips(2, 20_000, task, tilt=1.2)
    before, after = (realised(each, task)[name] for each in (reference, table))
    estimate = getattr(estimated(trip_monitor(reference), table), name)
    assert abs(estimate.value - after) < abs(before - after) / 4


def test_what_the_fit_cannot_express_is_made_up_for_after_a_shift():
    """The label depends on three features together, and on no pair of them."""

    def table(seed, chance):
        rng = np.random.default_rng(seed)
        a, b, c = rng.random((3, 20_000)) < [[chance], [0.5], [0.5]]
        truth = np.where(b, 0.7, 0.3) + np.where(a ^ b ^ c, 0.15, -0.15)
        columns = {"a": a, "b": b, "c": c, "label": rng.random(20_000) < truth}
        return pl.DataFrame(columns).with_columns(score=0.4, prediction=pl.Series(b ^ c))

    later = table(2, 0.95)
    truth = (later["label"] == later["prediction"]).mean()
    estimate = estimated(Monitor(table(1, 0.5)), later).accuracy.value
    assert abs(estimate - truth) < 0.6 * abs(0.5 - truth)


def test_says_that_it_cannot_see_concept_drift_and_does_not():
    monitor = trip_monitor(trips(3, 2_000))
    same, changed = (estimated(monitor, trips(4, 500, nudge=n)) for n in (None, lambda _: 3))
    assert same == changed
    assert "cannot see concept drift" in same.to_dict()["assumption"]


def test_weights_count_as_repeated_rows():
    monitor = trip_monitor(trips(5, 2_000).with_columns(weight=1.0), weight="weight")
    table = trips(6, 400).with_columns(weight=1.0 + 2 * (pl.col("hour") > 15))
    repeated = pl.concat([table, *[table.filter(pl.col("weight") > 1)] * 2])
    weighted, plain = estimated(monitor, table), estimated(monitor, repeated.with_columns(weight=1))
    for name in ("roc_auc", "accuracy", "f1"):
        assert getattr(weighted, name).value == pytest.approx(getattr(plain, name).value)


def test_rank_scores_give_roc_auc_and_decisions_give_accuracy():
    reference, table = trips(7, 10_000), trips(8, 10_000, tilt=0.8)
    truth = realised(table, "binary")
    ranks = pl.col("score") ** 2 * 900 + 100
    monitor = trip_monitor(reference.with_columns(ranks), score_kind="rank")
    result = estimated(monitor, table.with_columns(ranks))
    assert result.roc_auc.value == pytest.approx(truth["roc_auc"], abs=0.02)
    assert "decisions" in result.accuracy.reason

    reference, table = (
        each.with_columns(prediction=(pl.col("score") > 0.5).cast(int)).drop("score")
        for each in (reference, table)
    )
    result = estimated(trip_monitor(reference), table)
    assert result.accuracy.value == pytest.approx(truth["accuracy"], abs=0.02)
    assert "scores" in result.roc_auc.reason


def test_outcomes_that_are_never_seen_are_not_estimated():
    reference, table = (
        trips(seed, 2_000).with_columns(prediction=(pl.col("score") > 0.5).cast(int))
        for seed in (9, 10)
    )
    result = estimated(trip_monitor(reference, label_if={"prediction": 0}), table)
    assert result.accuracy.value is None
    assert "label_if" in result.roc_auc.reason
