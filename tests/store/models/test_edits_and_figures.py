"""Past figures stay as they were: own metrics, expected outcomes, costs and fairness."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from firetower.store.queries import reports
from firetower.xray.compute import xray_period
from tests.store.models.test_edits import COSTS, OPTIONS, REFERENCE, days, edit
from tests.support.stores import DAY, NOW, START, Handle, assert_same_report, open_store

pytestmark = [pytest.mark.usefixtures("small_buckets"), pytest.mark.exhaustive(but="sqlite")]

OLD, NEW = days(0, 10), days(10, 20)
PAST, LATER = {"end": START + 10 * DAY}, {"start": START + 10 * DAY}
LOSS, DOUBLED = {"sum": "age * label"}, {"sum": "2 * age * label"}


def loss(*tables):
    return sum((table["age"] * table["label"]).sum() for table in tables)


def value(model, name="loss", **span):
    return model.report(**span).metrics[name].value


@pytest.mark.slow
def test_a_redefined_metric_keeps_its_past_also_for_late_labels_and_segments(store):
    model = Handle(store, REFERENCE, metrics={"loss": LOSS}, **OPTIONS)
    model.log(OLD.drop("label"))
    info = edit(model.work(), metrics={"loss": DOUBLED, "first": LOSS, "second": DOUBLED})
    assert [list(own.changes) for own in info.edits] == [["metrics.loss"]]
    model.log(NEW)
    model.label(OLD.select("id", "label"))
    assert value(model.work(), **PAST) == loss(OLD)
    assert "redefined after this range" in model.report(**PAST).warnings[0]
    assert value(model, **LATER) == 2 * loss(NEW)
    assert not model.report(**LATER).warnings

    both = model.report()
    assert {name: own.value for name, own in both.metrics.items()} == {
        "loss": loss(OLD, NEW, NEW),
        "first": loss(OLD, NEW),
        "second": 2 * loss(OLD, NEW),
    }
    assert "metrics.loss from" in both.warnings[0]
    south = loss(*(table.filter(region="south") for table in (OLD, NEW, NEW)))
    assert both.segments["region"].values["south"].metrics["loss"].value == south
    assert value(model, where={"region": "south"}) == south

    assert not edit(model, metrics={"loss": DOUBLED}, correct_history=True).edits
    assert value(model.work()) == 2 * loss(OLD, NEW)


@pytest.mark.slow
def test_another_spelling_is_no_edit_and_another_kind_is_never_added(store):
    model = Handle(store, REFERENCE, metrics={"loss": LOSS})
    model.log(OLD)
    assert not edit(model, metrics={"loss": {"sum": '"age"*label'}}).edits
    edit(model, metrics={"loss": {"mean": "age"}})
    model.log(NEW)
    found = model.work().report().metrics["loss"]
    assert (found.value, found.rows_left_out) == (pytest.approx(NEW["age"].mean()), len(OLD))
    assert value(model, **PAST) == loss(OLD)
    assert not edit(model, metrics={}).edits


@pytest.mark.slow
def test_the_archive_keeps_each_definition_and_a_correction_counts_what_it_cannot_reach(store):
    model, now = Handle(store, REFERENCE, metrics={"loss": LOSS, "same": LOSS}), START + 20 * DAY
    model.log(OLD)
    store.registry.set_retention("m", timedelta(days=15))
    edit(model.work(now), metrics={"loss": DOUBLED, "same": LOSS})
    model.log(NEW, now)
    store.registry.set_retention("m", timedelta(days=5))
    assert value(model.work(now)) == loss(OLD, NEW, NEW)
    edit(model, metrics={"loss": DOUBLED, "same": LOSS}, correct_history=True)
    found = model.work(now).report(now).metrics
    assert found["same"].value == loss(OLD, NEW)
    assert (found["loss"].value, found["loss"].rows_left_out) == (2 * loss(NEW), len(OLD))


@pytest.mark.slow
def test_the_favourable_decision_of_the_past_stays(store):
    model = Handle(store, REFERENCE, **OPTIONS)
    model.log(OLD)
    assert not edit(model, favourable=0).edits
    before = model.work().report(**PAST)
    edit(model, favourable=1)
    model.log(NEW)
    assert_same_report(model.work().report(**PAST), before)
    assert model.report(**LATER).fairness["age"].four_fifths.favourable == "1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({}, {"label_if": {"region": ["north"]}}),
        ({"label_if": {"prediction": [0]}}, {"threshold": 0.7}),
        ({"label_delay": "1d"}, {"default_label": 0}),
    ],
)
def test_an_edit_of_the_references_labels_moves_no_past_expectation(store, options, changes):
    partly = REFERENCE.with_columns(label=pl.when(pl.int_range(pl.len()) % 5 > 0).then("label"))
    model = Handle(store, partly, **OPTIONS, **options)
    model.log(OLD)
    before = model.work().report(**PAST)
    assert before.concept_drift.observed_minus_expected.value is not None
    edit(model, **changes)
    model.log(NEW)
    assert_same_report(model.work().report(**PAST), before)


@pytest.mark.slow
def test_a_past_range_is_read_again_only_when_it_changes_and_if_it_is_short(store, monkeypatch):
    model, reads = Handle(store, REFERENCE, **OPTIONS), []
    model.log(OLD)
    edit(model.work(), label_if={"region": ["north"]})
    first = model.work().report(**PAST).concept_drift
    model.log(NEW)
    model.work()
    with monkeypatch.context() as patched:
        patched.setattr(reports, "range_report", reads.append)
        assert (model.report(**PAST).concept_drift, reads) == (first, [])
    model.label(OLD[:50].select("id", label=1 - pl.col("label")))
    assert model.work().report(**PAST).concept_drift != first
    with store.queries.history("m", "1") as history:
        span = None, PAST["end"]
        found = reports.range_report([history], history.baseline, *span, now=NOW, most_reread=99)
    assert "go by today's settings" in found.warnings[0]


@pytest.mark.slow
def test_expired_rows_keep_their_expectations_or_the_report_says_why_not(store):
    model, now = Handle(store, REFERENCE, **OPTIONS), START + 20 * DAY
    model.log(OLD)
    store.registry.set_retention("m", timedelta(days=15))
    before = model.work(now).report(now, **PAST)
    edit(model, label_if={"region": ["north"]})
    after = model.work(now).report(now, **PAST)
    assert_same_report(after, before)
    assert not after.warnings
    store.registry.set_retention("m", timedelta(days=5))
    assert "go by today's settings" in model.work(now).report(now, **PAST).warnings[0]


@pytest.mark.slow
def test_logged_decisions_keep_their_positive_predictions(store):
    def decided(table):
        bands = np.digitize(table["score"], [0.4, 0.7])
        return table.with_columns(prediction=np.array(["pass", "review", "block"])[bands])

    model = Handle(store, decided(REFERENCE), positive_predictions=["block"])
    model.log(decided(OLD))
    before = model.work().report(**PAST)
    edit(model, positive_predictions=["review", "block"])
    model.log(decided(NEW))
    assert_same_report(model.work().report(**PAST), before)
    flagged = np.r_[OLD["score"] > 0.7, NEW["score"] > 0.4]
    assert model.report().decision_shares["1"].value == pytest.approx(flagged.mean())


@pytest.mark.slow
def test_archived_rows_keep_their_cost_after_a_price_becomes_a_column(store):
    model, now = Handle(store, REFERENCE, costs=COSTS), START + 20 * DAY
    model.log(OLD)
    store.registry.set_retention("m", timedelta(days=5))
    before = model.work(now).report(now, **PAST).costs
    edit(model, costs=COSTS | {"false_negative": "age"})
    model.log(NEW[150:], now)
    after = model.work(now).report(now, **PAST)
    assert after.costs == before
    assert not after.warnings
    assert any("left out of costs" in warning for warning in model.report(now).warnings)


@pytest.mark.slow
def test_an_xray_says_when_its_period_spans_an_edit(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/xray.db") as store:
        model = Handle(store, REFERENCE)
        model.log(OLD)
        edit(model, threshold=0.8)
        model.log(NEW)
        with model.work().store.queries.history("m", "1") as history:
            baseline, rows = history.baseline, history.labelled(history.blocks([0]))
    both, past = (
        " ".join(xray_period(baseline, own, (None, None), now=NOW).xray.warnings)
        for own in (rows, rows.slice(0, len(OLD)))
    )
    assert "threshold from 0.5 to 0.8" in both
    assert "edited" not in past
