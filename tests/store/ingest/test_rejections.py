"""Refused rows are listed, counted once, and open an incident if they keep coming."""

from contextlib import suppress

import numpy as np
import polars as pl
import pytest

from firetower.alerting.incidents.disclosure import public_incident
from firetower.contract.errors import ConflictError, FiretowerError, InvalidInputError
from firetower.processing.scheduler import Scheduler
from firetower.store.ingest import requests
from firetower.store.ingest.partial import PartialRequest
from firetower.tables.values.microseconds import DAY, MINUTE
from tests.support.stores import NOW, Handle, open_store, stored_bytes, traffic

REFERENCE = traffic(300, seed=0)
ROW = {"timestamp": "2026-01-01", "income": 0.5, "age": 30, "region": "north", "score": 0.25}
NESTED = [0]
for _ in range(40):
    NESTED = [NESTED]
FAULTS = [
    ({"score": 1.5}, "invalid_output", "score"),
    ({"score": "high"}, "invalid_output", "score"),
    ({"score": 2, "label": 9}, "invalid_output", "score"),
    ({"label": 9}, "invalid_label", "label"),
    ({"timestamp": "soon"}, "invalid_time", "timestamp"),
    ({"timestamp": "2099-01-01"}, "invalid_time", "timestamp"),
    ({"id": ""}, "invalid_id", "id"),
    ({"id": "a\0"}, "invalid_id", "id"),
    ({"id": "first", "age": 31, "label": 1}, "conflicting_id", "id"),
    ({"age": NESTED}, "unreadable", None),
    ({"region": "\ud800"}, "unreadable", None),
]


@pytest.fixture
def model(store):
    return Handle(store, REFERENCE)


