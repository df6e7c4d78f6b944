import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firetower import Monitor
from firetower.alerting.detector_status import METRICS
from firetower.alerting.engine import Engine
from firetower.checks.detector import Detector
from firetower.checks.registry import DETECTORS
from firetower.checks.series import METRICS as CHECK_METRICS
from firetower.tables.values.microseconds import MINUTE
from tests.support.traffic import (
    NOW,
    ROW,
    START,
    Worker,
    changed,
    of_kind,
    scores,
    traffic,
    usual_monitor,
    watched,
)

ROWS = 7_000


def eventful():
    """Every kind of incident but silence opens, and most resolve."""
    table = traffic(ROWS, 1)
    table = changed(table, 500, 1_500, income=pl.col("income") + 1)
    table = changed(table, 1_000, 1_300, amount=None)
    table = changed(table, 2_000, 4_000, label=1 - pl.col("label"))
    table = changed(table, 4_000, 4_500, debt=pl.col("debt").reverse())
    richer = pl.when(pl.col("income") > 0).then(pl.lit("m")).otherwise(pl.lit("f"))
    table = changed(table, 5_000, sex=richer).with_columns(score=scores(table))
    return changed(table, 3_000, 3_400, score=pl.col("score") * 0.99)


def broken(rows=3_000):
    return changed(traffic(rows, 2), 1_000, income=None)


@pytest.fixture(scope="module")
def replayed():
    incidents = usual_monitor().replay(eventful())
    kinds = {
        "data_drift",
        "data_quality",
        "prediction_drift",
        "parity",
        "fairness",
        "concept_drift",
    }
    assert {incident.kind for incident in incidents} >= kinds
    assert {status.state for status in incidents.detectors.values()} == {"watching"}
    return incidents


@pytest.mark.slow
@settings(max_examples=6)
@given(st.sets(st.integers(1, ROWS), min_size=3, max_size=12))
def test_any_batching_and_restarts_give_the_incidents_of_a_replay(replayed, cuts):
    worker = Worker(usual_monitor(), eventful())
    for rows in sorted(cuts):
        worker.log(rows)
    assert worker.finish() == replayed


@pytest.mark.slow
def test_rows_that_come_singly_give_the_same_incidents():
    table = changed(traffic(260, 3), 70, income=None)
    worker = Worker(usual_monitor(), table)
    for rows in range(1, len(table)):
        worker.log(rows)
    assert worker.finish() == usual_monitor().replay(table) != []


@pytest.mark.slow
def test_weighted_rows_give_the_same_incidents_in_pieces():
    def weighted(table):
        return table.with_columns(w=np.random.default_rng(0).uniform(0.1, 3, len(table)))

    reference = weighted(traffic(4_000, 9).drop("timestamp"))
    monitor = Monitor(reference.with_columns(score=scores(reference)), weight="w", groups=["sex"])
    table = weighted(eventful())
    worker = Worker(monitor, table)
    for rows in range(333, ROWS, 777):
        worker.log(rows)
    assert worker.finish() == monitor.replay(table) != []


def test_a_shuffled_log_replays_in_order_of_time(replayed):
    assert usual_monitor().replay(eventful().sample(fraction=1, shuffle=True, seed=0)) == replayed


def test_an_empty_log_has_no_incidents_and_nothing_looks_healthy():
    incidents = usual_monitor().replay(traffic(1, 0).head(0))
    assert incidents == []
    assert "watching" not in {status.state for status in incidents.detectors.values()}


def test_no_rows_are_read_until_a_step_may_be_whole():
    worker = Worker(usual_monitor(), traffic(1_100, 4))
    worker.log(1_010)
    reads = worker.stored.reads
    worker.log(1_040)
    worker.turn(after=MINUTE)
    assert worker.stored.reads == reads


