import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from firetower import Monitor
from firetower.alerting.erasure import erased_incident, erased_state
from firetower.alerting.incidents.disclosure import public_incident
from firetower.alerting.rebinning import carried_state
from firetower.alerting.state import EngineState
from firetower.checks.baseline import Baseline
from firetower.checks.registry import DETECTORS
from firetower.tables.compression import unpack
from tests.support.monitored import monitor_of, predictions
from tests.support.traffic import ROW, Worker

OWN = [each for each in DETECTORS if each.name.startswith("segment_")]
STORE = pl.col("store")
ONSET = 2_000


def scored(table):
    income, debt = (table[name].fill_null(0).to_numpy() for name in ("income", "debt"))
    return table.with_columns(score=expit(np.log1p(debt) - income - 2.5))


def loans(rows, seed, stores=8):
    """Stores differ in their incomes, and the third has more defaults than its scores say."""
    rng = np.random.default_rng(seed)
    store = rng.integers(stores, size=rows)
    table = pl.DataFrame(
        {
            "id": [f"{seed}-{row}" for row in range(rows)],
            "store": [f"s{number}" for number in store],
            "channel": rng.choice(["web", "shop"], rows),
            "income": rng.normal(store / stores * 2 - 1),
            "debt": rng.lognormal(1, 1, rows).round(),
        }
    )
    table = scored(table)
    return table.with_columns(
        label=(rng.random(rows) < table["score"].to_numpy() + 0.15 * (store == 2)).astype(int)
    )


@cache
def monitor(*segments, stores=8):
    reference = loans(8_000, 100, stores)
    return Monitor(reference, features=["income", "debt"], segments=segments or ["store"])


def changed(table, where, stop=None, **columns):
    within = where & ROW.is_between(ONSET, stop or len(table), closed="left")
    table = table.with_columns(
        pl.when(within).then(value).otherwise(name).alias(name) for name, value in columns.items()
    )
    return table if "score" in columns else scored(table)


def incidents(watching, table):
    worker = Worker(watching, table, detectors=OWN)
    found = worker.finish()
    assert "failed" not in {status.state for status in worker.engine.statuses().values()}
    return found


def opened(found):
    return [each for each in found if each.history[0].severity != "info"]


def cited(table, incident, store):
    evidence = incident.evidence
    return table[evidence["since_row"] :][: evidence["rows"]].filter(store == STORE)


FLIPPED = pl.when(ROW % 3 == 0).then(1 - pl.col("label")).otherwise("label")


def test_segments_that_always_differed_are_quiet_even_when_their_mix_changes():
    table = loans(30_000, 1)
    assert incidents(monitor(), table.filter((ROW < 8_000) | STORE.is_in(["s2", "s7"]))) == []


def test_flipped_labels_page_once_and_resolve():
    table = changed(loans(16_000, 2), STORE == "s5", 8_000, label=FLIPPED)
    (incident,) = opened(incidents(monitor(), table[:6_000]))
    assert (incident.kind, incident.subject) == ("concept_drift", "store = s5")
    assert incident.severity == "critical"
    assert incident.evidence["segment"] == {"column": "store", "value": "s5"}
    rows = cited(table, incident, "s5")
    assert len(rows) == incident.evidence["segment_rows"]
    assert incident.evidence["observed"] == pytest.approx(rows["label"].mean())
    assert incident.evidence["expected"] == pytest.approx(rows["score"].mean(), abs=0.04)
    assert incident.harm.share == pytest.approx(1 / 8, abs=0.03)
    assert set(incident.examples) <= set(rows.filter(label=1)["id"])
    assert len(incident.examples) >= 5
    assert public_incident(incident).summary == incident.summary

    (incident,) = opened(incidents(monitor(), table))
    assert incident.resolved_at
    assert 8_000 < incident.history[-1].row < 13_000


@pytest.mark.parametrize(
    ("change", "kind", "fault"),
    [
        ({"income": pl.lit(None)}, "data_quality", "missing"),
        ({"income": pl.lit(0.0)}, "data_drift", "stuck"),
        ({"debt": pl.col("debt") * 100}, "data_drift", "unit"),
        ({"debt": pl.col("debt") * 2.205}, "data_drift", "unit"),
    ],
)
def test_a_broken_feature_pages(change, kind, fault):
    table = changed(loans(6_000, 3), STORE == "s0", **change)
    (incident,) = (each for each in incidents(monitor(), table) if each.kind == kind)
    assert incident.subject == f"{next(iter(change))} where store = s0"
    assert (incident.severity, incident.evidence["fault"]) == ("critical", fault)
    assert incident.evidence["row"] < ONSET + 8 * 200
    assert set(incident.examples) <= set(table[ONSET:].filter(STORE == "s0")["id"])


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.01, 1.609, 100])
def test_the_unit_of_a_number_that_is_nearly_always_zero(factor):
    def rare(table):
        return scored(table.with_columns(debt=(ROW % 23 == 0) * (pl.col("debt") + 20)))

    watching = Monitor(rare(loans(8_000, 100)), features=["income", "debt"], segments=["store"])
    table = changed(rare(loans(6_000, 13)), STORE == "s4", debt=pl.col("debt") * factor)
    (incident,) = (i for i in incidents(watching, table.drop("label")) if i.kind == "data_drift")
    assert incident.subject == "debt where store = s4"


