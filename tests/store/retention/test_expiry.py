"""Retention drops rows, and reports still equal those of all the rows in memory."""

import itertools
import struct
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sqlalchemy import func, select

from firetower import Monitor
from firetower.contract.errors import ConflictError, NotFoundError
from firetower.contract.results.search import Search
from firetower.processing import expiry, turn
from firetower.processing.scheduler import Scheduler
from firetower.stats.summaries import Failure
from firetower.store.db.tables.derived import orphaned_labels, outcomes
from firetower.store.db.tables.storage import index_pages, index_runs, segments
from firetower.tables.values.microseconds import from_micros
from tests.support.stores import DAY, START, Handle, assert_same_report, stored_bytes, traffic

pytestmark = [
    pytest.mark.usefixtures("small_buckets", "small_runs"),
    pytest.mark.exhaustive(but="sqlite"),
]

REFERENCE = traffic(600, seed=0, prefix="r")
OPTIONS = {"groups": ["region"], "segments": ["region"]}
NAMES = (f"m{number}" for number in itertools.count())
MICROS = pl.col("timestamp").dt.epoch("us")


def day(number):
    return START + int(number * DAY)


def days_of_traffic(rows, seed, days=8):
    """In no order, with half of them in one hour of the third day."""
    rng = np.random.default_rng(seed)
    offsets = np.where(np.arange(rows) % 2, rng.random(rows) * days, 2.5 + rng.random(rows) / 24)
    times = pl.Series(START + (offsets * DAY).astype(np.int64)).cast(pl.Datetime("us", "UTC"))
    return traffic(rows, seed).with_columns(timestamp=times)


def keep(model, days, *, now):
    model.store.registry.set_retention(model.name, days and timedelta(days=days))
    return model.work(now)


def expected(monitor, rows, now, start=None, end=None):
    moments = {"start": start, "end": end, "now": now}
    return monitor.report(rows, **{name: at and from_micros(at) for name, at in moments.items()})


def count(store, table):
    with store.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


@pytest.fixture(scope="module")
def monitor():
    return Monitor(REFERENCE, **OPTIONS)


def test_without_retention_nothing_is_dropped(store):
    model = Handle(store, REFERENCE)
    model.log(days_of_traffic(100, seed=1))
    assert model.work(day(9000)).status().retention is None
    assert len(store.queries.prediction("m", None, "p0")[1]) == 1


@pytest.mark.slow
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32))
def test_figures_and_late_labels_outlive_the_features(store, seed):
    features = ["income", "age"]
    forest = RandomForestClassifier(3, max_depth=3, random_state=0)
    training = traffic(300, seed=5)
    forest.fit(training[features].to_pandas(), training["label"])
    options = OPTIONS | {"label_delay": "6d"}
    reference, rows = REFERENCE.drop("score"), days_of_traffic(1200, seed).drop("score")
    model = Handle(store, reference, forest, name=next(NAMES), **options)
    labels = rows.select("id", "label", labelled_at="timestamp")
    late = rows.select(day(2) <= MICROS).to_series().to_numpy() & (np.arange(len(rows)) % 3 > 0)
    model.log(rows.drop("label"), now=day(8))
    model.label(labels.filter(~late), now=day(8))

    keep(model, 2, now=day(8))
    model.label(labels.filter(late), now=day(8))
    monitor = Monitor(reference, forest, **options)
    for now, rebuilt in ((day(8), False), (day(9), True), (day(12), False), (day(20), True)):
        model.work(now)
        if rebuilt:
            store.rebuild(model.name)
        assert model.work(now).status().backlog == 0
        for span in ((None, None), (day(1), day(3)), (day(5), None)):
            report = model.report(now, start=span[0], end=span[1])
            assert report.warnings == []
            assert report.concept_drift.observed_minus_expected.value is not None
            assert_same_report(report, expected(monitor, rows, now, *span))


