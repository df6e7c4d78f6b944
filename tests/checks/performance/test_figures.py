import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn import metrics

from firetower import Monitor
from tests.support.monitored import CLASSES, NOW, monitor_of, predictions

weighting = pytest.mark.parametrize("weight", [None, "w"])


def assert_figures(result, expected, tolerance=1e-9):
    found = {name: getattr(result, name).value for name in expected}
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.slow
@weighting
@pytest.mark.parametrize("where", [None, {"race": ["a", "c"], "sex": "F"}])
def test_binary_figures_equal_scikit_learns(weight, where):
    table = predictions("binary", 3000)
    found = monitor_of("binary", weight=weight).report(table, where=where).performance
    if where:
        table = table.filter(pl.col("race") != "b", sex="F")
    y, score, w = table["label"], table["score"], {"sample_weight": weight and table[weight]}
    decided = (score >= 0.5).cast(int)
    names = ("accuracy", "precision", "recall", "f1")
    assert_figures(found, {n: getattr(metrics, f"{n}_score")(y, decided, **w) for n in names})
    assert_figures(found, {"log_loss": metrics.log_loss(y, score, **w), "label_coverage": 1})
    names = ("roc_auc", "average_precision")
    assert_figures(found, {n: getattr(metrics, f"{n}_score")(y, score, **w) for n in names}, 1e-3)
    assert found.confusion_matrix.rows == metrics.confusion_matrix(y, decided).tolist()
    assert found.confusion_matrix.weights == metrics.confusion_matrix(y, decided, **w).tolist()


@pytest.mark.slow
@weighting
def test_multiclass_figures_are_macro_averages(weight):
    table = predictions("multiclass", 3000)
    found = monitor_of("multiclass", weight=weight).report(table).performance
    names = sorted(CLASSES)
    y, w = table["label"].to_list(), {"sample_weight": weight and table[weight].to_numpy()}
    scores = table.select(f"p_{name}" for name in names).to_numpy()
    decided = np.array(names)[scores.argmax(axis=1)]
    *macro, _ = metrics.precision_recall_fscore_support(y, decided, average="macro", **w)
    assert_figures(found, dict(zip(("precision", "recall", "f1"), macro, strict=True)))
    assert_figures(found, {"accuracy": metrics.accuracy_score(y, decided, **w)})
    assert_figures(found, {"log_loss": metrics.log_loss(y, scores, **w)})
    area = metrics.roc_auc_score(y, scores, multi_class="ovr", **w)
    assert_figures(found, {"roc_auc": area}, 1e-3)


@pytest.mark.slow
@weighting
@pytest.mark.parametrize("level", [0, 1e9])
def test_regression_figures_equal_scikit_learns_at_any_level(weight, level):
    reference, table = (
        predictions("regression", 2000, seed).with_columns(pl.col("label", "prediction") + level)
        for seed in (1, 2)
    )
    found = monitor_of("regression", reference, weight=weight).report(table).performance
    pair, w = (table["label"], table["prediction"]), weight and table[weight]
    expected = {
        "mae": metrics.mean_absolute_error(*pair, sample_weight=w),
        "rmse": metrics.root_mean_squared_error(*pair, sample_weight=w),
        "r2": metrics.r2_score(*pair, sample_weight=w),
        "bias": np.average(pair[1] - pair[0], weights=w),
    }
    assert_figures(found, expected)
    assert 0 < found.r2.high - found.r2.low < 0.07


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "transform"),
    [
        ("probability", lambda z: expit(z - 9)),
        ("probability", lambda z: expit(8 * z - 60)),
        ("probability", lambda z: expit(z / 50 - 2)),
        ("probability", lambda z: expit(3 * z).round(1)),
        ("rank", lambda z: 650 + 60 * z),
        ("rank", lambda z: -np.exp(-5 * z)),
        ("rank", lambda z: 1e9 + z),
        ("rank", lambda z: z * 1e-12),
    ],
)
def test_roc_auc_holds_for_any_scores_and_after_a_shift(kind, transform):
    reference, table = (
        predictions("binary", 3000, seed, shift).with_columns(
            score=pl.col("x").map_batches(lambda x: pl.Series(transform(x.to_numpy())), pl.Float64)
        )
        for seed, shift in ((1, -2.0), (2, 1.5))
    )
    found = monitor_of("binary", reference, score_kind=kind).report(table).performance
    assert_figures(found, {"roc_auc": metrics.roc_auc_score(table["label"], table["score"])}, 1e-3)


