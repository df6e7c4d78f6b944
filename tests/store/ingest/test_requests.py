from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from sqlalchemy import func, select

from firetower.contract.errors import ConflictError, InvalidInputError, NotFoundError
from firetower.store.db.tables.storage import segments
from tests.support.stores import DAY, NOW, Handle, open_store, traffic

ROWS = traffic(300, seed=1).drop("label")


@pytest.fixture
def model(store):
    return Handle(store, traffic(200, seed=0))


def positives(model):
    return sum(model.work().report().performance.confusion_matrix.rows[1])


def test_a_resend_counts_once_even_without_timestamps(model):
    untimed = ROWS.drop("timestamp")
    assert model.log(untimed.head(100)).accepted == 100
    again = model.log(pl.concat([untimed, untimed.tail(5)]), now=NOW + 1)
    assert (again.accepted, again.duplicates, model.status().predictions) == (200, 105, 300)


@pytest.mark.parametrize("column", ["age", "score"])
def test_the_same_id_with_other_content_refuses_the_whole_request(model, column):
    model.log(ROWS.head(10))
    with pytest.raises(ConflictError, match=f"'p0'.*'{column}'.*not customers"):
        model.log(ROWS.with_columns(pl.col(column) / 2))
    assert model.status().predictions == 10


def test_requests_that_share_a_commit_get_their_own_answers(store, model):
    row = {"income": 1.0, "age": 30, "region": "west", "score": 0.4}
    requests = [
        [row | {"id": "a"}],
        [row | {"id": "b", "score": 7}],
        [row | {"id": "a"}, row | {"id": "c"}],
        [row | {"id": "d"}, row | {"id": "a", "age": 31}],
        [row],
    ]
    first, bad, repeat, clash, unnamed = store.ingest.records("m", None, requests, now=NOW)
    assert (first.accepted, repeat.accepted, repeat.duplicates) == (1, 1, 1)
    assert isinstance(bad, InvalidInputError)
    assert isinstance(clash, ConflictError)
    assert len(unnamed.ids) == 1
    assert model.status().predictions == 3


def test_a_retry_does_not_undo_a_correction(model):
    model.log(ROWS.head(1))
    for moment, label in enumerate([0, 1, 0]):
        receipt = model.label({"id": ["p0"], "label": [label]}, now=NOW + moment)
    assert (receipt.accepted, receipt.duplicates) == (0, 1)
    assert "labelled_at" in receipt.warnings[0]
    assert positives(model) == 1

    model.label({"id": ["p0"], "label": [0], "labelled_at": [NOW + DAY]})
    assert positives(model) == 0
    assert model.status().labels == 1


def test_a_label_sent_with_its_prediction_is_corrected_the_same_way(model):
    for label, standing in [(1, 1), (0, 0), (1, 0)]:
        model.log(ROWS.head(1).with_columns(label=label))
        assert positives(model) == standing


@pytest.mark.slow
@pytest.mark.parametrize("requests", [[[1, 0]], [[0, 1]], [[1], [0]], [[0], [1]]])
def test_labels_with_one_time_tie_alike_in_any_batches_and_are_warned_of(model, requests):
    model.log(ROWS.head(1))
    for labels in requests:
        receipt = model.label(
            [{"id": "p0", "label": n, "labelled_at": "2026-06-01"} for n in labels]
        )
    assert "one labelled_at" in receipt.warnings[0]
    assert positives(model) == 1


def test_a_correction_that_loses_to_a_later_time_is_warned_of(model):
    model.label({"id": ["p0"], "label": [1], "labelled_at": [NOW + DAY]})
    assert "changed nothing" in model.label({"id": ["p0"], "label": [0]}).warnings[0]


@pytest.mark.slow
def test_replicas_racing_with_the_same_rows_store_each_once(database_url, model):
    def send_all(_):
        with open_store(database_url) as replica:
            twin = Handle(replica, traffic(200, seed=0))
            accepted = sum(twin.log(part).accepted for part in ROWS.iter_slices(20))
            twin.work()
            return accepted

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(send_all, range(3))) == 300
    assert model.work().report().rows == 300


def test_workers_merge_small_segments(store, model):
    rows = traffic(1100, seed=2)
    for part in rows.iter_slices(25):
        model.log(part.drop("label"))
    model.work()
    with store.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(segments)) <= 5
    assert model.log(rows.drop("label")).duplicates == 1100


def test_small_requests_follow_a_promotion_and_a_deletion_at_once(store, model):
    def send(**row):
        (reply,) = store.ingest.records("m", None, [[{"score": 0.4} | row]], now=NOW)
        return reply

    send(age=30)
    other = Handle(store, traffic(200, seed=0).select("score", "label", years="age"), version="2")
    store.registry.promote("m", "2", now=NOW)
    assert send(years=30).accepted == 1
    store.registry.promote("m", "1", now=NOW)
    assert send(age=30, years=30).accepted == 1
    assert (model.status().predictions, other.status().predictions) == (2, 1)
    store.registry.delete("m", None)
    with pytest.raises(NotFoundError):
        send(age=30)


def test_connections_that_the_server_closed_are_replaced_unnoticed(postgres_url):
    with open_store(postgres_url) as store, open_store(postgres_url) as administrator:
        model = Handle(store, traffic(200, seed=0))
        with administrator.database.write() as connection:
            connection.exec_driver_sql(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        assert model.log(ROWS).accepted == 300


def test_a_transaction_that_raises_leaves_nothing(store, model, monkeypatch):
    def fail(*_):
        raise RuntimeError

    with monkeypatch.context() as patch:
        patch.setattr("firetower.store.ingest.appending.new_labels", fail)
        with pytest.raises(RuntimeError):
            model.log(traffic(300, seed=1))
    assert model.log(ROWS).accepted == 300
