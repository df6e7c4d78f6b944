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


def edit(model, **changes):
    model.store.registry.edit("m", None, changes)


def states(model, kind):
    return [(one.id, one.resolved_at is None) for one in of_kind(incidents(model), kind)]


def for_women(table, score):
    return table.with_columns(score=pl.when(pl.col("sex") == "f").then(score).otherwise("score"))


@pytest.mark.parametrize("kind", ["fairness", "prediction_drift"])
def test_a_fault_that_lasts_stays_one_open_incident_through_edits(store, kind):
    model = Handle(store, REFERENCE, groups=["sex"])
    rows = for_women(ROWS, pl.col("score") / 3).drop("label")
    model.log(rows[:2_000])
    before = states(model, kind)
    assert before
    edits = {"threshold": 0.4}, {"favourable": 0}, {"tolerances": {kind: 0.09}}
    for first, changes in zip(range(2_000, 5_000, 1_000), edits, strict=True):
        edit(model, **changes)
        assert set(before) <= set(states(model, kind))
        model.log(rows[first : first + 1_000])
        assert set(before) <= set(states(model, kind))
    events = [own.event for one in of_kind(incidents(model), kind) for own in one.history]
    assert "resolved" not in events


@pytest.mark.parametrize("batch", [700, 4_000])
def test_unfairness_that_an_edit_cures_resolves_once_new_rows_show_it(store, batch):
    # Women's high scores are cut to 0.45, so only a threshold above that treats them unfairly.
    model = Handle(store, REFERENCE, groups=["sex"])
    rows = for_women(ROWS, pl.col("score").clip(0, 0.45)).drop("label")
    model.log(rows[:2_000])
    [(id, _)] = states(model, "fairness")
    edit(model, threshold=0.3)
    assert states(model, "fairness") == [(id, True)]
    for part in rows[2_000:].iter_slices(batch):
        model.log(part)
        model.work(NOW)
    [found] = of_kind(incidents(model), "fairness")
    assert (found.id, found.history[-1].event) == (id, "resolved")
    assert "resolved_because" not in found.evidence
    assert found.history[-1].row == 1_950 + 3 * found.evidence["row"]  # the last step was open


def test_a_correction_ends_at_once_what_the_wrong_threshold_caused(store):
    model = Handle(store, REFERENCE, groups=["sex"])
    model.log(for_women(ROWS[:2_000], pl.col("score").clip(0, 0.45)).drop("label"))
    [(id, _)] = states(model, "fairness")
    store.registry.edit("m", None, {"threshold": 0.3}, correct_history=True)
    assert states(model, "fairness") == [(id, False)]


def test_a_rule_that_is_still_breached_after_an_edit_keeps_its_incident(store):
    rule = {"name": "share", "metric": "decision_shares.1", "below": 0.8}
    model = Handle(store, REFERENCE, rules=[rule])
    model.log(ROWS[:2_000])
    before = states(model, "rule")
    edit(model, rules=[rule | {"below": 0.9}])
    assert states(model, "rule") == before == [(before[0][0], True)]


RECALL = {"name": "recall", "metric": "performance.recall", "below": 0.3, "window": 500}
LABEL_EDITS = {
    "a default": ({}, {"default_label": 0}),
    "no default": ({"default_label": 0}, {"default_label": None}),
    "every group": ({"label_if": {"sex": ["f"]}}, {"label_if": {}}),
    "more approvals": ({"label_if": {"prediction": [0]}}, {"threshold": 0.7}),
}


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize("case", LABEL_EDITS)
def test_rows_that_await_labels_are_judged_after_an_edit_of_what_labels_mean(store, case, faulty):
    options, changes = LABEL_EDITS[case]
    rules = [] if "prediction" in options.get("label_if", ()) else [RECALL]
    model = Handle(store, REFERENCE, groups=["sex"], label_delay="10d", rules=rules, **options)
    rows = changed(ROWS, 1_000, 3_000, label=1 - pl.col("label")) if faulty else ROWS
    labels = rows.select("id", "label", labelled_at=pl.col("timestamp") + 60)
    model.log(rows[:3_000].drop("label"))
    model.work(NOW)
    edit(model, **changes)
    model.log(rows[3_000:].drop("label"))
    model.work(NOW).label(labels[:3_000])
    opened = {one.kind for one in incidents(model) if one.resolved_at is None}
    expected = {"concept_drift", *(["rule"] if rules else [])} if faulty else set()
    assert opened >= expected if faulty else not opened
    model.label(labels[3_000:])
    assert bool(incidents(model)) == faulty
    assert "failed" not in {own.state for own in model.status().detectors.values()}


def test_outcomes_that_a_wider_label_if_reveals_are_judged_once_earlier_rows_are(store):
    model = Handle(store, REFERENCE, groups=["sex"], label_if={"sex": ["f"]})
    model.log(ROWS[:2_000].drop("label"))
    edit(model.work(NOW), label_if={})
    men = pl.when(pl.col("sex") == "m").then(1 - pl.col("label")).otherwise("label")
    rows = changed(ROWS[:4_000], 2_000, label=men)
    model.log(rows[2_000:].drop("label"))
    model.label(rows.select("id", "label"))
    assert of_kind(incidents(model), "concept_drift")
