import polars as pl
import pytest
from sqlalchemy import delete, update

from firetower.contract.errors import ConflictError
from firetower.processing import detection, turn
from firetower.store.db.tables.alerts import notifications
from firetower.store.db.tables.derived import buckets, outcomes
from firetower.store.db.tables.storage import index_pages
from firetower.store.rollups import rebuilding
from tests.support.stores import DAY, NOW, Handle, assert_same_report, traffic

REFERENCE = traffic(600, seed=0, prefix="r")


def outputs(model):
    [published] = model.store.queries.published()
    samples = [s for s in published.samples if not s.name.endswith("duration_seconds")]
    return model.status(), samples, model.store.incidents.page("m")[0]


@pytest.mark.slow
@pytest.mark.usefixtures("small_buckets", "small_runs")
def test_a_rebuild_mends_whatever_was_derived_and_pages_nobody_again(store):
    rows = traffic(1500, seed=1).with_columns(pl.col("income") + 2)
    model = Handle(store, REFERENCE, groups=["region"])
    for part in rows.iter_slices(100):
        model.log(part)
    model.label({"id": ["stray", "p1"], "label": [1, 1 - rows["label"][1]]}, now=NOW + 1)
    report, before = model.work().report(), outputs(model)
    assert before[2]
    with store.database.write() as connection:
        connection.execute(delete(notifications))
        connection.execute(update(buckets).values(row_summaries=b"damaged"))
        connection.execute(update(outcomes).values(labels=b"damaged"))
        connection.execute(delete(index_pages))

    assert store.rebuild("m") == 1500
    assert model.status().backlog
    assert outputs(model)[1:] == before[1:]
    assert model.log(rows.drop("label")).duplicates == 1500
    assert_same_report(model.work().report(), report)
    assert outputs(model) == before
    assert store.outbox.claim(now=NOW, until=NOW) is None


@pytest.mark.slow
def test_labels_that_are_joined_again_do_not_end_their_silence(store):
    model, rows = Handle(store, REFERENCE), traffic(10, seed=1).drop("timestamp")
    model.log(rows.drop("label"))
    for hour, label in enumerate(rows.select("id", "label").head(8).iter_slices(1)):
        model.label(label, now=NOW + hour * DAY // 24)
        model.work(NOW + hour * DAY // 24)

    def silent(now):
        found = model.work(now).store.incidents.page("m", kind="silence", open_only=True)[0]
        return [incident.subject for incident in found]

    assert silent(NOW + 9 * DAY) == ["labels"]
    store.rebuild("m")
    assert silent(NOW + 9 * DAY) == ["labels"]
    model.label(rows.select("id", "label").tail(1), now=NOW + 9 * DAY)
    store.rebuild("m")
    assert silent(NOW + 9 * DAY) == []


def test_the_detectors_wait_for_a_rebuild_that_begins_during_a_turn(store, monkeypatch):
    model, needed, log = Handle(store, REFERENCE), turn.needs_detection, detection.StoredLog
    seen = []
    model.log(traffic(300, seed=1))

    def rebuild_first(*arguments):
        monkeypatch.setattr(turn, "needs_detection", needed)
        store.rebuild("m")
        return True

    def noted(history, *more):
        seen.append(history.version.joined)
        return log(history, *more)

    monkeypatch.setattr(turn, "needs_detection", rebuild_first)
    monkeypatch.setattr(detection, "StoredLog", noted)
    model.work()
    assert set(seen) == {300}


@pytest.mark.usefixtures("small_runs")
def test_of_two_rebuilds_at_once_one_gives_way(store, monkeypatch):
    model, rows, next_seq = Handle(store, REFERENCE), traffic(200, seed=1), rebuilding.next_seq
    model.log(rows)

    def interrupted(connection, log_id, position):
        if position:
            monkeypatch.setattr(rebuilding, "next_seq", next_seq)
            store.rebuild("m")
        return next_seq(connection, log_id, position)

    monkeypatch.setattr(rebuilding, "next_seq", interrupted)
    with pytest.raises(ConflictError, match="Another rebuild"):
        store.rebuild("m")
    assert model.log(rows).duplicates == 200
