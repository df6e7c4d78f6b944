"""A prediction log as detectors see it: with no backfill, and no times from an unset clock."""

from functools import cached_property

import numpy as np
import polars as pl

from firetower.alerting.log.event_clock import UNSET_TIMES, EventClock, is_unset
from firetower.alerting.log.prediction_log import PredictionLog, as_backfill
from firetower.checks.baseline import Baseline
from firetower.checks.detector import STEP_ROWS, read_limit
from firetower.tables.rows import Rows

_WARM_UP_ROWS = 1_000


def _predates_1970(baseline: Baseline) -> bool:
    """Then a stream may really pass through that year."""
    return bool((baseline.reference.facts["time"] < UNSET_TIMES[0]).any())


class LiveLog:
    """Rows are classified as the first read reaches them, so a tidy log is read no more for it.

    `read_until` is how far the detectors have read.
    """

    def __init__(
        self, log: PredictionLog, clock: EventClock, baseline: Baseline, now: int, read_until: int
    ) -> None:
        self._log, self._clock, self._baseline, self._now = log, clock, baseline, now
        self.labels, self.label_clock = log.labels, log.label_clock
        self.registered_at = log.registered_at
        if clock.scanned < read_until:  # the state is from a release that had no such clock
            clock.scanned = max(read_until - _WARM_UP_ROWS, 0)
            self.rows(clock.scanned, read_until)
        if clock.backfilling and 0 < len(log) - clock.scanned < STEP_ROWS:
            self.rows(clock.scanned, len(log))  # too few for a step, but they end a silence

    def __len__(self) -> int:
        return len(self._log)

    @property
    def live_until(self) -> int:
        """Rows that are not classified yet are taken to be like the last that is."""
        return self._clock.live_until if self._clock.backfilling else len(self)

    def rows(self, start: int, stop: int) -> Rows:
        rows, clock = self._log.rows(start, stop), self._clock
        times = rows.facts["time"].to_numpy()
        unset = is_unset(times)
        if unset.any():
            unset &= not self._baseline.prepared(_predates_1970)
            rows = rows.with_facts(rows.facts["timed"] & pl.Series(~unset))
        if 0 <= (new := clock.scanned - start) < len(rows):
            clock.follow(rows.facts[new:], unset[new:], self.registered_at, self._now)
        if not clock.spans and start + len(rows) <= clock.scanned:
            return rows
        backfill = clock.is_backfill(start + np.arange(len(rows)), times)
        return as_backfill(rows, backfill & rows.facts["timed"].to_numpy())

    def next_kept(self, position: int) -> int:
        kept = self._log.next_kept(self._clock.after_gap(position))
        if position <= self._clock.scanned:
            self._clock.scanned = max(self._clock.scanned, kept)
        return kept

    @cached_property
    def labelled_until(self) -> int:
        """A backfill's labels must not look as if they had overtaken those that live rows await."""
        clock, until = self._clock, self._log.labelled_until
        in_span = clock.spans and (clock.backfilling or until <= clock.spans[-1][1])
        doubtful = in_span or until >= clock.scanned + STEP_ROWS
        new = clock.labelled_until < until <= len(self)
        if doubtful and new and not self._last_labelled(until - 1, until):
            limit = read_limit(self._baseline.schema.width)
            last, until = min(until, clock.scanned), clock.labelled_until
            while (start := self.next_kept(until)) < last:
                if not (found := self._last_labelled(start, min(start + limit, last))):
                    break
                until = found
        clock.labelled_until = min(until, clock.scanned)
        return until

    def _last_labelled(self, start: int, stop: int) -> int:
        """One past its position, or 0."""
        known = self.rows(start, stop).facts["labelled_at"].is_not_null().arg_true()
        return start + int(known[-1]) + 1 if len(known) else 0
