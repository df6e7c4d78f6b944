import polars as pl
import pytest

from tests.support.outcomes import of_kind, trip_monitor, trips

LABEL_KINDS = ("concept_drift", "performance", "calibration")


def replayed(task, table):
    incidents = of_kind(trip_monitor(trips(0, 8_000, task)).replay(table), *LABEL_KINDS)
    assert len({incident.kind for incident in incidents}) == len(incidents)
    return {incident.kind: incident for incident in incidents}


def described(table, incident):
    return table[incident.evidence["first_row"] : incident.evidence["last_row"] + 1]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_one_cause_pages_once(task):
    found = replayed(task, trips(1, 4_000, task, nudge=lambda _: 2.0))
    assert {kind: incident.severity for kind, incident in found.items()} == {
        "concept_drift": "critical",
        "performance": "info",
        "calibration": "info",
    }
    assert "concept drift" in found["performance"].summary


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_inputs_that_move_to_where_the_model_is_wrong(task):
    table = trips(2, 8_000, task, tilt=1.8)
    found = replayed(task, table)
    assert "concept_drift" not in found
    performance, calibration = found["performance"], found["calibration"]
    assert (performance.severity, calibration.severity) == ("critical", "info")
    assert "where the model is weaker" in performance.summary

    output = pl.col("score" if task == "binary" else "prediction")
    loss = described(table, performance).select(((pl.col("label") - output) ** 2).mean()).item()
    assert performance.evidence["observed"] == pytest.approx(loss)
    rows = described(table, calibration)
    before, best = (
        rows.select(((pl.col("label") - each) ** 2).mean()).item()
        for each in (output, pl.col("truth"))
    )
    assert calibration.evidence["before"] == pytest.approx(before)
    assert best < calibration.evidence["after"] < before


def test_miscalibration_that_the_reference_had_is_no_incident():
    def overconfident(table):
        return table.with_columns(score=pl.col("score") ** 3)

    incidents = trip_monitor(overconfident(trips(3, 8_000))).replay(overconfident(trips(4, 20_000)))
    assert of_kind(incidents, *LABEL_KINDS) == []
    assert incidents.detectors["calibration"].state == "watching"
