import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

from firetower.checks.baseline import Baseline
from firetower.checks.series import METRICS, rehearse, window_samples
from tests.support.monitored import completed, monitor_of, predictions


def by_key(samples):
    return {(s.name.removeprefix("firetower_"), *s.labels.values()): s.value for s in samples}


def test_every_declared_metric_is_clean_under_promtool():
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    lines = []
    for name, text, labels in METRICS.values():
        assert name.startswith("firetower_")
        pairs = ",".join(f'{label}="a"' for label in ("model", *labels))
        lines += [f"# HELP {name} {text}", f"# TYPE {name} gauge", f"{name}{{{pairs}}} 1"]
    text = "\n".join([*lines, ""])
    run = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (run.returncode, run.stdout + run.stderr) == (0, "")


def test_each_figure_comes_from_its_own_window():
    monitor, old = monitor_of("binary"), predictions("binary", 1000, 1)
    new = predictions("binary", 500, 2, shift=1).with_columns(
        pl.when(pl.int_range(500) < 50).then("label")
    )
    rows = completed(monitor, new), completed(monitor, old)
    found = by_key(window_samples(monitor.baseline, *rows, now=0, budget=1000))
    recent, labelled = monitor.report(new), monitor.report(old)
    women = recent.fairness["sex"].groups["F"], labelled.fairness["sex"].groups["F"]
    point = labelled.calibration.curve[3]
    expected = {
        ("drift_ks", "x"): recent.drift["x"].ks.value,
        ("performance_label_coverage",): 0.1,
        ("performance_roc_auc_low",): labelled.performance.roc_auc.low,
        ("calibration_curve_predicted", "3"): point.predicted,
        ("calibration_curve_observed", "3"): point.observed.value,
        ("fairness_group_selection_rate_high", "sex", "F"): women[0].selection_rate.high,
        ("fairness_group_false_positive_rate", "sex", "F"): women[1].false_positive_rate.value,
        ("window_labelled_rows",): 1000,
        ("window_dropped_series",): 0,
        ("check_available", "contributions"): 1,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)


@pytest.mark.slow
def test_the_budget_goes_to_headlines_then_the_worst_features():
    rng = np.random.default_rng(0)
    names = [f"f{index}" for index in range(100)]
    reference, table = (
        predictions("binary", 500, seed).hstack(pl.DataFrame(rng.normal(size=(500, 100)), names))
        for seed in (1, 2)
    )
    monitor = monitor_of("binary", reference, features=names)
    table = table.with_columns(pl.col("f70") + 2, f90=pl.lit(None, pl.Float64))
    rows = completed(monitor, table)
    everything, found, least = (
        by_key(window_samples(monitor.baseline, rows, rows, now=0, budget=budget))
        for budget in (100_000, 400, 100)
    )
    assert 380 < len(found) <= 400
    assert found["window_dropped_series",] == len(everything) - len(found)
    assert {("drift_psi", "f70"), ("quality_missing_share", "f90")} <= found.keys()
    assert ("fairness_group_selection_rate", "race", "c") in found
    assert len(least) <= 100
    assert {("check_success", "drift"), ("calibration_ece",), ("performance_roc_auc",)} <= set(
        least
    )


def test_after_a_rehearsal_the_first_window_has_nothing_left_to_fit():
    monitor = monitor_of("binary")
    rows = completed(monitor, predictions("binary", 1000, 1))
    baseline = Baseline(monitor.schema, monitor.baseline.reference, monitor.baseline.forest)
    rehearse(baseline, now=0)
    fitted = set(baseline._prepared)
    assert window_samples(baseline, rows, rows, now=0, budget=1000)
    assert set(baseline._prepared) == fitted
