"""Who is exempt from the limit on the backlog, and rows that lie ahead of the clock."""

import polars as pl
import pytest
from sqlalchemy import select

from firetower.contract.errors import OverloadedError, TooLargeError
from firetower.store.db.tables.derived import publications
from firetower.store.rollups.series import decode_samples
from firetower.tables.labels import SOURCE_COLUMN, STAMP_COLUMN
from firetower.tables.reader import to_arrow_bytes
from firetower.tables.values.microseconds import HOUR
from tests.support.stores import NOW, Handle, traffic


@pytest.fixture
def model(store):
    return Handle(store, traffic(300, 0), window_rows=100)


def small_requests(model, *requests, limit=None):
    return model.store.ingest.records("m", None, requests, now=NOW, max_backlog=limit)


def is_held_up(model, route="predictions"):
    body = to_arrow_bytes(traffic(1, 1, "probe"))
    try:
        getattr(model.store.ingest, route)(
            "m", None, body, now=NOW, max_bytes=2**20, max_backlog=50
        )
    except OverloadedError:
        return True
    return False


def test_a_model_whose_work_fails_keeps_taking_rows(model, monkeypatch):
    model.log(traffic(60, 1))
    assert is_held_up(model)
    monkeypatch.setattr("firetower.processing.turn.join_predictions", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.work()
    assert not is_held_up(model)
    assert small_requests(model, [{"id": "a", "income": 1}], limit=50)[0].accepted == 1


@pytest.mark.slow
def test_work_that_is_done_again_is_no_backlog(model, store):
    model.log(traffic(60, 1))
    Handle(store, traffic(300, 0), version="2").work()
    store.registry.delete("m", "2")
    assert not is_held_up(model, "labels")
    store.rebuild("m")
    assert not is_held_up(model)
    assert not is_held_up(model, "labels")


def test_small_requests_that_share_a_commit_keep_their_own_status_and_warnings(model):
    def row(id, **values):
        return [{"id": id, "income": 1, "age": 1, "region": "west", "score": 0.5, **values}]

    model.label({"id": ["b"], "label": [0], "labelled_at": ["2026-06-01"]})
    earlier = row("b", label=1, timestamp="2026-01-01")
    plain, warned, refused = small_requests(model, row("a"), earlier, row("c", **{"n" * 1001: 1}))
    assert (plain.accepted, plain.warnings) == (1, [])
    assert warned.accepted == 1
    assert "changed nothing" in warned.warnings[0]
    assert isinstance(refused, TooLargeError)


def test_rows_from_a_wrong_zone_leave_the_window_as_others_are_logged(model, store):
    def log(prefix, time, label):
        rows = traffic(100, 1, prefix).with_columns(timestamp=time, score=0.9, label=label)
        model.log(rows)
        model.work()
        with store.database.read() as connection:
            samples = decode_samples(connection.scalar(select(publications.c.samples)))
        return [s.value for s in samples if "accuracy" in f"{s.name}{s.labels}"]

    assert log("ahead", NOW + 9 * HOUR, 1)[0] == 1
    assert log("mended", NOW - HOUR, 0)[0] == 0


def test_a_client_whose_clock_is_fast_does_not_overrule_a_correction(model):
    model.log(traffic(1, 1).drop("label").with_columns(score=0.9))
    stamp = {STAMP_COLUMN: [NOW + 9 * HOUR], SOURCE_COLUMN: [7]}
    model.label(pl.DataFrame({"id": ["p0"], "label": [0], **stamp}))
    assert model.label({"id": ["p0"], "label": [1]}, now=NOW + HOUR).warnings == []
    assert model.work().report().performance.accuracy.value == 1
