import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import cycle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firetower import Monitor
from firetower.client import LoggerCounts
from firetower.tables.parse import row_ids
from firetower_client import spool
from firetower_client.records import id_text
from tests.support.relay import LOSE_REPLY, PASS, Reply
from tests.support.servers import eventually
from tests.support.shoppers import shoppers

ROW = {"age": 30, "basket": 12.5, "region": "north", "score": 0.25}
DOWN = Reply(503)


def assert_stored_once(model, ids):
    model.log_labels([{"id": id, "label": 1} for id in ids])
    status = model.wait()
    assert (status.predictions, status.labels, status.unmatched_labels) == (len(ids), len(ids), 0)


def sent_rows(relay):
    return [row for post in relay.posts for row in json.loads(post.body)]


def test_rows_from_threads_and_coroutines_are_batched_and_stored_once(model, relay):
    async def handle():
        return logger.log(ROW)

    async def many():
        return await asyncio.gather(*(handle() for _ in range(500)))

    with model.logger(flush_interval=60) as logger, ThreadPoolExecutor(4) as pool:
        ids = [*pool.map(logger.log, [ROW] * 500), *asyncio.run(many())]
    assert len(relay.posts) == 1
    assert logger.counts() == LoggerCounts(stored=1000, in_memory=0, spooled=0, dropped=0)
    assert_stored_once(model, ids)


def test_rows_go_out_unasked_and_are_copied_when_logged(model, relay):
    row = dict(ROW)
    with model.logger(flush_interval=0.01) as logger:
        logger.log(row)
        row["age"] = 99
        eventually(lambda: logger.counts().stored)
    assert sent_rows(relay)[0]["age"] == 30


def test_values_mean_what_they_mean_in_a_table(model):
    values = [np.float32(0.1), np.int64(3), Decimal("2.50"), float("nan"), float("inf"), -np.inf]
    values += [np.float64("inf"), pd.NA, None, True, 2**70, "text"]
    at = pd.Timestamp("2025-03-01T10:00+02:00")
    rows = [ROW | {"id": n, "timestamp": at, "basket": value} for n, value in enumerate(values)]
    with model.logger() as logger:
        assert [logger.log(row) for row in rows] == [str(n) for n in range(len(rows))]
    assert model.log(rows).duplicates == len(rows)


def test_one_bad_row_costs_only_that_row(model, relay, caplog):
    loop = []
    loop.append(loop)
    bad = [ROW | {"score": 7}, ROW | {"timestamp": "soon"}, ROW | {"age": loop}, None, [ROW, ROW]]
    with model.logger(flush_interval=60) as logger:
        ids = [logger.log(ROW | {"id": "twice"})]
        for row in [*bad, ROW | {"id": "twice", "age": 31}]:
            assert isinstance(logger.log(row), str)
            ids += [logger.log(ROW) for _ in range(3)]
        assert logger.flush()
    assert logger.counts().dropped == 6
    assert caplog.text.count("Dropped 1 row") == 6
    assert len(relay.posts) == 1
    assert "'score'" in caplog.text
    assert_stored_once(model, ids)


@pytest.mark.parametrize(
    "failure", [DOWN, Reply(500), Reply(401), Reply(404), Reply(200), LOSE_REPLY]
)
def test_nothing_is_lost_or_doubled_by_a_failure(model, relay, failure):
    with model.logger(flush_interval=0.01) as logger:
        relay.script += [failure] * 3
        ids = [logger.log(ROW) for _ in range(20)]
        assert logger.flush()
        assert not relay.script
    assert_stored_once(model, ids)


def test_retry_after_is_honoured(model, relay):
    relay.script.append(Reply(429, (("Retry-After", "3600"),)))
    with model.logger(flush_interval=0.01) as logger:
        logger.log(ROW)
        eventually(lambda: logger.counts().spooled)
        logger.log(ROW)
        assert not logger.flush(0.2)
    assert (len(relay.posts), logger.counts().spooled) == (1, 2)


def test_the_next_logger_sends_the_spool_in_order_with_the_times_of_logging(
    client, relay, model_name, home
):
    reference = shoppers(300).rename({"id": "order", "timestamp": "placed_at"})
    model = client.register(model_name, reference, id="order", timestamp="placed_at")
    relay.always = DOWN
    before = datetime.now(UTC)
    ids = []
    for _ in range(3):
        with model.logger() as logger:
            ids += [logger.log(ROW) for _ in range(5)]
    after = datetime.now(UTC)
    assert logger.counts() == LoggerCounts(stored=0, in_memory=0, spooled=15, dropped=0)
    (file,) = (home / "spool").iterdir()
    assert file.stat().st_mode & 0o777 == 0o600

    relay.always = PASS
    relay.seen.clear()
    with model.logger() as logger:
        ids.append(logger.log(ROW | {"Order": 17}))
        assert logger.flush()
    assert [row.get("order", row.get("Order")) for row in sent_rows(relay)] == ids
    assert ids[-1] == "17"
    model.wait()
    assert model.report(before, after + timedelta(microseconds=1)).rows == 15


