"""Predictions or labels that stopped for much longer than an ordinary gap."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from firetower.checks.arrivals import ArrivalDetector, Arrivals
from firetower.checks.baseline import Baseline
from firetower.checks.detector import Cleared, Event, Finding
from firetower.checks.silence.ordinary_gaps import ReferenceGaps, hours_touched, reference_gaps
from firetower.contract.alerts.incidents import DetectorStatus
from firetower.formatting import duration, moment
from firetower.stats import empirical
from firetower.stats.seasonality import HOURS, WEEK, YEAR
from firetower.stats.summaries import Integers
from firetower.tables.values.microseconds import DAY, HOUR, MINUTE

_LONG_PAUSES = 8

Pauses = list[tuple[int, int]]
"""The end and the length of each."""


def _with_latest(pauses: Pauses, time: int, pause: int) -> Pauses:
    oldest = time - empirical.RECENT_PAUSES
    return [*((end, n) for end, n in pauses if n > pause and end > oldest), (time, pause)]


class Silence(ArrivalDetector):
    kind = "silence"
    default_tolerance = 3.0
    stored_keys = ("silence", "rhythms")

    count: int = 0
    """The log's count when it last grew."""
    arrivals: int = 0
    first: int = 0
    last: int = 0
    pauses: Pauses = Field(default_factory=list)
    """Each recent one that is longer than all since."""
    busy_pauses: Pauses = Field(default_factory=list)
    """The same, of those that began in an hour in which the stream does not rest."""
    long_pauses: Pauses = Field(default_factory=list)
    """The last year's longest, in falling order."""
    rested: dict[int, int] = Field(default_factory=dict)
    """By hour of the week, when it last rested then."""
    rested_since: int | None = None
    """When that record began."""
    silent: bool = False
    _reference: ReferenceGaps = ReferenceGaps()

    def prepare(self, baseline: Baseline) -> None:
        self._reference = baseline.prepared(reference_gaps)[self.stream]

    def advance(self, arrivals: Arrivals, now: int, tolerance: float) -> Sequence[Event]:
        rows, of_labels = arrivals.predictions, self.stream == "labels"
        count = arrivals.label_changes if of_labels else rows
        if count > self.count:
            self.count = count
            # A pause that has ended before anyone noticed it may have been the workers' own.
            return self._record(np.array([max(now, self.last)]), np.array([rows]), tolerance)[-1:]
        awaited = arrivals.awaits_labels or not of_labels
        return self._overdue(now, rows, tolerance) if awaited else []

    def replay(self, times: Integers, predictions: Integers, tolerance: float) -> Sequence[Event]:
        times = np.unique(times[times <= predictions[-1]])
        events = self._record(times, np.searchsorted(predictions, times), tolerance)
        return events + self._overdue(int(predictions[-1]), len(predictions), tolerance)

    def wake_at(self, tolerance: float) -> int | None:
        """When the present pause becomes a silence."""
        if self.silent or not self._knows_pauses():
            return None
        span, longest = self.last - self.first, self._longest()
        margin = 1 + empirical.SILENCE_FEW_ARRIVALS / self.arrivals
        allowed = max(
            longest * tolerance * margin,
            self._rare_gap() * tolerance * empirical.RARE_GAP_TOLERANCE,
            empirical.SHORTEST_SILENCE,
        )
        # Only a whole day shows whether a stream rests at night, and a whole week at weekends.
        if span < DAY:
            allowed = max(allowed, min(span, empirical.FIRST_NIGHT))
        if longest > empirical.SHORTEST_NIGHT and span < WEEK:
            allowed = max(allowed, empirical.LONG_WEEKEND)
        return self.last + int(min(allowed, 2.0**61))

    def reset(self) -> None:
        self.count = self.arrivals = self.first = self.last = 0
        self.pauses, self.busy_pauses, self.long_pauses, self.rested = [], [], [], {}
        self.silent, self.rested_since = False, None

    def status(self, *, retired: bool) -> DetectorStatus:
        if retired:
            return DetectorStatus(state="off", reason="The version is retired.")
        if not self._knows_pauses():
            reason = "Waiting for an hour of traffic, to learn its usual pauses."
            return DetectorStatus(state="waiting", reason=reason)
        return DetectorStatus(state="watching")

    def _knows_pauses(self) -> bool:
        enough = self.arrivals >= empirical.SILENCE_WARM_UP_ARRIVALS
        return enough and self.last - self.first >= empirical.SILENCE_WARM_UP

    def _is_busy(self, weeks: int) -> bool:
        """Whether so many weeks show that it never rests at the hour of its last arrival."""
        known = self.rested_since is not None and self.last - self.rested_since >= weeks * WEEK
        rested = self.rested.get(self.last // HOUR % HOURS)
        return known and (rested is None or self.last - rested > empirical.RECENT_PAUSES)

    def _longest(self) -> int:
        """Of the recent pauses that began at a like time."""
        pauses = self.busy_pauses if self._is_busy(empirical.FEWEST_WEEKS) else self.pauses
        return pauses[0][1] if pauses else 0

    def _rare_gap(self) -> int:
        """The longest that is ordinary although recent weeks may not show it."""
        span, reference = self.last - self.first, self._reference
        pace = span / max(self.arrivals - 1, 1)
        # A reference that is a sample of the traffic has gaps that the traffic never had.
        if reference.mean > empirical.SAMPLED_REFERENCE * pace:
            reference = ReferenceGaps()
        young = span < empirical.FEWEST_WEEKS * WEEK
        rest = reference.rest * (young and self.last // HOUR % HOURS in reference.rest_hours)
        if pace < empirical.SPARSE_GAP or self._is_busy(empirical.FEWEST_WEEKS):
            return rest
        # One outage does not make the next ordinary.
        repeated = self.long_pauses[1][1] if len(self.long_pauses) > 1 else 0
        return max(rest, reference.longest, repeated)

    def _remember(self, time: int) -> None:
        """The pause that an arrival at this time ends."""
        pause = time - self.last
        self.pauses = _with_latest(self.pauses, time, pause)
        if self._is_busy(1):
            self.busy_pauses = _with_latest(self.busy_pauses, time, pause)
        if pause > empirical.SHORTEST_SILENCE:
            self.rested |= dict.fromkeys(hours_touched(self.last, time), time)
            kept = [each for each in self.long_pauses if each[0] > time - YEAR]
            ranked = sorted([(time, pause), *kept], key=lambda each: -each[1])
            self.long_pauses = ranked[:_LONG_PAUSES]

    def _record(self, times: Integers, rows: Integers, tolerance: float) -> list[Event]:
        """Take arrivals in order, each with the number of predictions logged before it."""
        if not len(times):
            return []
        if not self.arrivals:
            self.first = self.last = int(times[0])
        if self.rested_since is None:
            self.rested_since = self.last
        events: list[Event] = []
        before = self.arrivals
        previous = np.concatenate([[self.last], times[:-1]])
        notable = times - previous > MINUTE
        notable[0] = True
        for index in np.flatnonzero(notable).tolist():
            time = int(times[index])
            self.arrivals, self.last = before + index, int(previous[index])
            events += self._overdue(time, int(rows[index]), tolerance)
            if self.silent:
                self.silent = False
                events.append(Cleared(self.stream, int(rows[index]), time))
            self._remember(time)
        self.arrivals, self.last = before + len(times), int(times[-1])
        return events

    def _overdue(self, now: int, rows: int, tolerance: float) -> list[Event]:
        # The deadline is no sooner than this, and a replay asks for each of a sparse log's rows.
        if now - self.last + 1 <= self._longest() * tolerance:
            return []
        deadline = self.wake_at(tolerance)
        if deadline is None or now < deadline:
            return []
        self.silent = True
        longest = max(self._longest(), self._rare_gap(), MINUTE)
        harm, sender = (
            ("the model is down or unwatched", "the model's traffic")
            if self.stream == "predictions"
            else ("the model's errors go unseen", "the source of outcomes")
        )
        when = " at this time of the week" if any(n > longest for _, n in self.pauses) else ""
        finding = Finding(
            key=self.stream,
            kind=self.kind,
            subject=self.stream,
            summary=f"No {self.stream} have arrived since {moment(self.last)}, so {harm}. An "
            f"ordinary gap{when} lasts up to {duration(longest)}. Check {sender} and the code that "
            "logs it.",
            evidence={"longest_pause_seconds": 60 * longest / MINUTE},
            position=rows,
            time=deadline,
            since=rows,
            started_at=self.last,
            size=float(self.stream == "predictions"),
            minor=self.last - self.first < DAY,
        )
        return [finding]
