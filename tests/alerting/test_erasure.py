import re

import polars as pl
import pytest

from firetower import Monitor
from firetower.alerting.erasure import erased_incident, erased_state
from firetower.contract.alerts.incidents import Incident
from firetower.tables.compression import unpack
from tests.support.traffic import (
    NOW,
    ROW,
    Worker,
    changed,
    of_kind,
    scores,
    traffic,
    usual_monitor,
)

TOWN = "Ulm (a.d. Donau)"


def towns(rows, seed):
    town = pl.when(ROW % 4 == 0).then(pl.lit(TOWN)).otherwise(pl.lit("Linz"))
    table = traffic(rows, seed)
    return table.select("id", "timestamp", "income", "label", town=town, score=scores(table))


def erase(worker, ids=(), values=()):
    worker.saved = erased_state(worker.saved, ids, values)
    return [erased_incident(incident, ids, values) for incident in worker.incidents.values()]


def held(worker, incidents):
    return unpack(worker.saved).decode(errors="replace") + "".join(map(repr, incidents))


def test_the_id_that_shows_a_parity_fault_goes_and_stays_gone():
    table = traffic(4_000, 1).with_columns(id=pl.format("ann{}", ROW))
    table = changed(table.with_columns(score=scores(table)), 0, 500, score=pl.col("score") / 2)
    worker = Worker(usual_monitor(), table)
    (incident,) = of_kind(worker.log(400), "parity")
    (id,) = re.findall(r"ann\d+", incident.summary)
    assert erased_incident(incident, [id[:-1], id + "0"], []) == incident
    assert id in held(worker, [])
    assert id not in held(worker, erase(worker, ids=[id]))
    (resolved,) = of_kind(worker.finish(), "parity")
    assert resolved.resolved_at
    assert resolved.summary == incident.summary.replace(repr(id), "(erased)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "value", "change", "muted"),
    [
        ("data_quality", "O'Hare", {"town": pl.lit("O'Hare")}, []),
        ("data_quality", "O'Hare", {"town": pl.lit("O'Hare")}, ["town"]),
        ("data_drift", TOWN, {"town": pl.lit(TOWN)}, []),
        ("concept_drift", TOWN, {"label": pl.max_horizontal("label", pl.col("town") == TOWN)}, []),
        ("fairness", TOWN, {"score": pl.col("score") * (pl.col("town") != TOWN)}, []),
    ],
)
def test_a_category_or_group_goes_wherever_it_is_named(kind, value, change, muted):
    reference = towns(4_000, 2).drop("timestamp")
    monitor = Monitor(reference, features=["income", "town"], groups=["town"], muted=muted)
    worker = Worker(monitor, changed(towns(3_000, 3), 0, **change))
    incidents = worker.finish()
    assert bool(of_kind(incidents, kind)) != bool(muted)
    assert value in unpack(erased_state(worker.saved, [], ["Graz"])).decode(errors="replace")
    erased = erase(worker, values=[value])
    assert value[2:] not in held(worker, erased).replace("\\", "")
    assert [i.evidence["row"] for i in erased] == [
        i.evidence["row"] for i in worker.incidents.values()
    ]


def test_figures_and_other_words_stay():
    def incident(plan, named):
        return Incident(
            **{"id": "1", "kind": "concept_drift", "severity": "critical", "resolved_at": None},
            opened_at=NOW // 10**6,
            subject=f"plan in {{{plan}, 11}} and tier = {plan}",
            summary=f"age <= 1 and tier != {plan}: observed 1%, 1,000 rows, since 1 June.",
            evidence={"conditions": [{"feature": "1", "in": [named, "11"]}], "rows": 1},
        )

    assert erased_incident(incident("1", "1"), ["1"], ["1", "rows", ""]) == incident(
        "(erased)", "(erased)"
    )
