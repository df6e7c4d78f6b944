"""Stored metrics follow late labels, edits, retention and erasure."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.search import Search
from firetower.tables.values.microseconds import from_micros
from tests.support.lending import METRICS, by_pandas, values
from tests.support.stores import DAY, START, Handle, assert_same_report, stored_bytes, traffic

pytestmark = [pytest.mark.usefixtures("small_buckets"), pytest.mark.slow]

NOW = START + 10 * DAY
OPTIONS = {
    "metadata": ["amount", "email", "fee"],
    "segments": ["region"],
    "metrics": METRICS,
    "costs": {"false_positive": "ABS(income)", "false_negative": "amount"},
}


def applications(rows, seed, prefix="p"):
    rng = np.random.default_rng(seed)
    times = pl.Series(START + np.arange(rows) * (4 * DAY // rows)).cast(pl.Datetime("us", "UTC"))
    return traffic(rows, seed, prefix).with_columns(
        timestamp=times,
        amount=rng.lognormal(7, 1, rows),
        fee=rng.random(rows),
        email=pl.format("{}@example.org", "id"),
    )


REFERENCE, LIVE = applications(400, 0, "r"), applications(600, 1)


def edit(model, **changes):
    model.store.registry.edit("m", "1", changes)
    model.work(NOW)


def test_late_and_corrected_labels_and_erasures_give_the_report_in_memory(store):
    model = Handle(store, REFERENCE, **OPTIONS)
    model.log(LIVE[:250].with_columns(label=1 - pl.col("label")), NOW - DAY)
    model.log(LIVE[250:].drop("label"), NOW - DAY)
    model.work(NOW).label(LIVE.select("id", "label"), NOW)
    model.work(NOW)
    assert b"p7@example.org" in stored_bytes(store)
    store.erasures.erase("m", ["p7"], now=NOW)
    assert b"p7@example.org" not in stored_bytes(store)
    left = LIVE.filter(pl.col("id") != "p7")
    expected = Monitor(REFERENCE, **OPTIONS).report(left, now=from_micros(NOW))
    assert_same_report(model.work(NOW).report(NOW), expected)
    assert values(expected.metrics) == pytest.approx(by_pandas(left.to_pandas()))


def test_retention_drops_metadata_but_for_what_a_late_label_is_summed_with(store):
    model = Handle(store, REFERENCE, label_delay="30d", **OPTIONS)
    model.log(LIVE.drop("label"), NOW)
    store.registry.set_retention("m", timedelta(days=2))
    model.work(NOW)
    assert b"p7@example.org" not in stored_bytes(store)
    assert model.log(LIVE.drop("label"), NOW).duplicates == len(LIVE)
    filtered = model.report(NOW, where={"email": None})
    assert filtered.rows == 0
    assert "metrics" in filtered.warnings[-1]
    assert "performance" in filtered.warnings[-1]
    model.label(LIVE.select("id", "label"), NOW)
    expected = Monitor(REFERENCE, **OPTIONS).report(LIVE)

    edit(model, metrics={"fees": {"sum": "fee * label"}, "aged": {"sum": "age * label"}} | METRICS)
    for now in (NOW, NOW + 60 * DAY):
        report = model.work(now).report(now)
        assert report.costs.cost.value == pytest.approx(expected.costs.cost.value)
        pairs = [(report.metrics, expected.metrics)]
        pairs += [tuple(r.segments["region"].values["west"].metrics for r in (report, expected))]
        for found, wanted in pairs:
            assert values(found) == pytest.approx(values(wanted) | {"fees": None, "aged": None})
            assert found["fees"].rows_left_out == found["approved"].rows


def test_a_new_metric_covers_history_and_a_new_price_does_not(store):
    model = Handle(store, REFERENCE, **OPTIONS | {"costs": dict.fromkeys(OPTIONS["costs"], 5)})
    model.log(LIVE[:300], NOW)
    model.work(NOW)
    edit(model, metrics={"fees": {"sum": "fee"}}, costs=dict.fromkeys(OPTIONS["costs"], "amount"))
    model.log(LIVE[300:], NOW)
    report, frame = model.work(NOW).report(NOW), LIVE.to_pandas()
    assert values(report.metrics) == {"fees": pytest.approx(frame.fee.sum())}
    paid = frame.amount.where(frame.index >= 300, 5) * ((frame.score >= 0.5) != frame.label)
    assert report.costs.cost.value == pytest.approx(paid.mean())
    with pytest.raises(InvalidInputError, match="no column 'rate'"):
        edit(model, metrics={"interest": {"sum": "rate"}})
    with pytest.raises(InvalidInputError, match="register a new version"):
        edit(model, metadata=["amount", "rate"])


def test_a_search_filters_on_metadata_and_shows_it(store):
    reference, live = (rows.with_columns(fee=pl.col("fee") > 0.5) for rows in (REFERENCE, LIVE))
    Handle(store, reference, **OPTIONS).log(live, NOW)
    found = store.predictions.search("m", "1", Search.parse({"conditions": ["amount>9000"]}))
    expected = live.filter(pl.col("amount") > 9000)[::-1]
    expected = expected.select("amount", "email", pl.col("fee").cast(pl.String))
    assert [row.metadata for row in found.predictions] == expected.to_dicts() != []
