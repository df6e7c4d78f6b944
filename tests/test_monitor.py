import os
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.naive_bayes import GaussianNB

from firetower import Monitor
from firetower.checks.baseline_building import build_baseline
from firetower.contract.errors import ConflictError, InvalidInputError
from firetower.contract.settings.options import Options
from firetower.trees.export import export_model
from tests.support.monitored import monitor_of, predictions

TRAINING, REFERENCE, LIVE = (
    predictions("binary", 400, seed).select("id", "x", "label") for seed in (1, 2, 3)
)


def fitted(estimator):
    return estimator.fit(TRAINING.select("x").to_pandas(), TRAINING["label"].to_numpy())


@pytest.fixture(scope="module")
def forest():
    return fitted(RandomForestClassifier(5, random_state=0))


def figures(report):
    return report.model_dump(exclude={"warnings"})


@pytest.mark.slow
@pytest.mark.parametrize("positive", [0, 1])
def test_scores_come_from_the_estimator_where_none_is_logged(forest, positive):
    for estimator in (forest, fitted(LogisticRegression()), fitted(GaussianNB())):
        scores = estimator.predict_proba(LIVE.select("x").to_pandas())[:, positive]
        logged = np.arange(400) % 3 == 0
        table = LIVE.with_columns(score=pl.when(pl.Series(logged)).then(0.25))
        report = Monitor(REFERENCE, estimator, positive=positive).report(table)
        expected = brier_score_loss(LIVE["label"] == positive, np.where(logged, 0.25, scores))
        assert report.calibration.brier.value == pytest.approx(expected)
        assert report.score_drift.ks.value > 0.1


def test_an_explanation_adds_up_to_the_estimators_output(forest):
    explanation = Monitor(REFERENCE, forest).explain(LIVE.row(5, named=True))
    total = explanation.base + sum(part.contribution for part in explanation.contributions)
    assert total == pytest.approx(forest.predict_proba(LIVE[5].select("x").to_pandas())[0, 1])
    with pytest.raises(InvalidInputError, match="one row"):
        Monitor(REFERENCE, forest).explain(LIVE)
    with pytest.raises(InvalidInputError, match="estimator="):
        Monitor(REFERENCE).explain(LIVE[0])


def test_training_data_is_refused_unless_allowed(forest):
    with pytest.raises(InvalidInputError, match="held-out"):
        Monitor(TRAINING, forest)
    assert Monitor(TRAINING, forest, allow_training_reference=True).report(LIVE).rows == 400


def test_trees_must_reproduce_the_estimator(forest):
    exported = export_model(forest, REFERENCE, Options())
    outputs = exported.outputs.copy()
    outputs[6] += 1e-6
    with pytest.raises(InvalidInputError, match="row 7 is off"):
        build_baseline(REFERENCE, Options(), replace(exported, outputs=outputs))
    with pytest.raises(InvalidInputError, match="400 rows"):
        build_baseline(REFERENCE[:10], Options(), exported)


def test_a_resampled_reference_keeps_each_rows_label():
    reference = predictions("binary", 300).with_columns(pl.when(pl.col("x") > 0).then("label"))
    reference = reference.sample(600, with_replacement=True, seed=0)
    labels = monitor_of("binary", reference).baseline.reference.facts["label"]
    assert labels.to_list() == reference["label"].to_list()


def test_labels_apart_equal_labels_inline_and_the_latest_wins():
    monitor, table = monitor_of("binary"), predictions("binary", 300)
    right = table.select("id", "label", labelled_at=pl.lit("2024-02-01"))
    wrong = table.select("id", label=1 - pl.col("label"), labelled_at=pl.lit("2024-01-01"))
    apart = monitor.report(table.drop("label"), pl.concat([wrong, right, wrong]))
    assert figures(apart) == figures(monitor.report(table))
    with pytest.raises(InvalidInputError, match="join by id"):
        monitor.report(table.drop("id"), right)


def test_without_times_an_ids_later_label_wins():
    monitor, table = monitor_of("binary"), predictions("binary", 100)
    wrong = table.with_columns(label=1 - pl.col("label"))
    expected = figures(monitor.report(table))
    assert figures(monitor.report(pl.concat([wrong, table]))) == expected
    apart = pl.concat([table, wrong, table]).select("id", "label")
    assert figures(monitor.report(wrong, apart)) == expected


def test_a_repeated_row_counts_once_and_a_clash_is_refused():
    monitor, table = monitor_of("binary"), predictions("binary", 50)
    assert monitor.report(pl.concat([table, table[:20]])).rows == 50
    with pytest.raises(ConflictError, match="not customers"):
        monitor.report(pl.concat([table, table[:1].with_columns(x=9.0)]))


def test_zero_and_one_in_any_type_give_the_same_report():
    table = predictions("binary", 300).select("score", "label", flag=pl.col("x") > 0).to_pandas()
    reports = []
    for kind in (bool, int, float, str, "category"):
        typed = table.astype({"label": int, "flag": int}).astype({"label": kind, "flag": kind})
        report = Monitor(typed[:200], groups=["flag"]).report(typed[200:])
        figures = repr((report.performance, report.fairness, report.drift["flag"].psi))
        reports.append(figures.replace("true", "1").replace("false", "0"))  # in the user's words
    assert all(report == reports[0] for report in reports)


def test_text_stays_text_in_a_csv(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("id,x,prediction,label\n007,1,foo,foo\n7,2,bar,101\n8,3,101,bar\n")
    report = Monitor(path).report(path)
    assert report.rows == 3
    assert sorted(report.performance.confusion_matrix.classes) == ["101", "bar", "foo"]


def test_a_range_includes_its_start_on_any_host(monkeypatch):
    times = ["2024-03-01T00:00:00", "2024-03-01T23:30:00-01:00", "2024-03-02T00:00:00Z"]
    table = pd.DataFrame({"timestamp": times, "x": [1.5, 2.5, 3.5]})
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "TZ", "Asia/Tokyo")
        time.tzset()
        counts = [
            Monitor(table).report(table, **span).rows
            for span in ({"start": "2024-03-01", "end": "2024-03-02"}, {"start": "2024-03-02"})
        ]
    time.tzset()
    assert counts == [1, 2]


def test_only_the_chosen_checks_run():
    monitor, table = monitor_of("binary"), predictions("binary", 200)
    report = monitor.report(table, checks=["fairness"])
    assert (list(report.checks), report.drift, report.performance) == (["fairness"], {}, None)
    assert report.fairness == monitor.report(table).fairness
    with pytest.raises(InvalidInputError, match="no check 'drfit'"):
        monitor.report(table, checks=["drfit"])


def test_rows_of_weight_zero_are_counted_and_change_no_figure():
    monitor = monitor_of("binary", weight="w")
    table = predictions("binary", 300).with_columns(pl.col("w") * (pl.col("x") < 1))
    report, without = monitor.report(table), monitor.report(table.filter(pl.col("w") > 0))
    assert report.rows == 300
    assert (report.calibration, report.drift) == (without.calibration, without.drift)