def test_a_call_does_a_bounded_amount_of_work(monkeypatch):
    monkeypatch.setattr("firetower.checks.detector._VALUES_PER_READ", 1)
    worker = Worker(usual_monitor(), eventful())
    worker.stored.length = ROWS
    engine = Engine(worker.baseline)
    assert engine.advance(worker.stored, NOW).more
    assert engine.statuses()["data_drift"].pending_rows == ROWS - 1_000


@pytest.mark.slow
@pytest.mark.parametrize("small_reads", [False, True])
@pytest.mark.parametrize("marked_by", ["timestamp", "batch"])
def test_sorted_batches_are_judged_whole(monkeypatch, marked_by, small_reads):
    if small_reads:
        monkeypatch.setattr("firetower.checks.detector._VALUES_PER_READ", 1)
    table = traffic(7_500, 5).with_columns(night=ROW // 2_500).sort("night", "income")
    reference = traffic(4_000, 6).drop("timestamp").with_columns(night=0)
    unmarked = table.with_columns(timestamp=START + ROW)
    if marked_by == "batch":
        table, monitor = unmarked, Monitor(reference, batch="night")
    else:
        table = table.with_columns(timestamp=START + 86_400 * pl.col("night"))
        monitor = Monitor(reference.drop("night"))
    assert of_kind(monitor.replay(unmarked.drop("night")), "data_drift")
    worker = Worker(monitor, table)
    for rows in range(700, len(table), 700):
        worker.log(rows)
    assert worker.finish() == []
    assert worker.engine.statuses()["data_drift"].pending_rows == 0
    tripled = changed(table, 5_000, amount=pl.col("amount") * 3)
    (drift,) = of_kind(monitor.replay(tripled), "data_drift")
    assert (drift.subject, drift.evidence["row"]) == ("amount", 7_500)
    assert drift.evidence["median"] == pytest.approx(3, rel=0.15)


def test_the_last_batch_is_judged_once_it_has_fallen_quiet():
    worker = Worker(usual_monitor(), broken().with_columns(timestamp=START))
    assert worker.log(3_000) == []
    assert "batch" in worker.engine.statuses()["data_quality"].reason
    assert of_kind(worker.turn(after=worker.progress.wake_at - NOW), "data_quality")


def test_a_shadow_version_never_pages_until_it_is_promoted():
    worker = Worker(usual_monitor(), broken(), state="shadow")
    assert {incident.severity for incident in worker.log(3_000)} == {"info"}
    worker.settings["state"] = "active"
    assert of_kind(worker.turn(), "data_quality")[0].severity != "info"
    assert {incident.severity for incident in watched(shadow=True).replay(broken())} == {"info"}


@pytest.mark.parametrize("state", ["active", "shadow"])
def test_retiring_a_version_resolves_the_incidents_about_its_inputs_as_they_were(state):
    worker = Worker(usual_monitor(), broken(), state=state)
    (before,) = of_kind(worker.log(3_000), "data_quality")
    worker.settings["state"] = "retired"
    (after,) = of_kind(worker.turn(), "data_quality")
    assert after.resolved_at
    assert after.severity == before.severity


def test_a_new_baseline_resolves_incidents_and_starts_afresh():
    worker = Worker(usual_monitor(), broken())
    worker.log(2_000)
    worker.settings["baseline_number"] = 2
    assert all(incident.evidence["resolved_because"] for incident in worker.turn())
    first, second = of_kind(worker.finish(), "data_quality")
    assert first.id != second.id
    assert (second.resolved_at, second.evidence["row"]) == (None, 2_000)


@pytest.mark.parametrize("change", [{"baseline_number": 2}, {"state": "retired"}, {}])
def test_what_no_row_ends_is_dated_by_the_last_judged_one(change):
    worker = Worker(usual_monitor(), table := broken())
    worker.log(2_001)
    worker.settings |= change
    if not change:
        worker.baseline = watched(muted=["income"]).baseline
    ended = of_kind(worker.turn(), "data_quality")[0]
    assert ended.resolved_at.timestamp() == table["timestamp"][1_999]
    assert ended.history[-1].at == ended.resolved_at


def test_muting_resolves_an_incident_and_unmuting_brings_it_back():
    worker = Worker(usual_monitor(), broken())
    worker.log(2_000)
    worker.baseline = watched(muted=["income"]).baseline
    assert of_kind(worker.log(2_500), "data_quality")[0].resolved_at
    worker.baseline = usual_monitor().baseline
    assert [i.resolved_at is None for i in of_kind(worker.turn(), "data_quality")] == [False, True]


def test_a_setting_restarts_only_the_detectors_that_depend_on_it():
    worker = Worker(usual_monitor(), changed(broken(), 1_000, amount=pl.col("amount") * 1.6))
    worker.log(2_500)
    worker.baseline = watched(tolerances={"data_drift": 1.0}).baseline
    incidents = worker.finish()
    assert [incident.resolved_at for incident in of_kind(incidents, "data_quality")] == [None]
    assert [bool(incident.resolved_at) for incident in of_kind(incidents, "data_drift")] == [True]


class Probe(Detector):
    name, kind, default_tolerance, needs_labels = "probe", "performance", 1.0, True

    def start(self, previous):
        return previous or {"rows": np.zeros(1, dtype=int)}

    def advance(self, state, chunk):
        state["rows"] += len(chunk.rows)
        if chunk.start == 1_000:
            raise ZeroDivisionError("by design")
        chunk.history(chunk.start, chunk.start + 7)
        return []

    def waiting(self, state):
        return f"{state['rows'][0]} rows"


def test_a_failing_detector_shows_as_failed_and_stops_nothing_else():
    worker = Worker(usual_monitor(), broken(), detectors=[Probe, *DETECTORS])
    worker.log(1_001)
    assert of_kind(worker.log(2_001), "data_quality")
    assert worker.engine.statuses()["probe"].reason == "ZeroDivisionError"
    failed = {"detector": "probe", "state": "failed"}
    assert ("firetower_detector_state", failed, 1) in worker.engine.samples()
    worker.log(2_501)
    assert worker.engine.statuses()["probe"].reason == "1500 rows"


def test_a_failed_read_is_raised_so_that_no_rows_are_skipped():
    worker = Worker(usual_monitor(), broken(), detectors=[Probe])
    read = worker.stored.rows

    def flaky(start, stop):
        if stop - start == 7:
            raise ConnectionError
        return read(start, stop)

    worker.stored.rows = flaky
    with pytest.raises(ConnectionError):
        worker.log(501)


def test_evidence_carries_into_the_next_version():
    old = Worker(usual_monitor(), broken(), detectors=[Probe])
    old.log(501)
    new = Worker(usual_monitor(), broken(), detectors=[Probe], predecessor=lambda: old.saved)
    new.log(201)
    assert new.engine.statuses()["probe"].reason == "700 rows"


def test_samples_are_declared_distinct_and_follow_the_open_incidents():
    worker = Worker(usual_monitor(), eventful(), model="m", version="2")
    incidents = worker.finish()
    assert {(incident.model, incident.version) for incident in incidents} == {("m", "2")}
    samples = worker.engine.samples()
    assert len({(name, *labels.items()) for name, labels, _ in samples}) == len(samples)
    assert all(tuple(labels) == METRICS[name].labels for name, labels, _ in samples)
    assert not METRICS.keys() & CHECK_METRICS.keys()
    assert {tuple(s.labels.values()) for s in samples if s.name == "firetower_incident_open"} == {
        (i.kind, i.severity, i.subject) for i in incidents if i.resolved_at is None
    }


def test_the_saved_state_does_not_grow_with_the_rows():
    worker = Worker(usual_monitor(), traffic(30_000, 7))
    worker.log(5_000)
    early = len(worker.saved)
    worker.finish()
    assert len(worker.saved) < 1.5 * early
