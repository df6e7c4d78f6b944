"""A fault's harm, against what the true model does with the true values."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from tests.support.traffic import FEATURES, ROW, changed, of_kind, scores, traffic, usual_monitor

INCOME = pl.col("income")
FAULTS = {
    "is missing in 100%": pl.lit(None, pl.Float64),
    "is stuck at 0 in 100%": pl.lit(0.0),
    "change of unit": INCOME * 100,
}


def scored(table):
    return table.drop("label", "sex").with_columns(score=scores(table))


@cache
def without_trees():
    return Monitor(scored(traffic(6_000, 999)).drop("timestamp"))


def pages(incidents):
    events = (event for incident in incidents for event in incident.history)
    return [event for event in events if event.notified and event.severity == "critical"]


@pytest.mark.parametrize("monitor", [usual_monitor, without_trees])
@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_of_the_main_feature_is_one_page_with_its_true_harm(words, monitor):
    healthy = traffic(1_500, 1)
    faulty = changed(healthy, 1_000, income=FAULTS[words])
    incidents = monitor().replay(scored(faulty))
    (page,) = pages(incidents)
    (incident,) = (each for each in incidents if each.severity != "info")
    assert (incident.subject, page.row <= 1_200) == ("income", True)
    assert words in page.summary
    flipped = (scores(healthy) > 0.5) != (scores(faulty) > 0.5)
    cited = flipped[incident.evidence["since_row"] :][: incident.evidence["rows"]]
    assert incident.harm.decisions == pytest.approx(cited.mean(), abs=0.1)
    examples = list(map(int, incident.examples))
    assert len(examples) >= 5
    assert min(examples) >= 1_000


def approvals(table, income=INCOME):
    """Of a lender's model, which takes a missing income for a high one."""
    merit = 1.6 + 1.6 * income.fill_null(1.0) + 0.7 * pl.col("amount").log()
    return table.select("id", *FEATURES, score=1 / (1 + (-merit).exp()))


def test_without_trees_the_logged_outputs_show_what_the_model_makes_of_a_null():
    monitor, healthy = Monitor(approvals(traffic(5_000, 2))), traffic(1_500, 3)
    faulty = changed(healthy, 1_000, income=None)
    (page,) = pages(monitor.replay(approvals(faulty, INCOME.fill_null(-3))))
    assert page.summary.startswith("income is missing in 100% of rows, which changes about")
    (incident,) = of_kind(monitor.replay(approvals(faulty, INCOME.fill_null(-3))), "data_quality")
    assert incident.harm.decisions > 0.5


def test_a_fault_that_leaves_the_mean_prediction_alone_pages():
    healthy = traffic(1_500, 4).select("id", "income")
    reference = traffic(4_000, 5).select("income", prediction=3 * INCOME)
    faulty = changed(healthy, 1_000, income=0.0).with_columns(prediction=3 * INCOME)
    incidents = Monitor(reference, task="regression").replay(faulty)
    (page,) = pages(incidents)
    (incident,) = of_kind(incidents, "data_drift")
    assert "income is stuck at 0" in page.summary
    assert incident.harm.outputs == pytest.approx((2 / np.pi) ** 0.5, abs=0.1)  # E|Z|
    assert abs(incident.evidence["prediction_shift"]) < 0.3


def test_approvals_that_collapse_page_without_trees_and_a_small_fall_warns():
    monitor, table = Monitor(approvals(traffic(5_000, 2))), traffic(1_500, 6)
    for fall, severity in ((2.2, "critical"), (0.5, "warning")):
        live = approvals(table, INCOME - fall * (ROW >= 1_000))
        (incident,) = monitor.replay(live)
        assert (incident.kind, incident.severity) == ("prediction_drift", severity)
        before, after = ((part["score"] > 0.5).mean() for part in (live[:1_000], live[1_000:]))
        assert incident.harm.decisions == pytest.approx(before - after, abs=0.1)
        assert "of decisions are positive, against" in incident.summary


def test_without_trees_a_feature_that_outputs_ignore_is_info():
    live = approvals(changed(traffic(1_500, 7), 1_000, noise=None))
    (incident,) = Monitor(approvals(traffic(5_000, 2))).replay(live)
    assert (incident.subject, incident.severity) == ("noise", "info")


def test_a_renamed_category_is_one_page():
    def table(rows, seed):
        rows = traffic(rows, seed).select("income", plan=pl.format("plan {}", "plan"))
        return rows.with_columns(prediction=INCOME + 4 * (pl.col("plan") == "plan 1"))

    live = changed(
        table(2_000, 1),
        1_000,
        plan=pl.col("plan").replace("plan 1", "Plan 1"),
        prediction=INCOME,
    )
    incidents = Monitor(table(4_000, 2), task="regression").replay(live)
    (page,) = pages(incidents)
    assert "such as 'Plan 1'" in page.summary
    assert [each.kind for each in incidents if each.severity != "info"] == ["data_quality"]


def test_parity_says_how_many_decisions_differ_and_which():
    table = scored(traffic(1_000, 8))
    wrong = table.with_columns(
        score=pl.when(ROW % 2 == 0).then(1 - pl.col("score")).otherwise("score")
    )
    (incident,) = of_kind(usual_monitor().replay(wrong), "parity")
    assert incident.harm.decisions == pytest.approx(0.5, abs=0.05)
    assert {int(id) % 2 for id in incident.examples} == {0}


@pytest.mark.slow
def test_the_service_pages_for_a_dead_feature_without_trees_or_labels(shared_service, model_name):
    shared_service.register(model_name, approvals(traffic(3_000, 2)))
    shared_service.log(model_name, approvals(changed(traffic(900, 3), 500, income=None)))
    shared_service.wait(model_name)
    incidents = shared_service.get(model_name, "/incidents")["incidents"]
    (incident,) = (each for each in incidents if each["severity"] != "info")
    assert (incident["subject"], incident["severity"]) == ("income", "critical")