def test_the_bounds_hold_and_every_drop_is_counted_and_logged(model, relay, home, caplog):
    relay.always = DOWN
    with model.logger(max_spool_bytes=40_000, max_memory_bytes=10_000) as logger:
        for _ in range(12):
            for _ in range(50):
                logger.log(ROW)
            logger.flush(0.05)
        relay.always = PASS
        assert sum(file.stat().st_size for file in (home / "spool").glob("*.sqlite")) <= 40_000
        assert logger.flush()
    counts = logger.counts()
    assert counts.dropped > 0
    assert counts.stored == model.status().predictions == 600 - counts.dropped
    assert counts.dropped == sum(r.args[0] for r in caplog.records if r.msg.startswith("Dropped"))


def test_without_a_writable_disk_rows_wait_in_memory(model, relay, tmp_path, caplog):
    (tmp_path / "file").touch()
    relay.always = DOWN
    with model.logger(flush_interval=0.01, spool_folder=tmp_path / "file" / "spool") as logger:
        id = logger.log(ROW)
        eventually(lambda: "Cannot use the spool" in caplog.text)
        relay.always = PASS
        assert logger.flush()
    assert_stored_once(model, [id])


def test_a_service_that_hangs_holds_up_neither_log_nor_close(model, relay):
    release = threading.Event()
    relay.script.append(lambda _request: release.wait(60) and PASS)
    logger = model.logger(flush_interval=0.01)
    ids = [logger.log(ROW)]
    eventually(lambda: relay.posts)
    ids.append(logger.log(ROW))
    logger.close(0.05)
    assert logger.counts().spooled == 2
    release.set()
    with model.logger() as logger:
        assert logger.flush()
    assert_stored_once(model, ids)


def test_a_closed_logger_says_what_it_drops(model, caplog):
    logger = model.logger()
    logger.close()
    logger.log(ROW)
    assert logger.counts().dropped == 1
    assert "the logger is closed" in caplog.text


def test_rows_that_a_killed_process_had_leased_come_free(tmp_path, monkeypatch):
    first, second = (spool.Spool(tmp_path / "spool.sqlite", 10**6) for _ in range(2))
    first.add([b"a", b"b"])
    first.lease(100)
    assert second.lease(100) is None
    later = spool.time.time() + 31
    monkeypatch.setattr(spool, "time", type("Clock", (), {"time": lambda: later}))
    assert second.lease(100).records == [b"a", b"b"]


@pytest.mark.slow
@given(st.lists(st.integers(1, 9_000), min_size=1, max_size=4))
def test_a_full_spool_keeps_its_bound_and_drains_in_order(tmp_path_factory, sizes):
    full = spool.Spool(tmp_path_factory.mktemp("spool") / "spool.sqlite", 40_000)
    added = []
    with suppress(spool.SpoolError):
        for number, size in enumerate(cycle(sizes)):
            full.add([record := b"%d" % number + b"x" * (size + 2_000)])
            added.append(record)
    full.release(full.lease(10**6))
    taken = full.lease(10**6)
    assert full.path.stat().st_size <= 40_000
    assert taken.records == added
    full.remove(taken)
    assert full.rows() == 0


def test_parents_and_children_flush_at_exit(model, client, shared_service):
    script = f"""
import multiprocessing, os, sys
from firetower import Client
model = Client({client.url!r}, {shared_service.token!r}).model({model.name!r})
logger = model.logger(flush_interval=600)
def log():
    os.write(1, logger.log({ROW}).encode() + b" ")
log()
if not os.fork():
    log()
    sys.exit()
os.wait()
child = multiprocessing.get_context("fork").Process(target=log)
child.start()
child.join()
log()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    ids = run.stdout.split()
    assert len(ids) == 4, run.stderr
    assert_stored_once(model, ids)


SCHEMA = Monitor(shoppers(300)).schema
ID_PARTS = st.one_of(
    st.text("a|\\ é0", min_size=1), st.integers(-(2**62), 2**62), st.integers(0, 9).map(float)
)


@given(st.lists(ID_PARTS, min_size=1, max_size=3))
def test_the_id_returned_is_the_id_stored(parts):
    table = pl.DataFrame({f"part{number}": [part] for number, part in enumerate(parts)})
    schema = SCHEMA.model_copy(update={"id": tuple(table.columns)})
    assert id_text(parts) == row_ids(table, schema)[0]
