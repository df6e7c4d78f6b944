import numpy as np
import pytest

from firetower.checks.rules.figure import Figure
from firetower.contract.settings.figure_paths import figures
from tests.support.monitored import TASKS, completed, monitor_of, predictions

METRICS = {"size": {"mean": "abs(x)"}, "total": {"sum": "abs(x)"}}


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_a_rule_reads_every_sort_of_figure_as_the_report_gives_it(task):
    monitor, table = monitor_of(task, metrics=METRICS, weight="w"), predictions(task, 1_000)
    rows = completed(monitor, table)
    sorts = {(path[0], path[-1]): (path, own) for path, own in figures(monitor.report(table))}
    assert len(sorts) > 80
    for path, expected in sorts.values():
        if (value := getattr(expected, "value", expected)) is not None:
            figure = Figure(monitor.baseline, ".".join(path))
            summaries = figure.summarise(rows, np.zeros(len(rows), np.bool_))
            assert figure.read(summaries).estimate.value == pytest.approx(value), path


def test_only_figures_of_outcomes_wait_for_labels():
    metrics = METRICS | {"lost": {"mean": "abs(x) * label"}}
    baseline = monitor_of("binary", metrics=metrics).baseline
    waits = {
        "decision_shares.1": False,
        "drift.x.psi": False,
        "metrics.size": False,
        "fairness.sex.demographic_parity_ratio": False,
        "estimated_performance.recall": False,
        "metrics.lost": True,
        "performance.recall": True,
        "fairness.sex.equal_opportunity_difference": True,
    }
    assert {path: Figure(baseline, path).needs_labels for path in waits} == waits
