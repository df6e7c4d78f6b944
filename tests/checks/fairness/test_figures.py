import numpy as np
import polars as pl
import pytest
from fairlearn import metrics as fair
from sklearn.metrics import mean_absolute_error, precision_score

from firetower import Monitor
from firetower.stats.summaries import MOST_NAMES
from tests.support.monitored import CLASSES, monitor_of, predictions

RATES = {
    "selection_rate": fair.selection_rate,
    "true_positive_rate": fair.true_positive_rate,
    "false_positive_rate": fair.false_positive_rate,
    "false_negative_rate": fair.false_negative_rate,
    "precision": precision_score,
}


def decided(rates, rows=2000):
    """Each group with exactly its rate of positive decisions."""
    return pl.DataFrame(
        {
            "x": np.arange(rows * len(rates)) % 17,
            "g": np.repeat(list(rates), rows),
            "prediction": np.concatenate([np.arange(rows) < r * rows for r in rates.values()]) * 1,
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize(("weight", "where"), [(None, None), ("w", {"city": ["Oslo", "Lima"]})])
def test_figures_equal_fairlearns(weight, where):
    table = predictions("binary", 3000).with_columns(
        score=pl.col("score") ** pl.when(sex="F").then(1.5).otherwise(1)
    )
    report = monitor_of("binary", weight=weight, segments=["city"]).report(table, where=where)
    table = table.filter(pl.col("city") != "Pune") if where else table
    table = table.with_columns(pl.concat_str("sex", "race", separator=" & ").alias("sex & race"))
    pair = table["label"].to_numpy(), (table["score"] >= 0.5).cast(int).to_numpy()
    weights = {"sample_weight": weight and table[weight].to_numpy()}
    assert list(report.fairness) == ["sex", "race", "sex & race"]
    for attribute in ("sex", "sex & race"):
        found, groups = report.fairness[attribute], table[attribute].to_list()
        frame = fair.MetricFrame(
            metrics=RATES,
            y_true=pair[0],
            y_pred=pair[1],
            sensitive_features=groups,
            sample_params=dict.fromkeys(RATES, weights),
        )
        for name, expected in frame.by_group.iterrows():
            rates = [getattr(found.groups[name], rate).value for rate in RATES]
            assert rates == pytest.approx(expected.tolist(), abs=1e-9)
        for gap in (
            "demographic_parity_difference",
            "demographic_parity_ratio",
            "equal_opportunity_difference",
            "equalized_odds_difference",
        ):
            expected = getattr(fair, gap)(*pair, sensitive_features=groups, **weights)
            assert getattr(found, gap).value == pytest.approx(expected, abs=1e-9)
        gap, selected = found.demographic_parity_difference, frame.by_group["selection_rate"]
        assert (gap.highest, gap.lowest) == (selected.idxmax(), selected.idxmin())
    women = table.filter(sex="F")
    expected = np.average(women["label"] - women["score"], weights=weight and women[weight])
    assert report.fairness["sex"].groups["F"].calibration_gap.value == pytest.approx(expected)


def test_propublicas_table(real_data):
    path = real_data / "compas_two_years.csv.gz"
    report = Monitor(
        path,
        label="two_year_recid",
        prediction="score_text",
        positive_predictions=["Medium", "High"],
        features=["age", "priors_count"],
        groups=["race", "sex"],
    ).report(path)
    assert report.performance.confusion_matrix.rows == [[2681, 1282], [1216, 2035]]
    race = report.fairness["race"]
    for name, (tn, fp, fn, tp) in {
        "African-American": (990, 805, 532, 1369),
        "Caucasian": (1139, 349, 461, 505),
    }.items():
        assert race.groups[name].rows == tn + fp + fn + tp
        assert race.groups[name].false_positive_rate.value == fp / (fp + tn)
        assert race.groups[name].false_negative_rate.value == pytest.approx(fn / (fn + tp))
    assert race.too_small == ["Native American"]


def test_the_favourable_decision_sets_the_verdict():
    table = decided({"a": 0.05, "b": 0.15})

    def rule(favourable):
        monitor = Monitor(table, groups=["g"], favourable=favourable)
        return monitor.report(table).fairness["g"].four_fifths

    assert rule(None) is None
    assert (rule(1).verdict, rule(1).ratio.value) == ("fail", pytest.approx(1 / 3))
    assert (rule(0).verdict, rule(0).ratio.value) == ("pass", pytest.approx(0.85 / 0.95))
    table = decided({"a": 0.3, "b": 0.5}, rows=40)
    assert rule(1).verdict == "inconclusive"


def test_groups_are_compared_with_the_reference_group():
    table = decided({"a": 0.3, "b": 0.4, "c": 0.8})
    monitor = Monitor(table, groups={"g": {"reference": "b"}}, favourable=1)
    found = monitor.report(table).fairness["g"]
    assert found.groups["b"].against_reference is None
    against = found.groups["a"].against_reference["selection_rate"]
    assert against.low < against.value == pytest.approx(-0.1)
    assert against.high < 0
    ratio = found.four_fifths.ratio
    assert (ratio.value, ratio.lowest, ratio.highest) == (pytest.approx(0.75), "a", "b")


def test_missing_new_and_tiny_groups():
    reference = decided({"a": 0.5, "b": 0.5})
    odd = pl.DataFrame(
        {"x": 1, "g": [None] * 50 + ["new"] * 3, "prediction": [0, 1] * 25 + [1] * 3}
    )
    table = pl.concat([reference, odd], how="vertical_relaxed")
    found = Monitor(reference, groups=["g"]).report(table).fairness["g"]
    assert found.groups["(missing)"].rows == 50
    assert found.groups["new"].selection_rate.low < 0.5
    assert found.too_small == ["new"]
    assert found.demographic_parity_difference.value == 0


def test_a_flood_of_new_groups_is_bounded_and_spares_the_known():
    reference = decided({"y": 0.2, "z": 0.6})
    flood = decided({f"junk{number}": 0 for number in range(3000)}, rows=1)
    found = Monitor(reference, groups=["g"]).report(pl.concat([flood, reference])).fairness["g"]
    assert len(found.groups) == MOST_NAMES + 1
    assert sum(group.rows for group in found.groups.values()) == 7000
    assert found.groups["(other)"].rows == 3002 - MOST_NAMES
    assert found.demographic_parity_difference.value == pytest.approx(0.4)


def test_regression_errors_by_band():
    table = predictions("regression", 2000).with_columns(pl.col("label") + (pl.col("x") >= 0))
    found = monitor_of("regression", groups={"x": [0]}, weight="w").report(table).fairness["x"]
    for name, rows in (
        ("<0", table.filter(pl.col("x") < 0)),
        (">=0", table.filter(pl.col("x") >= 0)),
    ):
        y, predicted, w = rows["label"], rows["prediction"], rows["w"]
        group = found.groups[name]
        assert group.mae.value == pytest.approx(mean_absolute_error(y, predicted, sample_weight=w))
        assert group.bias.value == pytest.approx(np.average(predicted - y, weights=w))
        assert group.mean_prediction.value == pytest.approx(np.average(predicted, weights=w))
    assert found.bias_difference.low < 1 < found.bias_difference.high
    assert found.bias_difference.highest == "<0"


def test_a_multiclass_disparity_is_that_of_the_worst_class():
    table = predictions("multiclass", 2000)
    found = monitor_of("multiclass").report(table).fairness["race"]
    winners = table.select(f"p_{name}" for name in CLASSES).to_numpy().argmax(axis=1)
    gaps = {
        name: fair.equalized_odds_difference(
            (table["label"] == name).to_numpy(),
            winners == i,
            sensitive_features=list(table["race"]),
        )
        for i, name in enumerate(CLASSES)
    }
    assert found.equalized_odds_difference.value == pytest.approx(max(gaps.values()))
    assert found.equalized_odds_difference.of.endswith(max(gaps, key=gaps.get))
