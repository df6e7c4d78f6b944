"""Labels from the light client's logger, and the values that model servers have."""

import enum
import json
import uuid
from collections import namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import firetower
from firetower_client import Logger, LoggerCounts
from firetower_client.records import RecordFormat
from tests.support.relay import LOSE_REPLY, PASS, Reply
from tests.support.shoppers import shoppers

ROW = {"age": 30, "basket": 12.5, "region": "north", "score": 0.25}


@pytest.fixture
def new_logger(model, relay, shared_service):
    def new(version=None):
        return Logger(model.name, version, relay.url, shared_service.token, flush_interval=60)

    return new


def labelled(model):
    status = model.wait()
    return status.predictions, status.labels, status.unmatched_labels


def test_labels_wait_out_an_outage_and_a_restart(model, new_logger, relay):
    with new_logger(1) as logger:
        relay.always = Reply(503)
        for number in range(5):
            logger.log({**ROW, "id": number})
            logger.log_label({"ID": np.float64(number), "label": np.bool_(number % 2)})
        assert not logger.flush(0.05)
    assert logger.counts() == LoggerCounts(stored=0, in_memory=0, spooled=10, dropped=0)
    relay.always = PASS
    with new_logger() as logger:
        assert logger.flush()
    assert logger.counts() == LoggerCounts(stored=10, in_memory=0, spooled=0, dropped=0)
    assert labelled(model) == (5, 5, 0)


def test_a_label_that_is_sent_late_or_twice_undoes_no_correction(model, new_logger, relay):
    with new_logger() as logger:
        id = logger.log(ROW)
        assert logger.flush()
        for label in (0, 0, 1):
            logger.log_label({"id": id, "label": label})
        model.log_labels([{"id": id, "label": 0}])
        relay.script += [PASS, LOSE_REPLY]
        assert logger.flush()
        assert labelled(model) == (1, 1, 0)
        assert [str(found.label) for found in model.search()] == ["0"]
    assert logger.counts().stored == 4


def test_bad_labels_are_dropped_alone_and_counted_once(model, new_logger, relay, caplog):
    with new_logger() as logger:
        for _ in range(2):
            logger.log_label({"id": logger.log(ROW), "label": 1})
        logger.log_label({"id": "a", "label": "secret"})
        logger.log_label({"id": "b", "label": "x" * 100_000})
        logger.log_label({"id": "c", "label": 1, "labelled_at": "some day"})
        logger.log_label({"label": 1})
        logger.log_label({"id": "d", "label": pd.NA})
        logger.log_label(None)
    assert logger.counts() == LoggerCounts(stored=4, in_memory=0, spooled=0, dropped=6)
    assert labelled(model) == (2, 2, 0)
    refused = {(r.log, r.reason): r.rows for r in model.status().rejected}
    assert refused == {
        ("labels", "invalid_label"): 2,
        ("labels", "invalid_time"): 1,
        ("labels", "invalid_id"): 1,
    }
    assert len(relay.posts) == 2
    assert "Dropped 1 label: the label is empty" in caplog.text
    assert "secret" not in caplog.text


def test_a_class_of_another_version_is_a_label(client, model, new_logger):
    words = pl.col("label").replace_strict({0: "no", 1: "yes"})
    client.register(model.name, shoppers(300).with_columns(words), version="2")
    with new_logger() as logger:
        for id, label in enumerate([1, "yes", "maybe"]):
            logger.log_label({"id": id, "label": label})
    assert logger.counts() == LoggerCounts(stored=2, in_memory=0, spooled=0, dropped=1)


def test_the_library_catches_the_loggers_errors():
    with pytest.raises(firetower.FiretowerError, match="cannot name a model"):
        Logger("no/name")


def sent(row):
    format = RecordFormat()
    return json.loads(format.request_body([format.encode(row)[1]]))[0]


@pytest.mark.parametrize("neighbour", [1, None])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.float32(0.5), 0.5),
        (np.longdouble(0.5), 0.5),
        (np.uint64(2**64 - 1), str(2**64 - 1)),
        (np.array(3), 3),
        (np.array([[1, np.nan, np.inf]]), [[1, None, "inf"]]),
        ((np.int8(1), "a"), [1, "a"]),
        (np.timedelta64(90 * 10**9, "ns"), 90),
        (np.array(["2025-03-01", "NaT"], "M8[ns]"), ["2025-03-01T00:00:00.000000000", None]),
        (pd.Timestamp("2025-03-01", tz="UTC"), "2025-03-01 00:00:00+00:00"),
        (pd.NaT, None),
        (pd.NA, None),
        (timedelta(minutes=1), 60),
        (date(2025, 3, 1), "2025-03-01"),
        (Decimal("1.5"), 1.5),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (enum.Enum("Plan", {"FREE": "free"}).FREE, "free"),
    ],
    ids=repr,
)
def test_a_value_is_the_same_whatever_else_is_in_its_row(value, expected, neighbour):
    assert sent({"value": value, "other": neighbour})["value"] == expected


def test_rows_of_pandas_and_numpy_keep_their_ids_and_times():
    values = {"id": 2**60 + 1, "timestamp": datetime(2025, 3, 1, tzinfo=UTC), "score": 0.5}
    frame = pd.DataFrame([values])
    rows = [frame, frame.iloc[0], next(frame.itertuples()), frame.to_records()[0]]
    for row in map(sent, [*rows, namedtuple("Row", values)(**values)]):
        assert (row["id"], row["score"]) == (str(2**60 + 1), 0.5)
        assert datetime.fromisoformat(row["timestamp"]) == values["timestamp"]
    with pytest.raises(TypeError, match="DataFrame"):
        sent(pd.concat([frame, frame]))
