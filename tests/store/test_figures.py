from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

from firetower import Monitor
from tests.support.stores import DAY, NOW, Handle, assert_same_report, traffic


def crowded(rows, seed):
    table = traffic(rows, seed).drop("age", "region")
    ratio = np.random.default_rng(seed).choice([1 / 7, 1 / 3, 2 / 3], rows)
    return table.with_columns(score=0.5 + (pl.col("score") - 0.5) / 1e4, ratio=ratio)


@pytest.mark.slow
def test_stored_sums_of_crowded_scores_follow_corrections_and_outlive_their_rows(store):
    reference, live = crowded(1_000, 1), crowded(6_000, 2).with_columns(pl.col("ratio").round(4))
    model = Handle(store, reference)
    for part in live.iter_slices(2_500):
        model.log(part)
        model.work()
    live = live.with_columns(label=pl.when(pl.int_range(6_000) < 900).then(0).otherwise("label"))
    model.label(live[:900].select("id", "label"), now=NOW + 1)
    report = model.work().report()
    assert_same_report(report, Monitor(reference).report(live))

    store.registry.set_retention("m", timedelta(days=1))
    later = model.work(NOW + 99 * DAY).report(NOW + 99 * DAY)
    expected = average_precision_score(live["label"], live["score"])
    assert later.performance.average_precision.value == pytest.approx(expected, abs=0.001)
    assert (later.rows, later.drift["ratio"].drifted, later.warnings) == (6_000, False, [])


def test_watch_is_edited_on_a_running_version(store):
    model = Handle(store, traffic(1_000, 1).select("id", "age", "income"))

    def open_after(prefix):
        model.log(traffic(600, 2, prefix).select("id", "income", age=pl.col("age") + 40))
        model.work()
        return [one.subject for one in store.incidents.page("m")[0] if not one.resolved_at]

    assert open_after("a") == ["age"]
    store.registry.edit("m", None, {"watch": {"age": False}})
    assert open_after("b") == []
    store.registry.edit("m", None, {"watch": None})
    assert open_after("c") == ["age"]