def test_labels_of_one_class():
    table = predictions("binary", 200).with_columns(label=0)
    report = monitor_of("binary").report(table)
    assert "no labelled row is positive" in report.performance.roc_auc.reason
    assert report.performance.accuracy.value == pytest.approx((table["score"] < 0.5).mean())
    assert report.calibration.brier.value == pytest.approx((table["score"] ** 2).mean())


def test_null_labels_are_unlabelled_rows():
    table = predictions("binary", 500).with_columns(
        pl.when(pl.int_range(500) % 5 > 0).then("label")
    )
    report = monitor_of("binary").report(table)
    assert (report.rows, report.labelled_rows) == (500, 400)
    assert report.performance.label_coverage.value == 0.8
    assert report.performance.confusion_matrix.classes == ["0", "1"]


def test_an_absent_class_leaves_the_others_defined():
    table = predictions("multiclass", 500).filter(pl.col("label") != "foo")
    found = monitor_of("multiclass").report(table).performance
    assert found.classes["foo"].roc_auc.value is found.classes["foo"].recall.value is None
    others = [found.classes[name].roc_auc.value for name in ("bar", "101")]
    assert found.roc_auc.value == pytest.approx(np.mean(others))


def test_each_kind_of_output_gives_what_it_can():
    table = predictions("binary", 500).with_columns(prediction=(pl.col("score") > 0.5).cast(int))

    def report(*dropped, **options):
        return monitor_of("binary", table.drop(dropped), **options).report(table.drop(dropped))

    decisions = report("score")
    assert decisions.performance.accuracy.value > 0.6
    assert "needs scores" in decisions.performance.roc_auc.reason
    assert "needs scores" in decisions.checks["calibration"].reason
    ranks = report("prediction", score_kind="rank")
    assert ranks.performance.roc_auc.value > 0.7
    assert "needs decisions" in ranks.performance.accuracy.reason
    assert "rank" in ranks.calibration.brier.reason
    assert "rank" in ranks.performance.log_loss.reason
    for nothing in (
        report("score", "prediction"),
        report("score", "prediction", "label", task=None),
    ):
        assert nothing.checks["drift"].state == "ok"
        for name in ("performance", "calibration", "fairness", "score_drift"):
            assert nothing.checks[name].state == "unavailable"
            assert "needs" in nothing.checks[name].reason


@pytest.mark.parametrize("seen", [0, 1])
def test_figures_that_need_unseen_outcomes_are_undefined(seen):
    table = predictions("binary", 2000).with_columns(prediction=(pl.col("score") > 0.5).cast(int))
    report = monitor_of("binary", table, label_if={"prediction": seen}).report(table)
    visible = table.filter(prediction=seen)
    assert report.labelled_rows == len(visible)
    found = report.performance
    assert_figures(found, {"accuracy": (visible["label"] == seen).mean(), "label_coverage": 1})
    group = report.fairness["sex"].groups["F"]
    undefined = [found.recall, found.f1, found.false_positive_rate, group.true_positive_rate]
    undefined += [group.false_positive_rate, report.fairness["sex"].equalized_odds_difference]
    for figure in undefined if seen else [*undefined, found.precision, group.precision]:
        assert figure.value is None
        assert "label_if" in figure.reason
    assert not seen or found.precision.value == pytest.approx(visible["label"].mean())
    assert group.selection_rate.value == pytest.approx(table.filter(sex="F")["prediction"].mean())


def test_a_default_label_counts_only_once_the_delay_has_passed():
    table = predictions("binary", 1000).with_columns(
        timestamp=pl.Series(["2024-06-01", "2024-12-20"] * 500)
    )
    reported = table.with_columns(pl.when(pl.col("label") == 1).then("label"))
    monitor = Monitor(table, features=["x"], label_delay="60d", default_label=0)
    report, old = monitor.report(reported, now=NOW), table[::2]
    assert (report.labelled_rows, report.provisional) == (500, True)
    accuracy = metrics.accuracy_score(old["label"], old["score"] >= 0.5)
    assert_figures(report.performance, {"accuracy": accuracy, "label_coverage": 0.5})
    assert not monitor.report(reported, now=NOW, end="2024-07-01").provisional
    assert not monitor.report(reported[::2], now=NOW).provisional
