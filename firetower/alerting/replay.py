"""A finished log, fed to the engine as the workers would have met it."""

import numpy as np
import polars as pl

from firetower.alerting.engine import Engine
from firetower.alerting.incidents.history import extended
from firetower.checks.baseline import Baseline
from firetower.contract.incidents import Incident, Replay
from firetower.contract.schema import Schema
from firetower.stats import empirical
from firetower.tables.decisions import complete
from firetower.tables.labels import label_values
from firetower.tables.rows import Rows

_AFTER_EVERYTHING = 2**61
# Only a correction makes the number of deliveries matter: it may come before or after a verdict.
_DELIVERIES, _DELIVERIES_WITH_CORRECTIONS = 4, 64


class InMemoryLog:
    """Scored rows, and the labels that have been delivered for them."""

    def __init__(self, rows: Rows, schema: Schema) -> None:
        self._rows, self._schema = rows, schema
        self._label = np.full(len(rows), np.nan)
        self._labelled_at = np.zeros(len(rows), dtype=np.int64)
        self.labels = self.labelled_until = 0
        self.label_clock: int | None = None
        self.registered_at = _AFTER_EVERYTHING

    def __len__(self) -> int:
        return len(self._rows)

    def next_kept(self, position: int) -> int:
        return position

    def deliver(self, labels: pl.DataFrame) -> None:
        """Take the next of the labels that `positioned` gives."""
        if len(labels):
            self.label_clock = labels["labelled_at"][-1]
        if len(matched := labels.drop_nulls("position")):
            positions = matched["position"].to_numpy()
            self._label[positions] = matched["label"].to_numpy()
            self._labelled_at[positions] = matched["labelled_at"].to_numpy()
            self.labels += len(positions)
            self.labelled_until = max(self.labelled_until, int(positions.max()) + 1)

    def rows(self, start: int, stop: int) -> Rows:
        label = pl.Series("label", self._label[start:stop].copy(), nan_to_null=True)
        labelled_at = pl.Series("labelled_at", self._labelled_at[start:stop].copy())
        if label.null_count():
            labelled_at = labelled_at.scatter(label.is_null().arg_true(), None)
        return complete(self._rows.slice(start, stop).with_facts(label, labelled_at), self._schema)


def positioned(labels: pl.DataFrame, rows: Rows, schema: Schema) -> pl.DataFrame:
    """Parsed labels in the order in which they take effect, each with its row's position."""
    ids = rows.facts["id"]
    labels = labels.select(
        "id", "labelled_at", label_values(labels["label"], schema).alias("label")
    )
    if labels["id"].equals(ids):
        labels = labels.with_row_index("position")
        if labels["labelled_at"].is_sorted() and not labels["label"].null_count():
            return labels
    else:
        labels = labels.join(ids.to_frame().with_row_index("position"), on="id", how="left")
    return labels.drop("id").drop_nulls("label").sort("labelled_at", "label")


def in_time_order(rows: Rows) -> Rows:
    """A batch stays together, at its first row's time. Ties keep the table's order."""
    facts = rows.facts
    times = facts["time"].to_numpy()
    if facts["batch"].null_count() == len(rows):
        return rows if (np.diff(times) >= 0).all() else rows.take(np.argsort(times, kind="stable"))
    batched = pl.col("batch").is_not_null()
    first = facts.with_row_index().select(
        pl.when(batched).then(pl.col(name).min().over("batch")).otherwise(name)
        for name in ("index", "time")
    )
    order = np.lexsort([times, first["index"].to_numpy(), first["time"].to_numpy()])
    return rows if (np.diff(order) > 0).all() else rows.take(order)


def replay(baseline: Baseline, rows: Rows, labels: pl.DataFrame) -> Replay:
    """`rows` are scored, with each id once; `labels` are parsed."""
    schema = baseline.schema
    rows = in_time_order(rows)
    labels = positioned(labels, rows, schema)
    engine = Engine(baseline, state="shadow" if schema.options.shadow else "active")
    log = InMemoryLog(rows, schema)
    times, known_at = rows.facts["time"].to_numpy(), labels["labelled_at"].to_numpy()
    positions = labels["position"].drop_nulls().to_numpy()
    late = len(positions) < len(labels) or bool((known_at > times[positions]).any())
    corrected = len(positions) and np.bincount(positions).max() > 1
    deliveries = _DELIVERIES_WITH_CORRECTIONS if corrected else _DELIVERIES if late else 1

    incidents: dict[str, Incident] = {}
    now, delivered = _AFTER_EVERYTHING, 0
    for delivery in range(1, deliveries + 1):
        due = len(labels) * delivery // deliveries
        due = int(known_at.searchsorted(known_at[due - 1], side="right")) if due else 0
        log.deliver(labels[delivered:due])
        delivered = due
        # Before the last delivery, time passes only for what waits for the end of an upload.
        until = now + 2 * empirical.UPLOAD_TIMEOUT if delivery < deliveries else np.inf
        while True:
            progress = engine.advance(log, now, live=False)
            for each in progress.incidents:
                incidents[each.id] = extended(incidents.get(each.id), each, each.opened_at)
            if not progress.more:
                if progress.wake_at is None or progress.wake_at > until:
                    break
                now = progress.wake_at
    if len(rows) and rows.facts["timed"].all():
        silences = engine.replay_arrivals(np.sort(times), known_at if late else known_at[:0])
        incidents |= {incident.id: incident for incident in silences}
    ordered = sorted(incidents.values(), key=lambda i: (i.opened_at, i.evidence["row"], i.kind))
    return Replay(ordered, engine.statuses())
