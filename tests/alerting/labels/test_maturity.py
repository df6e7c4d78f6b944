from functools import cache

import numpy as np
import polars as pl
import pytest

from firetower.alerting.labels.maturity import LabelWatermark
from firetower.tables.values.microseconds import DAY, MINUTE
from tests.support.traffic import (
    NOW,
    ROW,
    START,
    Worker,
    changed,
    of_kind,
    traffic,
    usual_monitor,
    watched,
)

SECONDS = 86_400
POSITIVE = pl.col("label") == 1


@cache
def chargebacks():
    return watched(label_delay="2d", default_label=0)


@cache
def patient():
    return watched(label_delay="2d")


def apart(table, delay, keep=True):
    labels = table.filter(keep).select("id", "label", labelled_at=pl.col("timestamp") + delay)
    return table.drop("label"), labels


def flipped(rows=8_000, stop=None):
    return changed(traffic(rows, 1), 1_000, stop, label=1 - pl.col("label"))


def streamed(monitor, table, labels):
    worker = Worker(monitor, table, labels)
    for rows in range(450, len(table), 450):
        worker.log(rows)
    return worker


@pytest.mark.slow
@pytest.mark.parametrize("late", [0, 1])
@pytest.mark.exhaustive(but="1")
def test_one_class_a_week_late_opens_nothing_and_is_waited_for(late):
    table, labels = apart(traffic(6_000, 2), 7 * SECONDS * (pl.col("label") == late))
    worker = streamed(usual_monitor(), table, labels)
    status = worker.engine.statuses()["concept_drift"]
    assert (status.state, status.pending_rows) == ("waiting", 5_850)
    assert "label_delay" in status.reason
    assert worker.finish() == worker.updates == []
    assert worker.engine.statuses()["concept_drift"].state == "watching"


@pytest.mark.slow
@pytest.mark.parametrize("monitor", [usual_monitor, patient])
def test_late_labels_give_the_same_incidents_streamed_in_bulk_and_replayed(monitor):
    delay = pl.Series(np.random.default_rng(0).exponential(SECONDS, 8_000).astype(int))
    # A straggler may miss the learnt wait of a live stream, though a replay has its label.
    table, labels = apart(flipped(stop=2_500), delay.clip(0, 3 * SECONDS))
    replayed = [i for i in monitor().replay(table, labels) if i.kind != "silence"]
    assert of_kind(replayed, "concept_drift")
    # A history keeps what was said while labels were still coming.
    without_history = {"history": []}
    for worker in (streamed(monitor(), table, labels), Worker(monitor(), table, labels)):
        for found, expected in zip(worker.finish(), replayed, strict=True):
            assert found.model_copy(update=without_history) == expected.model_copy(
                update=without_history
            )


@pytest.mark.slow
@pytest.mark.parametrize("rows_a_timestamp", [1, 1_500])
def test_a_wait_longer_than_one_read_changes_no_incident(monkeypatch, rows_a_timestamp):
    monkeypatch.setattr("firetower.checks.detector._VALUES_PER_READ", 1)
    table = flipped(6_000, 3_000).with_columns(
        timestamp=START + 60 * rows_a_timestamp * (ROW // rows_a_timestamp)
    )
    prompt = of_kind(usual_monitor().replay(table), "concept_drift")
    worker = streamed(usual_monitor(), *apart(table, 7 * SECONDS * POSITIVE))
    assert of_kind(worker.finish(), "concept_drift") == prompt != []


def test_a_few_labels_that_never_come_hold_up_nothing():
    table, labels = apart(flipped(3_000), 60, keep=ROW % 40 != 0)
    incidents = usual_monitor().replay(table, labels)
    assert incidents.detectors["concept_drift"].state == "watching"
    (drift,) = of_kind(incidents, "concept_drift")
    assert 1_000 < drift.evidence["row"] < 1_500


def test_a_previewed_incident_keeps_its_id_and_opens_once():
    table, labels = apart(flipped(3_000), 60 + 9 * SECONDS * (ROW % 40 == 0))
    worker = streamed(usual_monitor(), table, labels)
    (early,) = of_kind(worker.turn(), "concept_drift")
    (final,) = of_kind(worker.finish(), "concept_drift")
    assert final.id == early.id
    assert all(update.resolved_at is None for update in worker.updates)


def test_labels_that_never_come_are_left_out_after_label_delay():
    table, labels = apart(flipped(), 60, keep=ROW % 3 == 0)
    assert of_kind(patient().replay(table, labels), "concept_drift")
    table, labels = apart(traffic(8_000, 3), 60, keep=ROW % 3 == 0)
    assert patient().replay(table, labels) == []


def test_without_label_delay_labels_missing_by_outcome_open_nothing_and_are_reported():
    table, labels = apart(traffic(4_000, 4, seconds=3_600), 60, keep=POSITIVE)
    incidents = usual_monitor().replay(table, labels)
    assert [incident for incident in incidents if incident.kind != "silence"] == []
    status = incidents.detectors["concept_drift"]
    assert status.state == "waiting"
    assert status.pending_rows < 1_000


@pytest.mark.slow
def test_default_labels_count_only_after_label_delay():
    table, labels = apart(traffic(8_000, 5), SECONDS, keep=POSITIVE)
    worker = streamed(chargebacks(), table, labels)
    assert worker.finish() == worker.updates == []
    table, labels = apart(flipped(), SECONDS, keep=POSITIVE)
    assert of_kind(chargebacks().replay(table, labels), "concept_drift")


def test_old_predictions_wait_for_a_backfill_of_their_labels():
    table = traffic(4_000, 6)
    worker = Worker(
        chargebacks(), table.drop("label"), table.filter(POSITIVE).select("id", "label")
    )
    assert worker.log(4_000) == []
    in_order = worker.labels.sort("position")
    worker.stored.deliver(in_order[:200])
    assert worker.turn() == []
    worker.stored.deliver(in_order[200:])
    worker.turn(after=MINUTE)
    assert worker.turn(after=worker.progress.wake_at - worker.now) == []
    assert worker.engine.statuses()["concept_drift"].pending_rows == 50


def test_rows_whose_outcome_cannot_be_seen_are_not_waited_for():
    monitor = watched(label_if={"sex": "f"})
    table, labels = apart(traffic(4_000, 7), 60, keep=pl.col("sex") == "f")
    incidents = monitor.replay(table, labels)
    assert (incidents, incidents.detectors["concept_drift"].state) == ([], "watching")


def test_a_label_from_a_mistyped_year_does_not_age_everything():
    clock = LabelWatermark()
    for minutes in (0, 11):
        clock.follow(NOW + 36_500 * DAY, START * 10**6, NOW + minutes * MINUTE)
    assert clock.time == NOW
