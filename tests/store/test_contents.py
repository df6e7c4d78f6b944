"""Texts and vectors in the store: the same results, and nothing left of a row that is gone."""

import io
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.contract.errors import ConflictError
from firetower.store.retention.archive import whole_archive
from firetower.tables.reader import read_table
from tests.support.contents import DIMENSIONS, MIXING, START, spoilt, tickets
from tests.support.stores import DAY, NOW, Handle, assert_same_report, stored_bytes

pytestmark = pytest.mark.slow

REFERENCE = read_table(tickets(400))
LIVE = spoilt(tickets(700, 1, first=400), "body", "#### ????")
LIVE = spoilt(LIVE, "embedding", lambda vector: (vector + 5 * MIXING[3]).tolist())
MARKS = (b"xylophone", np.float32(123.456).tobytes() * 2)


def marked(first: int) -> pl.DataFrame:
    return tickets(1, 9, first).with_columns(
        id=pl.lit("marked"),
        body=pl.lit("my xylophone is broken"),
        embedding=pl.Series([[123.456] * DIMENSIONS]),
    )


def marks_in(store) -> int:
    stored = stored_bytes(store)
    return sum(mark in stored for mark in MARKS)


@pytest.mark.usefixtures("small_buckets")
def test_workers_agree_with_the_monitor_however_rows_were_sent(store):
    model, monitor = Handle(store, REFERENCE), Monitor(REFERENCE)
    for first, stop in ((0, 1), (1, 330), (330, 700)):
        model.log(LIVE[first:stop])
        model.work()
    assert_same_report(model.report(), monitor.report(LIVE))
    expected = {incident.summary for incident in monitor.replay(LIVE)}
    assert len(expected) == 2
    assert {
        incident.summary for incident in store.incidents.page("m", None, limit=9)[0]
    } == expected

    assert model.log(LIVE[:5]).duplicates == 5
    with pytest.raises(ConflictError, match="embedding"):
        model.log(LIVE[:1].with_columns(pl.col("embedding").list.reverse()))
    exported = pl.read_parquet(io.BytesIO(b"".join(store.exports.predictions("m", None))))
    assert exported["body"].equals(LIVE["body"])
    np.testing.assert_allclose(exported["embedding"].to_list(), LIVE["embedding"].to_list(), 1e-6)


def test_erasure_reaches_the_log_and_the_reference(store):
    model = Handle(store, pl.concat([REFERENCE, read_table(marked(399))]))
    model.log(pl.concat([LIVE, marked(1_100)]))
    assert marks_in(model.work().store) == 2
    store.erasures.erase("m", ["marked"], now=NOW)
    assert marks_in(model.work().store) == 0
    assert_same_report(model.report(), Monitor(REFERENCE).report(LIVE))
    assert [incident.resolved_at for incident in store.incidents.page("m", None, limit=9)[0]] == [
        None,
        None,
    ]


@pytest.mark.parametrize("options", [{}, {"label_delay": "60d"}])
def test_retention_keeps_the_figures_and_no_lone_vector(store, options):
    model, now = Handle(store, REFERENCE, **options), START * 10**6 + 20 * DAY
    model.log(pl.concat([LIVE, marked(5_000)]), now)
    before = model.work(now).report(now).drift
    store.registry.set_retention("m", timedelta(days=2))
    after = model.work(now).report(now).drift
    assert marks_in(store) == 0
    for name in ("body", "embedding"):
        assert after[name].content.figures == before[name].content.figures
        assert after[name].drifted
    with store.queries.history("m", None) as history:
        summaries = whole_archive(history).summaries.items()
    (sums,) = (own["points 1"].sums for key, own in summaries if key.startswith("contents"))
    assert sums[0, 0] == len(LIVE)


def test_a_range_spans_a_version_whose_text_was_a_category(store):
    old = Handle(store, REFERENCE, categorical=["body", "embedding"])
    old.log(LIVE[:300])
    new = Handle(store, REFERENCE, version="2")
    store.registry.promote("m", "2", now=NOW)
    new.log(LIVE[300:])
    drift = new.work().report(version="*").drift
    assert old.report().drift["body"].content is None
    assert (drift["embedding"].rows, drift["body"].drifted) == (len(LIVE), True)
