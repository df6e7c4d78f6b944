"""Figures at any threshold, and calibration curves by group, against scikit-learn."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from firetower import Monitor
from firetower.contract.errors import InvalidInputError
from tests.support import loans

COSTS = {"false_positive": 1, "false_negative": 4}
SCORES = {
    "smooth": pl.col("score"),
    "tied": pl.col("score").round(1),
    "rare": pl.col("score") ** 12,
    "rank": pl.col("score") * 40 + 1e6,
}


def table(rows, seed, scores="smooth"):
    rng = np.random.default_rng(seed)
    extra = {"w": rng.uniform(0.5, 3, rows), "amount": rng.lognormal(size=rows)}
    extra["action"] = (pl.col("score") > 0.5).cast(int)
    return loans.loans(rows, seed).with_columns(SCORES[scores], **extra)


def monitor(scores="smooth", **options):
    return Monitor(table(500, 100, scores), **loans.OPTIONS | options)


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("scores", SCORES)
def test_each_threshold_has_the_figures_of_its_decisions(scores, weighted):
    live = table(1200, 1, scores)
    options = {"weight": "w"} if weighted else {}
    options |= {"score_kind": "rank", "threshold": 1e6 + 20} if scores == "rank" else {}
    own = monitor(scores, costs=COSTS, **options)
    points = own.report(live, checks=[], thresholds=True).thresholds
    assert 40 < len(points) < 110
    assert own.schema.threshold in [point.threshold for point in points]
    given = [-3.0, 0.0, 0.7, 1.0, 2e6, live["score"][0], own.schema.threshold]
    asked = own.report(live, checks=[], thresholds=given).thresholds
    assert [point.threshold for point in asked] == given
    assert asked[-1].recall.value == pytest.approx(own.report(live).performance.recall.value)

    y, score = live["label"].to_numpy(), live["score"].to_numpy()
    weights = live["w"].to_numpy() if weighted else np.ones(len(y))
    above = np.greater_equal if own.schema.threshold_inclusive else np.greater
    for point in points[::15] + asked:
        decided = above(score, point.threshold).astype(int)
        counts = point.true_negatives, point.false_positives
        counts += point.false_negatives, point.true_positives
        assert counts == tuple(metrics.confusion_matrix(y, decided).ravel())
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            y, decided, average="binary", sample_weight=weights, zero_division=np.nan
        )
        expected = {
            "precision": None if np.isnan(precision) else precision,
            "recall": recall,
            "f1": f1,
            "accuracy": np.average(y == decided, weights=weights),
            "selection_rate": np.average(decided, weights=weights),
            "false_positive_rate": np.average(decided[y == 0], weights=weights[y == 0]),
            "cost": np.average((decided > y) + 4 * (decided < y), weights=weights),
        }
        found = {name: getattr(point, name).value for name in expected}
        assert found == pytest.approx(expected, abs=1e-9)


def test_with_more_scores_than_bins_only_the_unsure_rows_can_be_misplaced():
    live = table(40_000, 2)
    points = monitor().report(live, checks=[], thresholds=True).thresholds
    assert 0 < max(point.unsure_rows for point in points) < 0.003 * len(live)
    for point in points:
        selected = (live["score"] > point.threshold).sum()
        assert abs(point.true_positives + point.false_positives - selected) <= point.unsure_rows


def test_costs_by_row_are_those_of_each_rows_own_price():
    live = table(1000, 3)
    costs = {"false_positive": "0.1 * amount", "false_negative": "amount"}
    own = monitor(costs=costs, metadata=["amount"])
    for point in own.report(live, thresholds=[0.1, 0.5, 0.83]).thresholds:
        decided, label = pl.col("score") > point.threshold, pl.col("label") == 1
        price = pl.col("amount") * (0.1 * (decided & ~label) + (~decided & label))
        assert point.cost.value == pytest.approx(live.select(price.mean()).item())


@pytest.mark.parametrize(
    ("options", "live", "reason"),
    [
        ({}, table(100, 1).drop("label"), "label"),
        ({"label_if": {"action": 0}, "prediction": "action"}, table(200, 1), "label_if hides"),
        ({"task": "regression", "prediction": "score"}, table(100, 1), "binary"),
    ],
)
def test_the_report_says_why_it_has_no_thresholds(options, live, reason):
    report = monitor(**options).report(live, thresholds=True)
    assert report.thresholds is None
    assert reason in report.checks["thresholds"].reason


@pytest.mark.parametrize("given", ["high", [float("nan")], [None], None, [0.5] * 201, "1e999"])
def test_a_bad_threshold_is_refused(given):
    with pytest.raises(InvalidInputError, match="threshold"):
        monitor().report(table(10, 1), thresholds=given)


def test_each_group_has_its_own_calibration_curve_on_request():
    live, own = table(2000, 4), monitor()
    plain = own.report(live)
    assert plain.thresholds is plain.fairness["sex"].groups["f"].calibration_curve is None
    groups = own.report(live, checks=[], group_calibration=True).fairness["sex"].groups
    for (name,), rows in live.group_by("sex"):
        observed, predicted = calibration_curve(rows["label"], rows["score"], n_bins=10)
        curve = groups[name].calibration_curve
        assert [point.observed.value for point in curve] == pytest.approx(observed)
        assert [point.predicted for point in curve] == pytest.approx(predicted)
