"""Each segment's figures against scikit-learn and SciPy, its ranking, and its series."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon
from sklearn import metrics

from firetower import Monitor
from firetower.checks.evaluation import fingerprints
from firetower.checks.segments import feature_bins
from firetower.checks.series import window_samples
from tests.support.monitored import CLASSES, TASKS, completed, monitor_of, predictions

ROW = pl.int_range(pl.len())
IN_B = pl.col("race") == "b"


def segments_of(monitor, table, column="race"):
    return monitor.report(table, checks=["segments"]).segments[column]


def by_race(task, reference=None, **options):
    return monitor_of(task, reference, groups=[], segments=["race"], **options)


def oracle(task, rows):
    labels, weighted = rows["label"].to_numpy(), {"sample_weight": rows["w"].to_numpy()}
    if task == "regression":
        values = rows["prediction"].to_numpy()
        return {
            "loss": metrics.mean_absolute_error(labels, values, **weighted),
            "rmse": metrics.root_mean_squared_error(labels, values, **weighted),
            "bias": np.average(values - labels, weights=rows["w"]),
            "mean_prediction": np.average(values, weights=rows["w"]),
        }
    if task == "multiclass":
        names = sorted(CLASSES)
        scores = rows.select(f"p_{name}" for name in names).to_numpy()
        decided = np.array(names)[scores.argmax(axis=1)]
        return {
            "loss": metrics.brier_score_loss(labels, scores, **weighted),
            "accuracy": metrics.accuracy_score(labels, decided, **weighted),
            "mean_prediction": np.average(scores.max(axis=1), weights=rows["w"]),
        }
    scores = rows["score"].to_numpy()
    return {
        "loss": metrics.brier_score_loss(labels, scores, **weighted),
        "accuracy": metrics.accuracy_score(labels, scores >= 0.5, **weighted),
        "precision": metrics.precision_score(labels, scores >= 0.5, **weighted),
        "recall": metrics.recall_score(labels, scores >= 0.5, **weighted),
        "roc_auc": metrics.roc_auc_score(labels, scores, **weighted),
        "mean_prediction": np.average(scores, weights=rows["w"]),
        "selection_rate": np.average(scores >= 0.5, weights=rows["w"]),
    }


@pytest.mark.parametrize("task", TASKS)
def test_figures_are_scikit_learns_on_each_values_rows(task):
    reference, table = predictions(task, 900, seed=99), predictions(task, 1500, shift=0.2)
    found = segments_of(by_race(task, reference, weight="w"), table)
    assert found.loss.value == pytest.approx(oracle(task, table)["loss"])
    assert sorted(found.values) == ["a", "b", "c"]
    for value, segment in found.values.items():
        rows, known = table.filter(race=value), reference.filter(race=value)
        assert (segment.rows, segment.reference_rows) == (len(rows), len(known))
        assert segment.share.value == pytest.approx(rows["w"].sum() / table["w"].sum())
        usual = oracle(task, known)
        for name, exact in oracle(task, rows).items():
            error = 0.002 if name == "roc_auc" else 1e-9
            assert getattr(segment, name).value == pytest.approx(exact, abs=error), name
            before = getattr(segment, f"reference_{name}")
            assert before == pytest.approx(usual[name], abs=2 * error), name  # of fewer rows


def test_metrics_stand_beside_the_references_and_a_sum_is_for_as_many_rows():
    reference, table = predictions("binary", 900, seed=99), predictions("binary", 300, shift=1)
    own = {"size": {"mean": "x * x"}, "hits": {"sum": "label"}, "none": {"mean": "x / 0"}}
    monitor = by_race("binary", reference, weight="w", metrics=own)
    known, rows = reference.filter(IN_B), len(table.filter(IN_B))
    expected = {
        "size": np.average(known["x"] ** 2, weights=known["w"]),
        "hits": (known["label"] * known["w"]).mean() * rows,
    }
    assert segments_of(monitor, table).values["b"].reference_metrics == pytest.approx(expected)
    unlabelled = segments_of(monitor, table.drop("label")).values["b"]
    assert (list(unlabelled.reference_metrics), unlabelled.reference_accuracy) == (["size"], None)


def test_without_probabilities_the_loss_is_the_error_rate_in_wilsons_interval():
    reference, table = (
        predictions("binary", 900, seed).with_columns(pl.col("score") * 900) for seed in (1, 2)
    )
    found = segments_of(by_race("binary", reference, score_kind="rank", threshold=450), table)
    rows, segment = table.filter(IN_B), found.values["b"]
    test = stats.binomtest(((rows["score"] >= 450) != rows["label"]).sum(), len(rows))
    assert found.loss_name == "error_rate"
    assert (segment.loss.low, segment.loss.high) == pytest.approx(
        test.proportion_ci(method="wilsoncc"), abs=1e-4
    )
    exact = metrics.roc_auc_score(rows["label"], rows["score"])
    assert segment.roc_auc.value == pytest.approx(exact, abs=0.002)


def test_drift_is_against_the_segments_own_reference():
    """Segment `c` has always lived in Oslo. Only `b` changes."""
    usual = pl.when(race="c").then(pl.lit("Oslo")).otherwise("city").alias("city")
    reference, table = (predictions("binary", 3000, seed).with_columns(usual) for seed in (1, 2))
    table = table.with_columns(
        x=pl.when(~IN_B | (ROW % 2 == 0)).then("x"),
        city=pl.when(IN_B & (ROW % 3 > 0)).then(pl.lit("Lima")).otherwise("city"),
    )
    found = segments_of(by_race("binary", reference), table).values
    assert {value: own.drifted_features for value, own in found.items()} == {"a": 0, "b": 2, "c": 0}
    then, now = (
        own.filter(IN_B)["city"].value_counts(normalize=True).sort("city")["proportion"].to_numpy()
        for own in (reference, table)
    )
    city, missing = found["b"].drift["city"], table.filter(IN_B)["x"].is_null().mean()
    assert city.jensen_shannon.value == pytest.approx(jensenshannon(then, now, base=2))
    assert city.psi.value == pytest.approx(stats.entropy(then, now) + stats.entropy(now, then))
    assert found["b"].drift["x"].missing_share.value == pytest.approx(missing)
    assert found["b"].missing_share.value == pytest.approx(missing / 2)


def test_a_change_of_unit_shows_also_among_more_features_than_are_watched(monkeypatch):
    monkeypatch.setattr(feature_bins, "_MOST_HISTOGRAMS", 5)
    table = predictions("binary", 900).with_columns(
        pl.col("x") * pl.when(IN_B).then(100).otherwise(1)
    )
    found = segments_of(by_race("binary"), table).values
    assert {value: list(own.drift) for value, own in found.items()} == {v: ["x"] for v in "abc"}
    assert [value for value, own in found.items() if own.drifted_features] == ["b"]
    assert found["b"].unseen_share.value > 0.9


def stores(rows, seed):
    """200 stores, of 1,000 rows down to 5 in every 6,000."""
    chances = 1 / np.arange(1, 201)
    numbers = np.random.default_rng([seed, 1]).choice(200, rows, p=chances / chances.sum())
    return predictions("binary", rows, seed).with_columns(store=pl.Series(numbers).cast(pl.String))


@pytest.fixture(scope="module")
def by_store():
    options = {"groups": [], "segments": ["store"], "categorical": ["store"]}
    return monitor_of("binary", stores(6000, seed=99), **options)


@pytest.mark.slow
def test_small_segments_lead_only_by_more_than_chance(by_store):
    covered = []
    for seed in range(4):
        found = segments_of(by_store, stores(6000, seed), "store")
        by_loss = max(found.values.values(), key=lambda segment: segment.loss.value)
        assert by_loss.rows < 20 < next(iter(found.values.values())).rows
        assert found.weakest == []
        assert not any(any(found.concern(value)) for value in found.values)
        gaps = [own.observed_minus_expected for own in found.values.values()]
        gaps += [own.error_minus_expected for own in found.values.values()]
        covered += [gap.low <= 0 <= gap.high for gap in gaps if gap.value is not None]
    assert len(covered) > 150
    assert np.mean(covered) >= 0.93

    wrong = pl.when(store="15").then(1 - pl.col("label")).otherwise("label").alias("label")
    found = segments_of(by_store, stores(6000, 0).with_columns(wrong), "store")
    assert found.weakest == ["15"] == list(found.values)[:1]
    assert [value for value, own in found.values.items() if own.concept_drift] == ["15"]


@pytest.mark.parametrize(("task", "raised"), [("binary", 1), ("regression", pl.col("label") + 2)])
def test_a_lasting_difference_is_expected_and_a_new_one_is_not(task, raised):
    def table(seed, where):
        changed = pl.when(where & (ROW % 2 == 0)).then(raised).otherwise("label")
        return predictions(task, 4000, seed).with_columns(label=changed)

    always = pl.col("race") == "c"
    live, calm = table(2, always | IN_B), table(2, always)
    found = segments_of(by_race(task, table(1, always)), live).values
    gaps = {value: segment.observed_minus_expected for value, segment in found.items()}
    planted = live.filter(IN_B)["label"].mean() - calm.filter(IN_B)["label"].mean()
    assert 0 < gaps["b"].low < planted < gaps["b"].high
    assert all(gaps[value].low < 0 < gaps[value].high for value in "ac")
    assert [value for value, segment in found.items() if segment.concept_drift] == ["b"]
    assert found["b"].observed == pytest.approx(live.filter(IN_B)["label"].mean())


def test_a_model_without_segments_sums_nothing_for_them():
    monitor = monitor_of("binary", groups=[])
    report = monitor.report(predictions("binary", 50), checks=["segments"])
    assert (report.segments, report.checks["segments"].state) == ({}, "unavailable")
    assert not [name for name in fingerprints(monitor.baseline) if "segment" in name]


def test_a_model_of_inputs_alone_has_its_largest_segments_first():
    table = predictions("binary", 500).select("x", "race")
    found = segments_of(Monitor(table, segments=["race"]), table)
    assert (list(found.values), found.loss, found.weakest) == (["a", "b", "c"], None, [])
    assert found.values["a"].drift["x"].psi.value == 0


def named(monitor, table, figure, budget=100_000):
    rows = completed(monitor, table)
    samples = window_samples(monitor.baseline, rows, rows, now=0, budget=budget)
    assert len(samples) <= budget
    return {s.labels["value"]: s.value for s in samples if s.name == f"firetower_segment_{figure}"}


@pytest.mark.slow
def test_series_name_only_values_of_twenty_rows_and_the_weakest_first(by_store):
    wrong = pl.when(store="15").then(1 - pl.col("label")).otherwise("label")
    table = stores(6000, 0).with_columns(label=pl.when(ROW % 3 > 0).then(wrong))
    for figure, rows in (("loss", table.drop_nulls("label")), ("rows", table)):
        sizes = dict(rows["store"].value_counts().rows())
        large = {store: size for store, size in sizes.items() if size >= 20}
        assert named(by_store, table, figure).keys() == large.keys()
    assert named(by_store, table, "rows") == large
    few = named(by_store, table, "loss", budget=250)
    assert "15" in few
    assert len(few) < 10


def test_a_few_rows_cannot_be_had_by_subtracting_the_named_values():
    table = predictions("binary", 600).with_columns(
        race=pl.when(ROW < 3).then(pl.lit("new")).otherwise("race")
    )
    assert named(by_race("binary"), table, "loss").keys() == {"a", "b"}
