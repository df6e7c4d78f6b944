"""Incidents as the workers store them, against a replay of the same log."""

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.checks.quality.detector import DataQuality
from firetower.contract.errors import InvalidInputError
from firetower.processing import replaying
from firetower.processing.scheduler import REVISIT_AFTER, Scheduler
from firetower.store.rollups.buckets import span_of
from tests.support.stores import DAY, Handle, assert_same_report, open_store
from tests.support.stores import NOW as REGISTERED
from tests.support.traffic import ROW, START, changed, forest, scores, traffic

NOW = REGISTERED + DAY
ROWS = 3_000
OPTIONS = {"groups": ["sex"], "label_delay": "6h"}
REFERENCE = traffic(3_000, 999).drop("timestamp")


def eventful():
    table = changed(traffic(ROWS, 1), 60, 300, amount=None)
    table = changed(table, 500, 1_000, income=pl.col("income") + 1)
    table = changed(table, 1_200, 2_200, label=1 - pl.col("label"))
    table = table.with_columns(score=scores(table))
    return changed(table, 2_400, score=pl.col("score") * 0.99)


def late_labels(table):
    """Positives take a minute and negatives three hours; some never come, or come too late."""
    lag = pl.when(ROW % 37 == 0).then(30_000).otherwise(10_800 - 10_740 * pl.col("label"))
    labels = table.select("id", "label", labelled_at=pl.col("timestamp") + lag)
    return labels.filter(ROW % 41 > 0).sort("labelled_at")


def contents(incidents):
    """All but the fields that name the model, and which events were sent: a replay has neither."""
    apart = {"id": True, "model": True, "version": True, "history": {"__all__": {"notified"}}}
    ordered = sorted(incidents, key=lambda i: (i.opened_at, i.evidence["row"], i.kind))
    return [incident.model_dump(exclude=apart) for incident in ordered]


def stored(model):
    return model.store.incidents.page(model.name)[0]


def news(store):
    events = []
    while message := store.outbox.claim(now=NOW + DAY, until=NOW + DAY):
        events.append((message.event, message.incident.kind))
        store.outbox.remove(message.id)
    return events


@pytest.mark.slow
def test_single_rows_bulk_restarts_and_a_replay_give_the_same_incidents(database_url):
    table = eventful()
    predictions, labels = table.drop("label"), late_labels(table)
    replayed = Monitor(REFERENCE, forest(), **OPTIONS).replay(predictions, labels)
    kinds = {"data_quality", "data_drift", "prediction_drift", "concept_drift", "parity"}
    assert {incident.kind for incident in replayed} >= kinds

    with open_store(database_url) as store:
        bulk = Handle(store, REFERENCE, forest(), name="bulk", **OPTIONS)
        bulk.log(predictions)
        bulk.label(labels)
        assert contents(stored(bulk.work(NOW))) == contents(replayed)
        live = Handle(store, REFERENCE, forest(), name="live", **OPTIONS)

    # Rows come singly around the opening of the first incident.
    first = replayed[0].evidence["row"]
    turns = [range(first - 5, first + 6), [333, 777], [1_290, 1_501], [2_222], [2_440, ROWS]]
    logged = 0
    for stops in turns:
        with open_store(database_url) as live.store:
            for stop in stops:
                live.log(predictions[logged:stop])
                due = labels["labelled_at"] <= START + 60 * stop
                if due.any():
                    live.label(labels.filter(due))
                logged, labels = stop, labels.filter(~due)
                live.work(NOW)
    with open_store(database_url) as live.store:
        live.label(labels)
        found, expected = contents(stored(live.work(NOW))), contents(replayed)
    # An end that was told while labels were missing needed more rows, and stays as it was told.
    for own, other in zip(found, expected, strict=True):
        if own["kind"] in ("concept_drift", "calibration") and own["resolved_at"]:
            told, settled = own["history"][-1], other["history"][-1]
            for field in ("row", "at"):
                assert told.pop(field) >= settled.pop(field)
    assert found == expected


@pytest.mark.parametrize(("mended", "told"), [(2_000, []), (None, [("opened", "data_quality")])])
def test_two_changes_in_one_commit_are_announced_as_they_end_up(store, monkeypatch, mended, told):
    monkeypatch.setattr("firetower.alerting.row_detection.read_limit", lambda features: 1_000)
    model = Handle(store, REFERENCE.drop("label"))
    table = changed(traffic(3_500, 2).drop("label"), 500, mended, income=None)
    model.log(changed(table, 500, mended, amount=pl.when(ROW % 20 > 0).then("amount")))
    (incident,) = stored(model.work())
    assert len(incident.evidence["findings"]) == 2
    assert news(store) == told


