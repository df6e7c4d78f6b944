import itertools
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import polars as pl
import pytest
from sqlalchemy import func, select

from firetower.processing import publishing, rollups, scheduler, turn
from firetower.processing.scheduler import Scheduler
from firetower.store.db.tables.derived import buckets
from firetower.store.db.tables.storage import segments
from firetower.store.models import editing
from firetower.store.models.lookup import find_version
from firetower.store.scheduling.retries import STEP_RETRIES
from tests.support.stores import DAY, NOW, START, Handle, open_store, traffic

REFERENCE = traffic(300, seed=0, prefix="r")


def test_the_sweep_finds_what_is_behind_and_then_nothing(store):
    model = Handle(store, REFERENCE).work()
    assert Scheduler(store).behind(NOW) == []
    model.label({"id": ["early"], "label": [1]})
    assert Scheduler(store).behind(NOW) == ["m"]
    model.work()
    assert Scheduler(store).behind(NOW) == []


def test_a_step_that_another_worker_has_done_commits_nothing(store, database_url, monkeypatch):
    model = Handle(store, REFERENCE)
    model.log(traffic(200, seed=1))
    join = turn.join_predictions

    def stall_while_another_worker_finishes(*arguments):
        join(*arguments)
        monkeypatch.setattr(turn, "join_predictions", join)
        with open_store(database_url) as rival:
            Scheduler(rival).advance("m", now=lambda: NOW + 2 * scheduler.LEASE, seconds=60)

    monkeypatch.setattr(turn, "join_predictions", stall_while_another_worker_finishes)
    report = model.work().report()
    assert (report.rows, report.labelled_rows, model.status().unmatched_labels) == (200, 200, 0)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["erase", "edit"])
def test_changes_in_a_loop_do_not_starve_the_worker(store, monkeypatch, change):
    model, join, numbers = Handle(store, REFERENCE), turn.join_predictions, itertools.count()
    model.log(traffic(200, seed=1))
    changes = []

    def another():
        if change == "erase":
            return store.erasures.erase("m", [f"p{next(numbers)}"], now=NOW).predictions
        return not store.registry.edit("m", None, {"window_rows": 500 + next(numbers)})

    def join_while_a_change_comes(*arguments):
        join(*arguments)
        changes.append(pool.submit(another))
        # The first gets through. Should a later one, the step is lost again.
        wait(changes[-1:], timeout=60 if len(changes) == 1 else 0.3)

    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(turn, "join_predictions", join_while_a_change_comes)
        for _ in range(3):
            Scheduler(store).advance("m", now=lambda: NOW, seconds=0)
    erased = sum(own.result() for own in changes)
    assert (model.report().rows, model.status().error) == (200 - erased, None)
    assert model.status().predictions == 200 - erased


@pytest.mark.slow
def test_a_step_that_edits_will_not_wait_for_shows_in_the_status(store, monkeypatch):
    model, join = Handle(store, REFERENCE), turn.join_predictions
    model.log(traffic(50, seed=1))

    def outlast_an_erasure(*arguments):
        join(*arguments)
        store.erasures.erase("m", ["p0"], now=NOW)

    with monkeypatch.context() as patch:
        patch.setattr(editing, "PATIENCE_SECONDS", 0)
        patch.setattr(turn, "join_predictions", outlast_an_erasure)
        with pytest.raises(turn.StarvedError):
            model.work()
    assert model.status().error.startswith("No progress")
    assert (model.work(NOW + DAY).status().error, model.report().rows) == (None, 49)


