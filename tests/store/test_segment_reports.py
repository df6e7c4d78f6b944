"""Segments in stored history: after an edit, past the retention, and after an erasure."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.contract.errors import InvalidInputError
from firetower.store.queries import reports
from firetower.tables.values.microseconds import from_micros
from tests.support.stores import DAY, START, Handle, flattened, open_store, stored_bytes, traffic

pytestmark = pytest.mark.usefixtures("small_buckets")

TODAY = START + 8 * DAY
REFERENCE = traffic(600, seed=0, prefix="r").drop("timestamp")
TIMES = pl.Series(START + np.arange(800) * DAY // 100).cast(pl.Datetime("us", "UTC"))
ROWS = traffic(800, seed=1).with_columns(timestamp=TIMES)
FEATURES = ["income", "age"]


@pytest.fixture
def store(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/firetower.db") as opened:
        yield opened


def edit(model, *segments):
    model.store.registry.edit("m", "1", {"segments": list(segments)})
    return model.work(TODAY)


def in_memory(reference=REFERENCE, **options):
    monitor = Monitor(reference, features=FEATURES, **options)
    return monitor.report(ROWS, now=from_micros(TODAY), checks=["segments"]).segments


def assert_same(found, wanted):
    assert flattened(found.to_dict()) == pytest.approx(flattened(wanted.to_dict()), abs=1e-7)


@pytest.mark.slow
def test_a_feature_becomes_a_segment_with_its_history(store, monkeypatch):
    model = Handle(store, REFERENCE, features=FEATURES)
    model.log(ROWS, now=TODAY)
    assert model.work(TODAY).report(TODAY).segments == {}
    edit(model, "income", "score")
    with monkeypatch.context() as patch:
        patch.setattr(reports, "summarise", None)  # the buckets alone must do
        found = model.report(TODAY).segments
    assert_same(found["income"], in_memory(segments=["income"])["income"])
    assert sum(segment.rows for segment in found["score"].values.values()) == len(ROWS)

    assert len(found["income"].values) == 5
    for band, segment in found["income"].values.items():
        assert model.report(TODAY, where={"income": band}).rows == segment.rows
    with pytest.raises(InvalidInputError, match="the model's output"):
        model.report(TODAY, where={"score": "<0.3"})


@pytest.mark.parametrize(
    ("column", "message"),
    [("region", "'region' was not stored .* register a new version"), ("label", "cannot be a")],
)
def test_a_column_that_cannot_be_a_segment_is_refused(store, column, message):
    with pytest.raises(InvalidInputError, match=message):
        edit(Handle(store, REFERENCE, features=FEATURES), column)


@pytest.mark.slow
def test_expired_rows_and_late_labels_keep_their_segments_through_edits(store):
    options = {"segments": ["region"], "label_delay": "5d"}
    model = Handle(store, REFERENCE, features=FEATURES, **options)
    late = ROWS[300:].select("id", "label")
    model.log(ROWS.with_columns(pl.when(pl.int_range(pl.len()) < 300).then("label")), now=TODAY)
    edit(model, "region", "income")
    store.registry.set_retention("m", timedelta(days=2))
    model.work(TODAY).label(late, now=TODAY)

    report = edit(model, "age", "income", "region").report(TODAY)
    wanted = in_memory(**options | {"segments": ["region", "income"]})
    assert report.warnings == []
    for column, segments in wanted.items():
        assert_same(report.segments[column], segments)
    added = report.segments["age"]
    assert (added.rows_left_out, sum(own.rows for own in added.values.values())) == (600, 200)


@pytest.mark.slow
def test_expired_rows_keep_their_segments_when_a_value_is_erased_from_the_reference(store):
    marked = REFERENCE[:1].with_columns(id=pl.lit("the-id"), region=pl.lit("Atlantis"), age=99)
    marked = marked.cast(REFERENCE.schema)
    model = Handle(store, pl.concat([marked, REFERENCE]), features=FEATURES, segments=["region"])
    model.log(ROWS, now=TODAY)
    store.registry.set_retention("m", timedelta(days=2))
    model.work(TODAY).store.erasures.erase("m", ["the-id"], now=TODAY)

    report = model.work(TODAY).report(TODAY)
    found, wanted = report.segments["region"], in_memory(segments=["region"])["region"]
    assert (report.warnings, found.rows_left_out) == ([], 0)
    assert b"Atlantis" not in stored_bytes(store)
    for value, exact in wanted.values.items():
        own = found.values[value]
        assert (own.rows, own.loss.value) == (exact.rows, pytest.approx(exact.loss.value))
        assert own.expected == pytest.approx(exact.expected, abs=0.01)
        assert own.drift["age"].psi.value == pytest.approx(exact.drift["age"].psi.value, abs=0.02)
