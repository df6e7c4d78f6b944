"""A labelled stream fed to the engine bit by bit, so that a trial can branch off at any row."""

from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from firetower.alerting.engine import Engine
from firetower.alerting.replay import InMemoryLog, positioned
from firetower.checks.baseline import Baseline
from firetower.contract.alerts.incidents import Incident
from firetower.tables.parse import parse_predictions
from firetower.tables.rows import Rows

_AFTER_EVERYTHING = 2**61


@dataclass(frozen=True)
class Checkpoint:
    baseline: Baseline
    saved: bytes | None = None
    rows: Rows | None = None
    labels: pl.DataFrame | None = None
    incidents: dict[str, Incident] = field(default_factory=dict)

    def __len__(self) -> int:
        return 0 if self.rows is None else len(self.rows)

    def after(self, table: pl.DataFrame) -> Self:
        """The table's rows come next, each with its label."""
        if not len(table):
            return self
        schema = self.baseline.schema
        parsed = parse_predictions(table, schema, now=0)
        rows, labels = parsed.rows, positioned(parsed.labels, parsed.rows, schema)
        labels = labels.select("labelled_at", "label", pl.col("position") + len(self))
        if self.rows is not None and self.labels is not None:
            rows = Rows.concat([self.rows, rows])
            labels = pl.concat([self.labels, labels])
        engine, log = Engine(self.baseline, self.saved), InMemoryLog(rows, schema)
        log.deliver(labels)
        incidents, more = dict(self.incidents), True
        while more:
            progress = engine.advance(log, _AFTER_EVERYTHING, live=False)
            incidents |= {incident.id: incident for incident in progress.incidents}
            more = progress.more
        if failed := [name for name, each in engine.statuses().items() if each.state == "failed"]:
            raise RuntimeError(f"Detectors failed: {failed}")
        return replace(self, saved=engine.save(), rows=rows, labels=labels, incidents=incidents)
