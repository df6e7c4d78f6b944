"""Rows that were erased, or whose features have expired."""

import numpy as np
import polars as pl
import pytest

from firetower.alerting.log.prediction_log import with_blanks
from firetower.checks.concept_drift.expectation.coarsening import coarsened
from firetower.stats.empirical import UPLOAD_TIMEOUT
from firetower.tables.rows import Rows
from tests.support.traffic import (
    ROW,
    START,
    GrowingLog,
    Worker,
    changed,
    of_kind,
    traffic,
    usual_monitor,
)


def worker_with(table, *, gone=lambda seqs: seqs < 0, coarse_until=0, offset=0):
    """The table's rows follow `offset` positions that are gone."""
    worker = Worker(usual_monitor(), table)
    whole, baseline = worker.stored, worker.baseline
    whole.length = len(table)
    whole.deliver(worker.labels)

    class Thinned(GrowingLog):
        def next_kept(self, position):
            return max(position, offset)

        def rows(self, start, stop):
            self.reads += 1
            seqs = np.arange(max(start, offset), stop) - offset
            seqs = seqs[~gone(seqs)]
            kept = whole.rows(0, len(whole)).take(seqs)
            old, new = kept.filter(seqs < coarse_until), kept.filter(seqs >= coarse_until)
            kept = Rows.concat([Rows(old.facts, coarsened(baseline, old.features)), new])
            kept = kept.with_facts(pl.Series("coarse", seqs < coarse_until))
            places = seqs + offset - start
            return with_blanks(kept, places, stop - start, baseline.completed_reference)

    worker.stored = log = Thinned(whole.rows(0, 0), baseline.schema)
    log.length, log.labelled_until = offset + len(table), offset + whole.labelled_until
    log.labels, log.label_clock = whole.labels, whole.label_clock
    return worker


def flipped(rows, start):
    return changed(traffic(rows, 1), start, label=1 - pl.col("label"))


@pytest.mark.parametrize(
    "gone",
    [lambda s: s % 7 == 0, lambda s: s < 2_000, lambda s: s > 2_500, lambda s: s // 400 % 2 == 1],
)
@pytest.mark.parametrize("batched", [False, True])
def test_missing_rows_open_nothing_and_hold_up_nothing(gone, batched):
    table = traffic(4_001, 2)
    if batched:
        table = table.with_columns(timestamp=START + ROW // 500)
    worker = worker_with(table, gone=gone)
    assert worker.turn() == worker.turn(after=UPLOAD_TIMEOUT) == []
    statuses = worker.engine.statuses().values()
    assert [s for s in statuses if s.state == "failed" or s.pending_rows > 50] == []


def test_changes_are_found_and_described_from_the_rows_that_are_left():
    table = changed(flipped(3_000, 1_000), 1_000, amount=None)
    incidents = worker_with(table, gone=lambda seqs: seqs % 2 == 1).turn()
    assert of_kind(incidents, "data_quality")[0].evidence["share"] == 1
    (drift,) = of_kind(incidents, "concept_drift")
    assert drift.evidence["rows"] <= (drift.evidence["last_row"] - 950) / 2 + 1


def test_a_long_gone_history_is_skipped():
    worker = worker_with(flipped(2_000, 1_000), offset=10**9)
    (drift,) = of_kind(worker.turn(), "concept_drift")
    assert 1_000 < drift.evidence["row"] - 10**9 < 1_500
    assert worker.stored.reads < 30


def test_coarse_rows_give_label_detectors_the_same_and_the_others_nothing():
    table = flipped(3_000, 1_000)
    raw, coarse = (worker_with(table, coarse_until=until).turn() for until in (0, 2_500))
    assert of_kind(raw, "concept_drift")
    assert coarse == raw