def test_decisions_move_in_one_segment():
    table = changed(loans(5_000, 4), STORE == "s6", score=pl.col("score") ** 0.2).drop("label")
    (incident,) = incidents(monitor(), table)
    assert (incident.kind, incident.subject) == ("prediction_drift", "predictions where store = s6")
    rate = (cited(table, incident, "s6")["score"] > 0.5).mean()
    assert incident.evidence["share"] == pytest.approx(rate)


@pytest.mark.parametrize(
    "change",
    [
        {"label": FLIPPED},
        {"label": 1 - pl.col("label")},
        {"income": pl.lit(None)},
        {"income": pl.lit(0.0)},
        {"income": pl.col("income") + 0.5},
        {"debt": pl.col("debt") * 100},
    ],
)
def test_a_change_everywhere_is_no_segments(change):
    table = changed(loans(14_000, 5), pl.lit(True), 10_000, **change)
    # Without an income, the poorest store's outcomes do depart from what its inputs say.
    assert incidents(monitor(), table if "label" in change else table.drop("label")) == []


def test_two_segments_that_break_together_are_both_named():
    table = changed(loans(4_000, 6), STORE.is_in(["s1", "s4"]), income=pl.lit(None))
    (incident,) = (each for each in incidents(monitor(), table) if each.kind == "data_quality")
    subjects = {finding["subject"] for finding in incident.evidence["findings"]}
    assert subjects == {"income where store = s1", "income where store = s4"}


def test_a_value_that_the_reference_lacks_is_learnt_from_live_rows():
    new = STORE == "s8"
    table = loans(24_000, 7, stores=9).with_columns(
        income=pl.when(new).then(pl.col("income") + 2).otherwise("income")
    )
    table = scored(table).drop("label")
    assert incidents(monitor(), table) == []
    broken = changed(table[:8_000], new & (ROW > 5_000), income=pl.lit(None))
    (incident,) = (each for each in incidents(monitor(), broken) if each.kind == "data_quality")
    assert incident.subject == "income where store = (other)"
    assert "against 0% before" in incident.summary


def test_an_alarm_lapses_when_its_segment_is_gone():
    table = changed(loans(20_000, 8), STORE == "s0", income=pl.lit(None)).drop("label")
    found = incidents(monitor(), table.filter((ROW < 4_000) | (STORE != "s0")))
    assert found
    assert all(each.resolved_at for each in found)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_other_tasks(task):
    label = pl.col("label").shuffle(1)
    table = predictions(task, 6_000, 1).with_columns(
        label=pl.when((ROW >= ONSET) & (pl.col("race") == "c")).then(label).otherwise("label")
    )
    found = incidents(monitor_of(task, weight="w"), table)
    assert (found[0].subject, "concept_drift") in {("race = c", each.kind) for each in found}


def test_batching_changes_nothing():
    table = changed(loans(9_000, 9), STORE == "s5", 5_000, label=FLIPPED, debt=pl.col("debt") / 100)
    worker = Worker(monitor(), table, detectors=OWN)
    for rows in np.sort(np.random.default_rng(0).integers(1, len(table), 12)):
        worker.log(int(rows))
    whole = incidents(monitor(), table)
    assert whole
    assert worker.finish() == whole


def test_columns_come_and_go_without_disturbing_each_other():
    table = changed(loans(9_000, 10), STORE == "s0", debt=pl.lit(None)).drop("label")
    web = (pl.col("channel") == "web") & (ROW >= 5_000)
    table = changed(table, web, income=pl.lit(None))
    both = monitor("store", "channel")

    def watching(*segments):
        schema = both.schema.model_copy(
            update={"options": both.schema.options.model_copy(update={"segments": segments})}
        )
        return Baseline(schema, both.baseline.reference)

    def still_open(rows):
        found = (each for each in worker.log(rows) if each.kind == "data_quality")
        return {each.subject: each.id for each in found if not each.resolved_at}

    worker = Worker(both, table, detectors=OWN)
    worker.baseline = watching("store")
    first = still_open(4_000)
    assert list(first) == ["debt where store = s0"]
    worker.baseline = both.baseline
    second = still_open(7_000)
    assert second.items() > first.items()
    worker.baseline = watching("channel")
    assert list(still_open(9_000)) == ["income where channel = web"]


@pytest.mark.parametrize("erased", ["s0", "s3"])
def test_an_erased_value_goes_and_the_others_keep_their_findings(erased):
    table = changed(loans(9_000, 11), STORE == "s3", 6_000, income=pl.lit(None)).drop("label")
    worker = Worker(monitor(), table, detectors=OWN[:1])
    (incident,) = worker.log(4_000)
    old = worker.baseline
    kept = old.reference.filter((loans(8_000, 100)["store"] != erased).to_numpy())
    worker.baseline = Baseline(old.schema, kept)
    worker.saved = erased_state(carried_state(worker.saved, old, worker.baseline), [], [erased])
    held = unpack(worker.saved).split(b"\n")[0].decode()
    held += erased_incident(incident, [], [erased]).model_dump_json()
    assert re.findall(f".{{40}}{erased}", held) == []
    assert bool(worker.log(5_000)[0].resolved_at) == (erased == "s3")
    assert worker.finish()[0].resolved_at


def test_a_model_without_segments_keeps_no_state_for_them():
    table = loans(1_000, 12)
    worker = Worker(Monitor(table, features=["income", "debt"]), table, detectors=OWN)
    worker.finish()
    assert {worker.engine.statuses()[each.name].state for each in OWN} == {"off"}
    state = EngineState.from_bytes(worker.saved)
    assert state.features.states == state.labels.states == {}
