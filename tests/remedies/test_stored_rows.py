"""Remedies of the rows that a worker reads from the store."""

import pytest

from firetower import Monitor
from firetower.remedies.compute import remedies_period
from firetower.store.queries.sampling import sample_rows
from firetower.store.rollups.buckets import span_of
from firetower.tables.values.microseconds import from_micros
from tests.support.stores import NOW, Handle, assert_same_report, traffic


@pytest.mark.slow
def test_after_an_edit_they_equal_those_of_a_monitor_with_todays_threshold(store):
    reference, table = traffic(1000, seed=0, prefix="r"), traffic(1500, seed=1).sort("timestamp")
    costs = {"false_positive": 1, "false_negative": 5}
    model = Handle(store, reference, costs=costs)
    model.log(table[:1000])
    store.registry.edit("m", "1", {"threshold": 0.8}, correct_history=False, now=NOW)
    model.log(table[1000:])
    model.work()
    with store.queries.history("m", "1") as history:
        baseline, rows = history.baseline, sample_rows(history, span_of(None, None), 10_000)
    found = remedies_period(baseline, rows, (None, None), now=NOW)
    monitor = Monitor(reference, costs=costs, threshold=0.8)
    assert found.best.action == "move_threshold"
    assert_same_report(found, monitor.remedies(table, now=from_micros(NOW)))