@pytest.mark.slow
def test_raw_values_go_at_the_retention_and_the_rest_at_the_label_delay(store):
    model = Handle(store, REFERENCE, label_delay="5d")
    marked = days_of_traffic(1, seed=2).with_columns(
        id=pl.lit("the-id"), income=123456.789, region=pl.lit("Atlantis"), age=pl.lit("ancient")
    )
    marks = [struct.pack("<d", 123456.789), b"Atlantis", b"ancient", b"the-id"]
    model.log(days_of_traffic(300, seed=1))
    model.log(marked.with_columns(labelled_at="timestamp"))

    def found(now):
        stored = stored_bytes(model.work(now).store)
        return [mark in stored for mark in marks]

    keep(model, 2, now=day(3))
    assert found(day(4.9)) == [True, True, True, True]
    assert found(day(5)) == [False, False, False, True]
    with pytest.raises(NotFoundError, match="past the retention of 'm'"):
        store.predictions.explain("m", None, "the-id")
    listed = store.predictions.search("m", None, Search(), limit=500).predictions
    assert min(each.timestamp for each in listed) >= from_micros(day(3))
    assert model.log(marked, now=day(5)).duplicates == 1
    with pytest.raises(ConflictError, match="score"):
        model.log(marked.with_columns(score=0.5), now=day(5))
    assert found(day(7.9)) == [False, False, False, True]
    assert found(day(8)) == [False, False, False, False]
    with pytest.raises(NotFoundError, match="dropped those from before 2026-01-02"):
        store.predictions.explain("m", None, "the-id")


@pytest.mark.slow
def test_an_old_range_snaps_to_days_and_says_so(store, monitor):
    rows, model = days_of_traffic(600, seed=1), Handle(store, REFERENCE, **OPTIONS)
    model.log(rows)
    keep(model, 3, now=day(8))

    report = model.report(day(8), start=day(1.3), end=day(6.5))
    assert_same_report(report, expected(monitor, rows, day(8), day(1), day(6.5)))
    assert report.warnings == [
        "Past the model's retention, figures are kept by the UTC day, so the range starts at "
        "2025-12-31 00:00."
    ]
    report = model.report(day(8), start=day(2.1), end=day(2.2))
    assert_same_report(report, expected(monitor, rows, day(8), day(2), day(3)))
    assert len(report.warnings) == 2

    filtered = model.report(day(8), where={"region": "west"})
    kept = rows.filter(day(5) <= MICROS)
    assert_same_report(filtered, expected(monitor, kept.filter(region="west"), day(8)))
    assert filtered.warnings[0].startswith(f"{len(rows) - len(kept)} rows of this range are past")
    trend = store.overviews.trend("m", None, (day(-9), day(9)), [], now=day(8))
    assert sum(trend.rows) == len(rows)
    trend = store.overviews.trend("m", None, (day(2.1), day(2.6)), [], now=day(8))
    assert trend.rows == [report.rows]


@pytest.mark.slow
def test_expired_rows_keep_their_decisions_and_their_baseline(store, monitor):
    rows, model = days_of_traffic(900, seed=1), Handle(store, REFERENCE, **OPTIONS)
    model.log(rows)
    keep(model, 3, now=day(8))
    store.registry.edit("m", None, {"threshold": 0.8}, correct_history=True)
    report = model.work(day(8)).report(day(8))
    cutoff = pl.when(day(5) > MICROS).then(0.5).otherwise(0.8)
    right = rows.select((pl.col("score") >= cutoff) == (pl.col("label") == 1)).to_series()
    assert (report.performance.accuracy.value, report.warnings) == (pytest.approx(right.mean()), [])

    store.registry.edit("m", None, {"threshold": None}, correct_history=True)
    store.registry.adopt_baseline("m", None, start=None, end=None, now=day(8))
    report = model.work(day(8)).report(day(8))
    assert report.performance.roc_auc == expected(monitor, rows, day(8)).performance.roc_auc
    assert "are left out of drift, score_drift" in report.warnings[0]
    assert_same_report(model.report(day(8), baseline=1), expected(monitor, rows, day(8)))