def test_a_revised_detector_starts_afresh_although_no_row_arrives(store, monkeypatch):
    model = Handle(store, REFERENCE)
    model.log(changed(traffic(500, 2), 100, income=None))
    (incident,) = stored(model.work().work(NOW))
    assert incident.resolved_at is None
    monkeypatch.setattr(DataQuality, "revision", DataQuality.revision + 1)
    assert Scheduler(store).behind(NOW + REVISIT_AFTER) == ["m"]
    (incident,) = stored(model.work(NOW + REVISIT_AFTER))
    assert incident.resolved_at is not None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"muted": ["incme"]}, "Did you mean 'income'"),
        ({"tolerances": {"data_quality": 5}}, "share of rows"),
        ({"tolerances": {"parity": 5}}, "share of rows"),
        ({"tolerances": {"drift": 0.2}}, "no kind 'drift'"),
    ],
)
def test_a_slip_in_a_mute_or_a_tolerance_is_refused(store, changes, message):
    Handle(store, REFERENCE[:200])
    with pytest.raises(InvalidInputError, match=message):
        store.registry.edit("m", None, changes)


@pytest.mark.slow
def test_names_that_polars_would_take_for_selectors_change_nothing(store):
    names = {"income": "^i$", "debt": "*", "region": "^r$", "shop": "^.*$", "sex": "^s$"}

    def with_gaps(table, seed):
        rng = np.random.default_rng(seed)
        table = table.with_columns(
            score=scores(table),
            region=rng.choice(["north", "south", "west"], len(table)),
            shop=rng.zipf(1.2, len(table)).astype(str),
        ).with_columns(shop="s" + pl.col("shop"))
        return table.with_columns(pl.when(ROW % 50 > 0).then(name).alias(name) for name in names)

    def renamed(table):
        return pl.DataFrame([column.alias(names.get(column.name, column.name)) for column in table])

    reference, table = (
        with_gaps(traffic(3_000, 999, seconds=300), 0),
        with_gaps(traffic(2_500, 2), 1),
    )
    table = changed(table, 100, 400, region=pl.lit("NORTH"), income=None)
    table = changed(table, 600, 900, region=pl.lit("west"), income=pl.col("income") + 2)
    flipped = pl.when(pl.col("region") == "south").then(1 - pl.col("label")).otherwise("label")
    table = changed(table, 1_200, label=flipped)
    plain = Monitor(reference, groups=["sex"])
    odd = Monitor(renamed(reference), groups=["^s$"])

    expected, replayed = plain.replay(table), odd.replay(renamed(table))
    assert {i.kind for i in expected} >= {"data_quality", "data_drift", "concept_drift"}
    assert [(i.kind, i.opened_at) for i in replayed] == [(i.kind, i.opened_at) for i in expected]
    assert replayed.detectors == expected.detectors
    report, usual = odd.report(renamed(table)), plain.report(table)
    assert report.drift == {names.get(name, name): drift for name, drift in usual.drift.items()}
    assert report.concept_drift.evidence == usual.concept_drift.evidence > 1

    model = Handle(store, renamed(reference), groups=["^s$"])
    for _ in range(2):
        model.log(renamed(table))
    assert contents(stored(model.work())) == contents(replayed)
    assert_same_report(model.report(), report.model_copy(update={"model": "m", "version": "1"}))


@pytest.mark.slow
def test_a_retired_version_pages_for_concept_drift_only_until_its_successor_judges_labels(store):
    def severities():
        found = [i for i in stored(old.work()) if i.kind == "concept_drift"]
        return {i.version: i.severity for i in found if i.resolved_at is None}

    table = changed(traffic(1_500, 1), 0, label=1 - pl.col("label"))
    old, new = (Handle(store, REFERENCE, forest(), version=name) for name in "12")
    old.log(table[:700])
    store.registry.promote("m", "2", now=REGISTERED)
    new.log(table[700:].drop("label"))
    assert severities() == {"1": "critical"}
    new.label(table[700:].select("id", "label"))
    assert severities() == {"1": "info", "2": "critical"}


def test_a_replay_is_refused_past_its_limit_on_rows(tmp_path, monkeypatch):
    with open_store(f"sqlite:///{tmp_path}/firetower.db") as store:
        model = Handle(store, REFERENCE)
        model.log(traffic(100, 1))
        with model.work(NOW).store.queries.history("m", None) as history:
            arguments = history, span_of(None, None), None, lambda _: None
            monkeypatch.setattr(replaying, "MOST_ROWS", 100)
            assert replaying.replay_stored(*arguments).detectors
            monkeypatch.setattr(replaying, "MOST_ROWS", 99)
            with pytest.raises(InvalidInputError, match="at most 99 rows"):
                replaying.replay_stored(*arguments)
