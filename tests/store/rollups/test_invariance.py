"""Stored reports equal those of the same rows in memory, however the rows arrived."""

import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firetower import Monitor
from firetower.tables.values.microseconds import from_micros
from tests.support.stores import DAY, NOW, START, Handle, assert_same_report, traffic

pytestmark = pytest.mark.exhaustive(but="postgresql")

REFERENCE = traffic(600, seed=0, prefix="r")
OPTIONS = {"groups": ["region"], "segments": ["region"]}
NAMES = (f"m{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def monitor():
    return Monitor(REFERENCE, **OPTIONS)


def in_parts(table, rng, parts):
    cuts = [0, *sorted(rng.choice(np.arange(1, len(table)), parts - 1, replace=False)), len(table)]
    shuffled = table[rng.permutation(len(table))]
    return [shuffled[start:stop] for start, stop in itertools.pairwise(cuts)]


@pytest.mark.slow
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
@pytest.mark.usefixtures("small_buckets", "small_runs")
def test_batching_order_resends_and_database_change_nothing(store, monitor, seed):
    rng = np.random.default_rng(seed)
    rows = traffic(1300, seed)
    first = rows.select("id", "label", labelled_at=pl.col("timestamp")).sample(1000, seed=seed)
    corrections = first.head(200).with_columns(
        label=1 - pl.col("label"), labelled_at=pl.col("labelled_at") + pl.duration(days=1)
    )
    strays = first.head(7).with_columns(id="stray-" + pl.col("id"))
    labels, predictions = pl.concat([first, corrections, strays]), rows.drop("label")

    model = Handle(store, REFERENCE, name=next(NAMES), **OPTIONS)
    requests = [(model.log, part) for part in in_parts(predictions, rng, 6)]
    requests += [(model.label, part) for part in in_parts(labels, rng, 5)]
    for place in rng.permutation([*range(len(requests)), *rng.integers(len(requests), size=3)]):
        send, part = requests[place]
        send(part)
        if rng.random() < 0.5:
            model.work()
    status = model.work().status()

    assert (status.predictions, status.labels, status.unmatched_labels) == (1300, 1007, 7)
    assert status.backlog == 0
    times = rows["timestamp"].dt.epoch("us").to_numpy()
    ranges = [(None, None), (START + 2 * DAY, None), sorted(map(int, rng.choice(times, 2)))]
    for start, end in ranges:
        moments = {"start": start, "end": end, "now": NOW}
        given_moments = {name: micros and from_micros(micros) for name, micros in moments.items()}
        expected = monitor.report(predictions, labels, **given_moments)
        assert_same_report(model.report(**moments), expected)


@pytest.mark.usefixtures("small_buckets")
def test_a_filtered_report_equals_that_of_the_filtered_rows(store, monitor):
    rows = traffic(900, seed=3)
    model = Handle(store, REFERENCE, **OPTIONS)
    model.log(rows)
    expected = monitor.report(rows.filter(region="west"), now=from_micros(NOW))
    assert_same_report(model.work().report(where={"region": "west"}), expected)


@pytest.mark.usefixtures("small_buckets")
def test_a_correction_applies_to_all_history_before_and_after_workers_catch_up(store):
    rows = traffic(900, seed=4)
    model = Handle(store, REFERENCE, **OPTIONS)
    model.log(rows.head(700).drop("label"))
    model.work()
    store.registry.edit("m", None, {"threshold": 0.8}, correct_history=True)
    edited = Monitor(REFERENCE, threshold=0.8, **OPTIONS)
    assert model.status().backlog
    assert_same_report(model.report(), edited.report(rows.head(700).drop("label")))

    model.log(rows.tail(200))
    model.label(rows.head(700).select("id", "label"))
    assert model.work().status().backlog == 0
    assert_same_report(model.report(), edited.report(rows))

    store.registry.edit("m", None, {"threshold": 0.5}, correct_history=True)
    assert_same_report(model.work().report(), Monitor(REFERENCE, **OPTIONS).report(rows))