@pytest.mark.slow
def test_a_report_across_versions_leaves_out_expired_shadow_rows(store):
    rows = days_of_traffic(600, seed=1)
    first = Handle(store, REFERENCE, **OPTIONS)
    second = Handle(store, REFERENCE, version="2", shadow=True, threshold=0.7, **OPTIONS)
    first.log(rows.head(400))
    second.log(rows.head(400))
    store.registry.promote("m", "2", now=START)
    second.log(rows.tail(200))
    before = first.work(day(8)).report(day(8), version="*")
    after = keep(first, 1, now=day(30)).report(day(8), version="*")
    assert count(store, segments) == 0
    assert after.rows == 600
    assert after.performance.accuracy.value == pytest.approx(before.performance.accuracy.value)
    assert "retention" in store.queries.compare("m", "1", "2", now=day(30)).warnings[0].lower()


@pytest.mark.slow
def test_sending_the_whole_file_again_counts_nothing_twice(store, monitor):
    rows, model = days_of_traffic(600, seed=1), Handle(store, REFERENCE, **OPTIONS)
    model.log(rows)
    keep(model, 3, now=day(8))
    for days in (3, None):
        keep(model, days, now=day(8))
        receipt = model.log(rows, now=day(8))
        assert (receipt.accepted, receipt.duplicates + receipt.expired) == (0, 600)
        assert receipt.expired == (rows["timestamp"].dt.date() < date(2026, 1, 4)).sum() > 0
        assert "from before 2026-01-04 are past the model's retention" in receipt.warnings[-1]
    assert_same_report(model.work(day(8)).report(day(8)), expected(monitor, rows, day(8)))


@pytest.mark.slow
def test_storage_empties_and_a_later_version_inherits_the_retention(store):
    model = Handle(store, REFERENCE)
    keep(model, 30, now=day(0))
    later = Handle(store, REFERENCE, version="2")
    for part in days_of_traffic(1500, seed=1).iter_slices(100):
        later.log(part, now=day(8))
    assert count(later.work(day(8)).store, index_runs) > 0
    assert Scheduler(store).behind(day(40)) == ["m"]
    later.work(day(40))
    emptied = (segments, outcomes, index_pages, index_runs)
    assert [count(store, table) for table in emptied] == [0] * 4

    fresh = traffic(100, seed=2, prefix="new").drop("timestamp")
    assert later.log(fresh, now=day(40)).accepted == later.log(fresh, now=day(40)).duplicates == 100
    assert later.work(day(40)).report(day(40)).labelled_rows == 1600


@pytest.mark.slow
def test_an_old_label_stays_while_its_prediction_does(store):
    model = Handle(store, REFERENCE)
    model.label({"id": ["p0", "stray"], "label": [1, 1]}, now=day(0))
    model.log(traffic(1, seed=1).drop("timestamp", "label"), now=day(9))
    keep(model, 2, now=day(10))
    assert b"stray" not in stored_bytes(store)
    assert model.status().unmatched_labels == 1
    store.rebuild("m")
    assert (model.work(day(10)).report().labelled_rows, model.status().unmatched_labels) == (1, 1)


def test_a_model_whose_every_turn_runs_out_of_time_still_drops_rows(store):
    model = Handle(store, REFERENCE)
    model.log(days_of_traffic(100, seed=1))
    store.registry.set_retention("m", timedelta(days=1))
    for number in range(3):
        model.log(traffic(1, seed=1, prefix=f"new{number}-").drop("timestamp"), now=day(20))
        Scheduler(store).advance("m", now=lambda: day(20), seconds=0)
    with pytest.raises(NotFoundError, match="retention"):
        store.queries.prediction("m", None, "p0")


