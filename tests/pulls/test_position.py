"""The position moves with the rows, and never past what a mistake or an outage kept out."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import polars as pl
import pytest

from firetower.contract.errors import (
    FiretowerError,
    ForbiddenError,
    InvalidInputError,
    UnavailableError,
)
from firetower.sources.base import Batch, Lag, Source
from tests.support.pulls import counts, put, stored, with_bad_scores
from tests.support.relay import LOSE_REPLY, PASS, Reply
from tests.support.servers import eventually
from tests.support.shoppers import shoppers


class Listed(Source):
    """Records by their offset. Without keys, only the position keeps them from coming twice."""

    kind, identity, secrets = "kafka", "a list", ["hunter2"]

    def __init__(self, table):
        self.records, self.error = table.to_dicts(), None

    def read(self, reading):
        if self.error:
            raise self.error
        for start in range(reading.position.get("at", 0), len(self.records), reading.max_rows):
            rows = self.records[start : start + reading.max_rows]
            stop = start + len(rows)
            yield Batch(rows, {"at": stop}, lag=Lag(len(self.records) - stop))


def steps(fate):
    return lambda request: fate(request) if request.path.endswith("/steps") else PASS


def test_lost_replies_count_no_row_and_no_rejection_twice(client, relayed, relay):
    source = Listed(with_bad_scores(shoppers(130).drop("id"), 3, 50, 129))
    fates = cycle([LOSE_REPLY, PASS])
    relay.always = steps(lambda _: next(fates))
    relayed.pull(source)
    assert stored(client, relayed.name) == (127, 3)
    assert (relayed.pulls()[0].rows, relayed.pulls()[0].passed_over) == (127, {"row": 3})


def test_two_pulls_at_once_store_each_row_once(client, relayed, relay):
    source, both = Listed(with_bad_scores(shoppers(200).drop("id"), 3)), threading.Barrier(2)
    arrivals = iter(range(2))
    relay.always = steps(lambda _: (next(arrivals, None) is None or both.wait(60), PASS)[1])
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(relayed.pull, [source, source]))
    assert sum(result.accepted for result in results) == 199
    assert stored(client, relayed.name) == (199, 1)


def test_rows_follow_a_promotion_unless_they_have_the_old_columns(client, model, tmp_path):
    second = client.register(model.name, shoppers(200, seed=9).rename({"age": "a"}), version="2")
    put(tmp_path / "1.parquet", shoppers(100).drop("id"))
    put(tmp_path / "2.parquet", shoppers(30, 2).drop("id").rename({"age": "a"}))
    promotions = iter([second.promote])
    model.pull(tmp_path, progress=lambda _: next(promotions, lambda: None)())
    assert [stored(client, model.name, version) for version in "12"] == [(100, 0), (30, 0)]


def test_a_named_version_has_a_position_of_its_own(client, model):
    shadow = client.register(model.name, shoppers(200, seed=9), version="2")
    source = Listed(shoppers(9))
    assert [each.pull(source).accepted for each in (model, shadow, shadow)] == [9, 9, 0]
    assert [pull.version for pull in model.pulls()] == [None, "2"]
    shadow.delete()
    assert [pull.version for pull in model.pulls()] == [None]


def test_a_mistake_that_makes_every_row_bad_keeps_the_position(client, model, tmp_path):
    put(tmp_path / "1.parquet", shoppers(5, 1))
    model.pull(tmp_path)
    put(tmp_path / "2.parquet", shoppers(3, 2))
    with pytest.raises(InvalidInputError, match=r"stays before 2\.parquet, row 1\. Column 'score'"):
        model.pull(tmp_path, rename={"age": "score"})
    assert (model.pulls()[0].failure, stored(client, model.name)) == ("no_valid_rows", (5, 0))
    assert counts(model.pull(tmp_path)) == (3, 0, {})
    assert model.pulls()[0].failure is None


def test_a_stray_bad_row_is_passed_over_but_a_run_waits_for_a_valid_one(client, model):
    source = Listed(shoppers(5))
    model.pull(source)
    bad = shoppers(60, 1).with_columns(score=7).to_dicts()
    source.records += bad[:1]
    assert counts(model.pull(source)) == (0, 0, {"row": 1})
    source.records += bad[1:]
    with pytest.raises(InvalidInputError, match="No new row is valid"):
        model.pull(source)
    source.records += shoppers(1, 2).to_dicts()
    assert counts(model.pull(source)) == (1, 0, {"row": 59})
    assert stored(client, model.name) == (6, 60)


def test_a_long_run_of_bad_rows_needs_skip_bad(model):
    source = Listed(pl.concat([shoppers(280, 1).with_columns(score=7.0), shoppers(2)]))
    with pytest.raises(InvalidInputError, match="--skip-bad"):
        model.pull(source)
    assert counts(model.pull(source, skip_bad=True)) == (2, 0, {"row": 280})


def test_no_run_of_bad_rows_is_too_long_once_the_options_have_stored_one(client, model):
    source = Listed(shoppers(5))
    model.pull(source)
    source.records += shoppers(280, 1).with_columns(score=7).to_dicts()
    with pytest.raises(InvalidInputError, match="No new row is valid"):
        model.pull(source)
    assert model.pulls()[0].failure == "no_valid_rows"
    source.records += shoppers(2, 2).to_dicts()
    source.records += shoppers(118, 3).with_columns(score=7).to_dicts()
    # The run after the valid rows is held in its turn.
    with pytest.raises(InvalidInputError, match="No new row is valid"):
        model.pull(source)
    assert (stored(client, model.name), model.pulls()[0].passed_over) == ((7, 318), {"row": 318})


@pytest.mark.parametrize("name", ["request_id", "visit"])
@pytest.mark.parametrize("as_records", [True, False])
def test_ids_under_another_name_are_not_replaced_by_made_up_ones(model, tmp_path, name, as_records):
    table = shoppers(42).rename({"id": name})
    source = Listed(table) if as_records else put(tmp_path / "1.parquet", table)
    with pytest.raises(InvalidInputError, match=f"--rename {name}=id, or --make-ids"):
        model.pull(source)
    assert counts(model.pull(source, rename={name: "id"})) == (42, 0, {})
    assert model.log(table.rename({name: "id"})).duplicates == 42


def test_rows_without_ids_may_have_a_column_that_looks_like_one(model):
    source = Listed(shoppers(3).drop("id").with_columns(shop_id=1))
    assert counts(model.pull(source, make_ids=True)) == (3, 0, {})


def test_one_record_with_its_id_under_another_name_holds_up_no_other(model):
    source = Listed(shoppers(3))
    source.records[1]["requestId"] = source.records[1].pop("id")
    assert counts(model.pull(source)) == (2, 0, {"message": 1})


@pytest.mark.parametrize("name", ["0.csv", "2.csv"])
def test_another_table_among_the_files_is_passed_over(model, tmp_path, name):
    put(tmp_path / "1.parquet", shoppers(5).rename({"score": "p"}))
    put(tmp_path / name, pl.DataFrame({"city": ["Oslo", "Rome"], "code": [1, 2]}))
    assert counts(model.pull(tmp_path, rename={"p": "score"})) == (5, 0, {"row": 2})
    assert counts(model.pull(tmp_path)) == (0, 0, {})


def test_a_record_of_another_kind_is_passed_over(model):
    source = Listed(shoppers(3))
    source.records.insert(1, {"type": "ping"})
    result = model.pull(source)
    assert (counts(result), result.named[0].name) == ((3, 0, {"message": 1}), "row 2")


def test_batches_shrink_to_what_the_service_takes_and_one_huge_row_is_passed_over(relayed, relay):
    source = Listed(shoppers(50))
    source.records[20]["note"] = "x" * 9_000
    relay.always = steps(lambda request: Reply(413) if len(request.body) > 8_000 else PASS)
    assert counts(relayed.pull(source)) == (49, 0, {"message": 1})


@pytest.mark.parametrize("kind", [UnavailableError, RuntimeError])
def test_a_secret_reaches_neither_the_service_nor_the_error(relayed, relay, kind):
    source = Listed(shoppers(3))
    source.error = kind("The password hunter2 is wrong")
    with pytest.raises(FiretowerError, match=r"password \*\*\* is") as caught:
        relayed.pull(source)
    assert caught.value.__suppress_context__
    assert relayed.pulls()[0].failures == 1
    assert not any(b"password" in request.body for request in relay.seen)


def test_a_follower_outlasts_an_outage(model):
    source, stop = Listed(shoppers(3)), threading.Event()
    source.error = UnavailableError("It is away.")
    with ThreadPoolExecutor() as pool:
        following = pool.submit(model.pull, source, follow=True, interval=0.02, stop=stop)
        try:
            eventually(lambda: [p for p in model.pulls() if p.failure == "source_unavailable"])
            source.error = None
            eventually(lambda: model.pulls()[0].rows == 3)
            source.records += shoppers(2, 1).to_dicts()
            eventually(lambda: model.pulls()[0].rows == 5)
        finally:
            stop.set()
    assert following.result().accepted == 5
    assert (model.pulls()[0].interval, model.pulls()[0].failure) == (0.02, None)


def test_forgetting_needs_an_admin_and_keeps_the_rows(model, relayed, tmp_path):
    put(tmp_path / "a.csv", shoppers(4).drop("id"))
    relayed.pull(tmp_path)
    with pytest.raises(ForbiddenError):
        relayed.forget_pull(relayed.pulls()[0])
    model.forget_pull(model.pulls()[0])
    assert model.pulls() == []
    assert counts(model.pull(tmp_path)) == (0, 4, {})
