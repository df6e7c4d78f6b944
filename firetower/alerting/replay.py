"""A finished log, fed to the engine as the workers would have met it."""

import numpy as np
import polars as pl

from firetower.alerting.engine import Engine
from firetower.alerting.incidents.history import extended
from firetower.alerting.log.prediction_log import PredictionLog
from firetower.checks.baseline import Baseline
from firetower.checks.registry import DETECTORS
from firetower.checks.rules.topic import Rules
from firetower.contract.alerts.incidents import Incident, Replay
from firetower.contract.models import VersionState
from firetower.contract.settings.rules import rule_of
from firetower.contract.settings.schema import Schema
from firetower.stats import empirical
from firetower.stats.summaries import Integers
from firetower.tables.decisions import complete
from firetower.tables.labels import label_values
from firetower.tables.rows import Rows

AFTER_EVERYTHING = 2**61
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
        self.registered_at = AFTER_EVERYTHING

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


def time_order(facts: pl.DataFrame) -> Integers:
    """A batch stays together, at its first row's time. Ties keep the table's order."""
    times = facts["time"].to_numpy()
    if facts["batch"].null_count() == len(facts):
        return np.argsort(times, kind="stable")
    batched = pl.col("batch").is_not_null()
    first = facts.with_row_index().select(
        pl.when(batched).then(pl.col(name).min().over("batch")).otherwise(name)
        for name in ("index", "time")
    )
    return np.lexsort([times, first["index"].to_numpy(), first["time"].to_numpy()])


def in_time_order(rows: Rows) -> Rows:
    order = time_order(rows.facts)
    return rows if (np.diff(order) > 0).all() else rows.take(order)


class Replayer:
    """An engine with a clock of its own, and the incidents that it has given."""

    def __init__(
        self, baseline: Baseline, *, only_rules: bool, state: VersionState = "active"
    ) -> None:
        self._engine = Engine(baseline, state=state, detectors=[Rules] if only_rules else DETECTORS)
        self._only_rules, self._now = only_rules, AFTER_EVERYTHING
        self._incidents: dict[str, Incident] = {}

    def run(self, log: PredictionLog, *, last: bool = True) -> None:
        """Until its `last` labels, time passes only for what waits for the end of an upload."""
        until = np.inf if last else self._now + 2 * empirical.UPLOAD_TIMEOUT
        while True:
            progress = self._engine.advance(log, self._now, live=False)
            for each in progress.incidents:
                before = self._incidents.get(each.id)
                self._incidents[each.id] = extended(before, each, each.opened_at)
            if not progress.more:
                if progress.wake_at is None or progress.wake_at > until:
                    return
                self._now = progress.wake_at

    def result(self, facts: pl.DataFrame, labelled_at: Integers | None = None) -> Replay:
        """`facts` are of all the log's rows, and `labelled_at` is of labels that came apart."""
        if len(facts) and facts["timed"].all() and not self._only_rules:
            times = np.sort(facts["time"].to_numpy())
            labels = times[:0] if labelled_at is None else labelled_at
            self._incidents |= {i.id: i for i in self._engine.replay_arrivals(times, labels)}
        found, statuses = self._incidents.values(), self._engine.statuses()
        if self._only_rules:
            statuses = {name: status for name, status in statuses.items() if rule_of(name)}
        ordered = sorted(found, key=lambda i: (i.opened_at, i.evidence["row"], i.kind))
        return Replay(ordered, statuses)


def replay(
    baseline: Baseline, rows: Rows, labels: pl.DataFrame, *, only_rules: bool = False
) -> Replay:
    """`rows` are scored, with each id once; `labels` are parsed."""
    schema = baseline.schema
    rows = in_time_order(rows)
    labels = positioned(labels, rows, schema)
    state: VersionState = "shadow" if schema.options.shadow else "active"
    replayer = Replayer(baseline, only_rules=only_rules, state=state)
    log = InMemoryLog(rows, schema)
    times, known_at = rows.facts["time"].to_numpy(), labels["labelled_at"].to_numpy()
    positions = labels["position"].drop_nulls().to_numpy()
    late = len(positions) < len(labels) or bool((known_at > times[positions]).any())
    corrected = len(positions) and np.bincount(positions).max() > 1
    deliveries = _DELIVERIES_WITH_CORRECTIONS if corrected else _DELIVERIES if late else 1

    delivered = 0
    for delivery in range(1, deliveries + 1):
        due = len(labels) * delivery // deliveries
        due = int(known_at.searchsorted(known_at[due - 1], side="right")) if due else 0
        log.deliver(labels[delivered:due])
        delivered = due
        replayer.run(log, last=delivery == deliveries)
    return replayer.result(rows.facts, known_at if late else None)