def test_ending_retention_between_two_steps_is_no_failure(store, monkeypatch):
    model = Handle(store, REFERENCE)
    model.log(days_of_traffic(100, seed=1))

    def end_it_first(*arguments):
        monkeypatch.undo()
        store.registry.set_retention("m", None)
        return expiry.expiry_key(*arguments)

    monkeypatch.setattr(turn, "expiry_key", end_it_first)
    assert keep(model, 1, now=day(20)).status().error is None
    assert len(store.queries.prediction("m", None, "p0")[1]) == 1


@pytest.mark.slow
def test_rows_whose_summary_fails_as_they_go_are_kept_until_it_works(store, monitor, monkeypatch):
    rows, summarise = days_of_traffic(300, seed=1), expiry.summarise
    model = Handle(store, REFERENCE, **OPTIONS)
    model.log(rows)

    def failing(baseline, rows, names):
        failed = {"features": Failure("no memory")} if "features" in names else {}
        return summarise(baseline, rows, names) | failed

    with monkeypatch.context() as patch:
        patch.setattr(expiry, "summarise", failing)
        assert "past the retention are kept" in keep(model, 3, now=day(8)).status().error
        model.log(traffic(10, seed=1, prefix="new").drop("timestamp"), now=day(8))
        assert model.work(day(8)).status().backlog == 0
    assert model.work(day(20)).status().error is None
    assert count(store, segments) == 0
    assert model.report(day(20)).warnings == []
    assert_same_report(
        model.report(day(20), end=day(8)), expected(monitor, rows, day(20), end=day(8))
    )


@pytest.mark.slow
def test_a_label_that_outlives_its_prediction_never_counts_as_unmatched(store):
    rows = days_of_traffic(300, seed=1)
    model, shadow = Handle(store, REFERENCE), Handle(store, REFERENCE, version="2", shadow=True)
    model.log(rows.drop("label"))
    shadow.log(rows.drop("label"))
    shadow.log(traffic(2, seed=1, prefix="own").drop("label", "timestamp"), now=day(8))
    model.label({"id": [*rows["id"], "stray", "own0", "own1"], "label": [1] * 303}, now=day(8))
    assert keep(model, 3, now=day(8)).status().unmatched_labels == 1
    store.rebuild("m")
    model.label({"id": ["another"], "label": [1]}, now=day(8))
    assert model.work(day(8)).status().unmatched_labels == 2
    store.registry.delete("m", "2")
    assert model.work(day(8)).status().unmatched_labels == 4


@pytest.mark.slow
def test_only_labels_that_were_counted_as_unmatched_leave_that_count(store):
    def unmatched_after_erasing(id):
        assert store.erasures.erase("m", [id], now=day(8)).labels == 1
        return model.status().unmatched_labels

    rows = days_of_traffic(4, seed=1, days=2).drop("label")
    model = Handle(store, REFERENCE)
    model.log(rows)
    model.label({"id": ["p0", "p1", "stray", "lost"], "label": [1] * 4}, now=day(8))
    keep(model, 3, now=day(8)).label({"id": ["p2"], "label": [1]}, now=day(8))  # too late
    assert model.work(day(8)).status().unmatched_labels == 3
    model.log(rows.filter(id="p1").drop("timestamp"), now=day(8))
    assert model.work(day(8)).status().unmatched_labels == 3
    assert list(map(unmatched_after_erasing, ["p0", "p2", "stray"])) == [3, 2, 1]
    model.work(day(20))
    assert count(store, orphaned_labels) == 0


@pytest.mark.slow
def test_a_group_that_only_a_later_baseline_knows_counts_once(store):
    rows = days_of_traffic(600, seed=1).with_columns(pl.col("region").replace("west", "east"))
    model = Handle(store, REFERENCE, **OPTIONS)
    model.log(rows)
    model.work(day(8)).store.registry.adopt_baseline("m", None, start=None, end=None, now=day(8))
    groups = keep(model, 3, now=day(8)).report(day(8)).fairness["region"].groups
    assert {name: own.rows for name, own in groups.items()} == dict(
        rows["region"].value_counts().rows()
    )