@pytest.mark.slow
def test_a_failing_version_is_visible_stops_no_other_and_is_tried_again(store, monkeypatch):
    broken, sound = Handle(store, REFERENCE), Handle(store, REFERENCE, version="2")
    broken.log(traffic(50, seed=1))
    sound.log(traffic(50, seed=1))
    join = turn.join_predictions

    def fail_for_the_first(history, *rest):
        if history.version.name == "1":
            raise RuntimeError("income was 52000")
        join(history, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(turn, "join_predictions", fail_for_the_first)
        with pytest.raises(RuntimeError):
            broken.work()
    assert broken.status().error.startswith("RuntimeError while joining predictions")
    assert (sound.status().error, sound.status().backlog) == (None, 0)
    assert Scheduler(store).behind(NOW) == []
    assert Scheduler(store).behind(NOW + STEP_RETRIES.backoff(1)) == ["m"]
    status = broken.work(NOW + STEP_RETRIES.backoff(1)).status()
    assert (status.error, status.backlog) == (None, 0)


@pytest.mark.slow
def test_scattered_labels_summarise_only_their_own_rows(store, monkeypatch):
    rows = traffic(20_000, seed=1)
    model = Handle(store, REFERENCE)
    model.log(rows.drop("label"))
    model.work()
    summarised, summarise = [], rollups.summarise

    def counting(baseline, rows, names):
        summarised.append(len(rows))
        return summarise(baseline, rows, names)

    monkeypatch.setattr(rollups, "summarise", counting)
    model.label(rows.select("id", "label").gather_every(500))
    assert model.work().report().labelled_rows == sum(summarised) == 40


@pytest.mark.slow
def test_fifty_rows_a_day_store_less_in_summaries_than_in_rows(store):
    times = pl.Series(START + np.arange(50 * 365) * DAY // 50).cast(pl.Datetime("us", "UTC"))
    model = Handle(store, REFERENCE, groups=["region"])
    for month in traffic(len(times), seed=1).with_columns(timestamp=times).iter_slices(1500):
        model.log(month)
        model.work()
        with store.database.read() as connection:
            in_summaries, in_rows = (
                connection.scalar(select(func.sum(func.length(a) + func.length(b))))
                for a, b in [
                    (buckets.c.row_summaries, buckets.c.label_summaries),
                    (segments.c.facts, segments.c.features),
                ]
            )
        assert in_summaries <= in_rows


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"window_rows": 500}, {"window_span": "1d"}])
def test_the_window_holds_the_newest_rows_in_whatever_order_they_came(store, monkeypatch, options):
    rows = traffic(5000, seed=1)
    model = Handle(store, REFERENCE, **{"window_span": "300d"} | options)
    model.log(rows.drop("label"))
    model.label(rows.select("id", "label").gather_every(3))
    windows = []
    monkeypatch.setattr(
        publishing, "window_samples", lambda _, *both, **__: windows.append(both) or []
    )
    model.work()
    for window, source in zip(windows[-1], (rows, rows.gather_every(3)), strict=True):
        newest = source.sort("timestamp").tail(options.get("window_rows", 10_000))
        if "window_span" in options:
            since = pl.col("timestamp").max() - pl.duration(days=1)
            newest = newest.filter(pl.col("timestamp") >= since)
        assert sorted(window.facts["id"]) == sorted(newest["id"])


def test_a_shortage_of_memory_is_not_stored_as_a_failed_check(store, monkeypatch):
    def short_of_memory(*_):
        raise MemoryError

    model = Handle(store, REFERENCE)
    model.log(traffic(50, seed=1))
    with monkeypatch.context() as patch:
        patch.setattr("firetower.checks.base.Aggregator.selected", short_of_memory)
        with pytest.raises(MemoryError):
            model.work()
    assert model.work(NOW + DAY).report().rows == 50


@pytest.mark.usefixtures("small_runs")
def test_a_large_merge_of_the_index_follows_the_results(store, monkeypatch):
    monkeypatch.setattr("firetower.store.log.compaction.SMALL_MERGE_IDS", 100)
    model = Handle(store, REFERENCE)
    for rows in traffic(280, seed=1).iter_slices(70):
        model.log(rows)

    def runs():
        with store.database.read() as connection:
            found = find_version(connection, "m", None)
        return len(found.runs), len(found.label_runs)

    assert Scheduler(store).advance("m", now=lambda: NOW, seconds=60)
    assert (model.status().backlog, runs()) == (0, (4, 4))
    model.work()
    assert runs() == (1, 1)
