"""An edit opens no incident, and hides none."""

import polars as pl
import pytest

from tests.support.stores import DAY, Handle, open_store
from tests.support.stores import NOW as REGISTERED
from tests.support.traffic import changed, of_kind, scores, traffic

NOW = REGISTERED + DAY

pytestmark = pytest.mark.slow


@pytest.fixture
def store(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/edits.db") as opened:
        yield opened


def scored(rows, seed):
    table = traffic(rows, seed)
    return table.with_columns(score=scores(table))


def decided(table, threshold):
    return table.with_columns(prediction=(pl.col("score") >= threshold).cast(int))


def incidents(model):
    return model.work(NOW).store.incidents.page("m")[0]


REFERENCE, ROWS = scored(4_000, 999).drop("timestamp"), scored(6_000, 1)


@pytest.mark.parametrize("logs_decisions", [False, True])
@pytest.mark.parametrize("prompt", [False, True])
def test_a_new_threshold_opens_nothing_though_labels_and_workers_lag(store, logs_decisions, prompt):
    sent = decided if logs_decisions else lambda table, _: table
    model = Handle(store, sent(REFERENCE, 0.5), groups=["sex"], segments=["plan"])
    model.log(sent(ROWS[:3_000], 0.5).drop("label"))
    if prompt:
        model.work(NOW)
    store.registry.edit("m", None, {"threshold": 0.2})
    model.log(sent(ROWS[3_000:], 0.2).drop("label"))
    model.label(ROWS.select("id", "label"))
    assert incidents(model) == []
    assert not model.report(NOW).decision_drift.drifted


def test_a_server_that_keeps_the_old_threshold_is_found(store):
    model = Handle(store, decided(REFERENCE, 0.5))
    model.log(decided(ROWS[:1_000], 0.5))
    store.registry.edit("m", None, {"threshold": 0.2})
    model.log(decided(ROWS[1_000:3_000], 0.5))
    [found] = incidents(model)
    assert (found.kind, found.evidence["row"] > 1_000) == ("prediction_drift", True)


def test_a_fault_whose_labels_come_after_the_edit_is_found(store):
    model, rows = Handle(store, REFERENCE), changed(ROWS[:3_000], 2_000, label=1 - pl.col("label"))
    model.log(rows.drop("label"))
    assert incidents(model) == []
    store.registry.edit("m", None, {"threshold": 0.2})
    model.label(rows.select("id", "label"))
    assert of_kind(incidents(model), "concept_drift")


def test_moving_the_threshold_resolves_no_incident_about_probabilities(store):
    model, rows = Handle(store, REFERENCE), changed(ROWS[:3_000], 1_000, label=1 - pl.col("label"))
    model.log(rows[:2_000])
    before = {incident.id for incident in incidents(model)}
    assert before
    for threshold, more in ((0.2, rows[2_000:2_500]), (0.7, rows[2_500:])):
        store.registry.edit("m", None, {"threshold": threshold})
        model.log(more)
        assert {(one.id, one.resolved_at) for one in incidents(model)} == {
            (id, None) for id in before
        }


def test_a_rule_judges_the_decisions_that_were_made_whenever_their_labels_come(store):
    rule = {"name": "recall", "metric": "performance.recall", "below": 0.3, "window": 500}
    model = Handle(store, REFERENCE, rules=[rule])
    model.log(ROWS[:2_000].drop("label"))
    store.registry.edit("m", None, {"threshold": 0.9})
    model.work(NOW).label(ROWS[:2_000].select("id", "label"))
    assert incidents(model) == []
    model.log(ROWS[2_000:4_000])
    assert [incident.kind for incident in incidents(model)] == ["rule"]


def test_erased_rows_and_a_new_default_label_stop_no_detector(store):
    model = Handle(store, REFERENCE, label_delay="1h")
    model.log(ROWS[:1_500].drop("label"))
    store.registry.edit("m", None, {"threshold": 0.3, "default_label": 0})
    store.erasures.erase("m", [str(id) for id in range(900, 1_300)], now=NOW)
    model.log(ROWS[1_500:3_000].drop("label"))
    positives = ROWS[:3_000].filter(label=1)
    model.label(positives.select("id", "label", labelled_at=pl.col("timestamp") + 60))
    assert incidents(model) == []
    assert "failed" not in {own.state for own in model.status().detectors.values()}
    assert model.status().error is None