@pytest.fixture
def embedded(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/firetower.db") as store:
        yield Handle(store, REFERENCE)


def rows(count, prefix, **changes):
    return [ROW | {"id": f"{prefix}{number}"} | changes for number in range(count)]


def send(model, *batches, now=NOW):
    wrapped = list(map(PartialRequest, batches))
    return model.store.ingest.valid_records(model.name, "1", wrapped, now=now, max_bytes=2**30)


def counts(model):
    return {(own.log, own.reason, own.column): own.rows for own in model.status().rejected}


def incidents(model, now):
    model.work(now)
    return model.store.incidents.page("m", kind="rejected_rows")[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_each_row_fares_as_it_would_alone(embedded, seed):
    random = np.random.default_rng(seed)
    alone = Handle(embedded.store, REFERENCE, name="alone")
    cases = [(ROW | {"id": f"b{n}"} | fault, *why) for n, (fault, *why) in enumerate(FAULTS)]
    cases += [({"id": "other", "years": 30, "score": 0.5}, "wrong_columns", "income")]
    cases += [({"ID": "loud", "Age": 77, "Label": 1}, None, None)]
    cases += [(row, None, None) for row in rows(4, "good", label=0) * 2]
    cases = [
        (ROW | {"id": "first"}, None, None),
        *(cases[n] for n in random.permutation(len(cases))),
    ]
    cut = int(random.integers(1, len(cases)))
    requests = [cases[:cut], cases[cut:]]

    receipts = send(embedded, *([row for row, *_ in request] for request in requests))

    for request, receipt in zip(requests, receipts, strict=True):
        found = {at: (r.reason, r.column) for r in receipt.rejected for at in r.positions}
        assert found == {at: tuple(why) for at, (_, *why) in enumerate(request) if why[0]}
        single = [
            alone.store.ingest.records("alone", "1", [[row]], now=NOW)[0] for row, *_ in request
        ]
        assert set(found) == {at for at, r in enumerate(single) if isinstance(r, FiretowerError)}
        taken = [reply for reply in single if not isinstance(reply, FiretowerError)]
        assert receipt.accepted == sum(reply.accepted for reply in taken)
        assert receipt.duplicates == sum(reply.duplicates for reply in taken)
    assert counts(embedded) == counts(alone)
    assert embedded.status().labels == alone.status().labels == 5
    assert embedded.store.queries.prediction("m", "1", "loud")[1].features["age"][0] == 77


def test_scores_of_several_classes_and_ids_of_several_columns(embedded):
    scores = {"a": "p_a", "b": "p_b", "c": "p_c"}
    row = {"shop": "s", "age": 30, "p_a": 0.5, "p_b": 0.25, "p_c": 0.25}
    reference = pl.DataFrame([row | {"n": n, "age": n, "label": "abc"[n % 3]} for n in range(99)])
    model = Handle(embedded.store, reference, name="three", score=scores, id=["shop", "n"])
    changes = [{}, {"p_a": 0.9}, {"p_b": None}, {"shop": None}, {"shop": "|" * 600}, {}]
    (receipt,) = send(model, [row | {"n": n} | own for n, own in enumerate(changes)])
    assert receipt.accepted == 2
    assert sorted((own.positions, own.reason, own.column) for own in receipt.rejected) == [
        ([1], "invalid_output", "p_a + p_b + p_c"),
        ([2], "invalid_output", "p_b"),
        ([3], "invalid_id", "shop"),
        ([4], "invalid_id", "shop"),
    ]


def test_other_versions_are_read_only_for_a_label_that_the_default_refuses(embedded, monkeypatch):
    store, read = embedded.store, []
    words = REFERENCE.with_columns(pl.col("label").replace_strict({0: "no", 1: "yes"}))
    Handle(store, words, version="2", positive="yes")
    find = requests.find_versions
    monkeypatch.setattr(requests, "find_versions", lambda *given: read.append(1) or find(*given))

    def accepted(label):
        records = [{"id": str(label), "label": label}]
        return store.ingest.valid_labels("m", "1", records, now=NOW, max_bytes=2**30).accepted

    assert (accepted(1), len(read)) == (1, 0)
    assert (accepted("yes"), accepted("maybe"), len(read)) == (1, 0, 2)


def test_every_way_of_refusing_counts_once_on_any_replica(model, database_url):
    table = pl.DataFrame(rows(3, "p") + rows(2, "secret", score=7.0))

    def refuse_all(handle):
        ingest = handle.store.ingest
        send(handle, rows(4, "logger", timestamp="soon"))
        ingest.records("m", None, [rows(1, "small", label=9)], now=NOW)
        for attempt in (
            lambda: handle.log(table),
            lambda: handle.log(table.tail(2)),
            lambda: handle.log(pl.DataFrame(rows(1, "kept", age=31))),
            lambda: handle.label({"id": ["a", "b", "c"], "label": [0, 5, 6]}),
            lambda: ingest.predictions("m", None, b'[{"age": ', now=NOW, max_bytes=2**20),
        ):
            with pytest.raises((ConflictError, InvalidInputError)):
                attempt()

    send(model, rows(1, "kept"))
    refuse_all(model)
    with open_store(database_url) as other:
        refuse_all(replica := Handle(other, REFERENCE))
        assert counts(replica) == {
            ("predictions", "invalid_time", "timestamp"): 4,
            ("predictions", "invalid_label", "label"): 1,
            ("predictions", "invalid_output", "score"): 2,
            ("predictions", "same_request", None): 3,
            ("predictions", "conflicting_id", "id"): 1,
            ("predictions", "unreadable", None): 1,
            ("labels", "invalid_label", "label"): 2,
            ("labels", "same_request", None): 1,
        }
    assert model.status().predictions == 1
    assert b"secret" not in stored_bytes(model.store)


def test_a_retry_is_known_in_a_large_table_and_not_assumed_without_ids(embedded, monkeypatch):
    monkeypatch.setattr("firetower.store.ingest.rejections._MOST_KEYS", 4)
    table = pl.DataFrame(rows(10, "p", score=7.0))
    for sent in (table, table, table.drop("id"), table.drop("id")):
        with suppress(InvalidInputError):
            embedded.log(sent)
    assert counts(embedded) == {("predictions", "invalid_output", "score"): 30}


def test_an_incident_opens_with_nothing_stored_notifies_and_resolves(model):
    def news(now):
        if found := model.store.outbox.claim(now=now, until=now):
            model.store.outbox.remove(found.id)
            return found.event
        return None

    model.work()
    send(model, [{"id": str(number), "years": 30} for number in range(30)])
    assert Scheduler(model.store).behind(NOW) == ["m"]
    (opened,) = incidents(model, NOW)
    assert (opened.subject, opened.severity, news(NOW)) == ("income", "warning", "opened")
    assert "30 predictions were refused, and 0 stored" in opened.summary
    assert (Scheduler(model.store).behind(NOW), model.status().backlog) == ([], 0)

    # A sender that is merely between two batches has not been mended.
    later = NOW + DAY
    assert incidents(model, later)[0].resolved_at is None
    send(model, rows(30, "mended"), now=later)
    (resolved,) = incidents(model, later)
    assert (resolved.id, news(later)) == (opened.id, "resolved")


@pytest.mark.slow
def test_strays_never_page_and_a_lasting_fault_pages_once(embedded):
    def minute(number, good, bad):
        now = NOW + number * MINUTE
        send(embedded, rows(good, f"g{number}-") + rows(bad, f"b{number}-", score=7), now=now)
        return [(own.severity, own.resolved_at is None) for own in incidents(embedded, now)]

    assert minute(0, 0, 1) == []
    assert [minute(number, 100, 1) for number in range(1, 12)] == [[]] * 11
    for number in (12, 18, 24):
        assert minute(number, 20, 20) == minute(number + 1, 600, 0) == [("critical", True)]
    assert minute(30, 100, 1) == [("critical", True)]
    assert minute(45, 100, 1) == [("critical", False)]


def test_refused_labels_open_one_too_which_retiring_ends(embedded):
    with pytest.raises(InvalidInputError):
        embedded.label({"id": list("abcdefghijklmnop"), "label": ["perhaps"] * 16})
    (incident,) = incidents(embedded, NOW)
    assert "16 labels were refused" in incident.summary
    assert "perhaps" not in str(incident.to_dict())
    assert "'label' holds values that are no labels" in public_incident(incident).summary
    embedded.store.registry.set_state("m", "1", "retired", now=NOW)
    assert incidents(embedded, NOW)[0].resolved_at
