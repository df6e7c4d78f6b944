"""The rows behind an incident: what is wrong in its examples, and how its feature lay."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from firetower.checks.base import Totals
from firetower.checks.drift.features import DRIFT
from firetower.checks.drift.histograms import with_distributions
from firetower.checks.evaluation import applicable, assess, summarise
from firetower.checks.registry import aggregators_of
from firetower.contract.alerts.incidents import Incident
from firetower.contract.results.explanations import Value
from firetower.contract.results.report import Report
from firetower.inspection.lookups import shown
from firetower.store.log.segments import BLOCK_ROWS
from firetower.store.queries.history import History, seqs_of, times_of
from firetower.tables.schema.stored_columns import stored_values
from firetower.tables.values.times import parse_instant

MOST_BLOCKS = 8


class ExampleValues(NamedTuple):
    """Both by id."""

    columns: dict[str, dict[str, Value]]
    recomputed: dict[str, float]
    """For parity, what the registered model gives in place of the listed output."""


def example_values(
    history: History, incident: Incident, ids: Sequence[str], names: Sequence[str]
) -> ExampleValues:
    found = ExampleValues({}, {})
    if not ids or not (names or incident.kind == "parity"):
        return found
    rows = history.with_ids(pl.Series(ids).unique(), before=history.version.rows)
    if rows is None or not len(rows := rows.raw()):
        return found
    kept = rows.facts["id"].to_list()
    for name in names:
        values = map(shown, stored_values(rows, history.schema, name))
        found.columns[name] = dict(zip(kept, values, strict=True))
    if incident.kind == "parity" and (engine := history.baseline.engine) is not None:
        logged = history.completed(rows).facts["output"].to_numpy().reshape(len(rows), -1)
        given = engine.predict(rows.features)[np.arange(len(rows)), logged.argmax(axis=1)]
        found.recomputed.update(zip(kept, given.tolist(), strict=True))
    return found


def drift_behind(history: History, incident: Incident, number: int | None, *, now: int) -> Report:
    """Of the very rows that its text is about, against the baseline of that number.

    Of many, evenly spaced blocks stand for all.
    """
    evidence = incident.evidence
    first = evidence["since_row"]
    last = evidence.get("last_row", first + evidence["rows"] - 1)
    spaced = np.linspace(first // BLOCK_ROWS, last // BLOCK_ROWS, MOST_BLOCKS).round()
    rows = history.blocks(np.unique(spaced).astype(int).tolist()).raw()
    inside = (seqs_of(rows) >= first) & (seqs_of(rows) <= last)
    if "since" in evidence:  # older rows among them are a backfill
        inside &= times_of(rows) >= parse_instant(evidence["since"])
    baseline = history.catalog.baseline(history.connection, history.version, number)
    names = applicable(baseline, aggregators_of([DRIFT.name]))
    summaries = summarise(baseline, baseline.completed(rows.filter(inside)), names)
    report = assess(baseline, summaries, start=None, end=None, now=now, checks=[DRIFT.name])
    return with_distributions(report, baseline, Totals(summaries))
