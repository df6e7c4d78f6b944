"""When a step's labels are as complete as they will get, learnt from how labels have arrived.

A row is overtaken when a later row gets its label, and a label's lateness is how long after that it
came. Unlike its age, that is the same whether rows are live, loaded months later, or have no times.
"""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from firetower.alerting.labels.selection import LabelSelection
from firetower.alerting.log.prediction_log import PredictionLog
from firetower.alerting.log.steps import Steps
from firetower.checks.baseline import Baseline
from firetower.checks.detector import read_limit
from firetower.stats import empirical
from firetower.stats.summaries import Integers
from firetower.tables.rows import Rows

NEVER = 2**62


def label_times(rows: Rows) -> Integers:
    return rows.facts["labelled_at"].fill_null(NEVER).to_numpy()


def _overtaken(rows: Rows) -> Integers:
    """For each row, the first label time of that row or a later one."""
    known_at = label_times(rows)
    first = np.minimum.accumulate(known_at[::-1])[::-1]
    # The old labels of a backfill overtake nothing before it was predicted.
    predicted = np.where(rows.facts["timed"].to_numpy(), rows.facts["time"].to_numpy(), -NEVER)
    latest = known_at[known_at != NEVER].max(initial=-NEVER)
    return np.asarray(np.maximum(first, np.minimum(predicted, latest)))


class _Delivery(BaseModel):
    """Rows that lack more labels than usual, perhaps because the rest are still being sent."""

    stop: int
    labels: int
    """Of the rows before `stop`; `all_labels` and `reach` are the log's count and its end."""
    all_labels: int
    reach: int
    over_at: int
    followed: tuple[int, int] | None = None
    """The log's count and its end after the next delivery for later rows."""
    followed_at: int | None = None
    """The greatest label time by then."""

    def is_passed(self, log: PredictionLog, clock: int) -> bool:
        """By two deliveries for later rows: the first may have overtaken the rest of this one."""
        labels, reach = self.followed or (self.all_labels, self.reach)
        if log.labels <= labels or log.labelled_until <= reach:
            return False
        # Labels that came before their predictions join them part by part, but are one delivery.
        second = self.followed is not None and clock != self.followed_at
        self.followed, self.followed_at = (log.labels, log.labelled_until), clock
        return second


class _Recheck(BaseModel):
    """Rows that were judged without some labels, and are read again to see whether those came."""

    start: int
    since: int
    due: int


class LabelArrival(BaseModel):
    clock: int = 0
    """The greatest label time; `moved` is the log's count of labels and when that last grew."""
    moved: tuple[int, int] = (0, 0)
    lateness: int = 0
    first_gap: int | None = None
    """When a row was first overtaken and left without a label."""
    passed: tuple[int, int] = (0, 0)
    """A position that labels had reached, and by when: for gaps longer than one read."""
    settled: int = 0
    """No delivery for the rows before it is under way."""
    delivery: _Delivery | None = None
    recheck: _Recheck | None = None
    wake_at: int | None = None
    held: bool = False
    """The labels that the next steps lack seem to be missing because of their value."""
    scarce: int = 0
    """Which value, as in `LabelSelection`."""

    @property
    def patience(self) -> int:
        return int(empirical.LATENESS_MARGIN * self.lateness)

    def follow(self, log: PredictionLog, clock: int, judged: int, now: int, classes: bool) -> None:
        self.lateness = max(
            self.lateness - int(max(clock - self.clock, 0) * empirical.LATENESS_DECAY), 0
        )
        self.clock, self.wake_at, self.held = clock, None, False
        if log.labels != self.moved[0]:
            self.moved = (log.labels, now)
        if self.passed[0] <= judged:
            self.passed = (log.labelled_until, clock)
        if (recheck := self.recheck) and clock >= recheck.due and judged > recheck.start:
            stop = min(recheck.start + empirical.RECHECKED_ROWS, judged)
            self._learn(log.rows(recheck.start, stop), classes)
            age = clock - recheck.since
            recheck.due = clock + age // 4
            if age > empirical.LABEL_TIMEOUT:
                self.recheck = None

    def mature_steps(
        self,
        steps: Steps,
        absent: NDArray[np.bool_],
        selection: LabelSelection,
        baseline: Baseline,
        log: PredictionLog,
        now: int,
    ) -> int:
        """How many of these steps, of which some lack labels, need wait no longer."""
        self._learn(steps.rows, bool(baseline.schema.classes))
        known_at = label_times(steps.rows)
        missing = np.add.reduceat(absent, steps.starts, dtype=np.int64)
        complete = int((missing > 0).argmax())
        # While no label comes, their clock runs on with the service's.
        time = self.clock + now - self.moved[1]
        due = self._due(steps, known_at, missing)
        waiting = (missing > 0) & (due > time)
        if (timed := due[waiting & (due < NEVER)]).size:
            soon = timed[timed <= timed[0] + self.patience]
            self.wake_at = now + int(soon.max()) - time
        count = int(waiting.argmax()) if waiting.any() else len(due)
        if count == complete:
            return count

        ahead = selection.model_copy()
        verdicts, final = ahead.follow(steps.head(count), absent, baseline)
        self.scarce = ahead.scarce
        self.held = biased = bool(verdicts[missing[:count] > 0].mean() > 0.5)
        # Later labels will tell a change from selection. To judge now would lose the evidence.
        if (decided := max(np.flatnonzero(final).max(initial=-1) + 1, complete)) < count:
            rest = int(due[decided]) + empirical.LABEL_TIMEOUT - time
            limit = read_limit(baseline.schema.width)
            if count == len(due) and len(log) - steps.start > limit:
                count = int(decided) or count  # the next read has them, unless this one is all
            elif rest > 0:
                self.wake_at, count = min(self.wake_at or NEVER, now + rest), int(decided)
            if count == complete:
                return count
        ready = steps.head(count)
        lacking = absent[: len(ready.rows)]
        if self.first_gap is None:
            self.first_gap = min(int(due[complete]), time)
        few = selection.labels + (known_at != NEVER).sum() < empirical.FIRST_LABELS
        if (biased or few) and (rest := self.first_gap + empirical.LABEL_TIMEOUT - time) > 0:
            # One outcome, or most labels, may just be slower, and nothing has shown by how much.
            self.wake_at = now + rest
            return complete
        known = known_at[: len(lacking)] != NEVER
        # However many complete steps were read with them, they say nothing of these.
        gap = int(ready.starts[complete])
        unusual = _lacks_more_than_usual(ready, lacking[gap:], known[gap:], selection.missing_share)
        if biased or unusual:
            if not self._delivered(ready, known, log, now, biased):
                return complete
            settled = int(ready.positions.searchsorted(self.settled, side="right"))
            # A suspicion is judged together with the step that ends it.
            settled += int(np.r_[final[settled - 1 : count - 1], True].argmax())
            count = max(settled, complete)
        if self.recheck is None and count > complete:
            start = int(steps.positions[complete - 1]) if complete else steps.start
            self.recheck = _Recheck(start=start, since=self.clock, due=self.clock + 1)
        return count

    def _learn(self, rows: Rows, classes: bool) -> None:
        """By class, since a rare one may be the slow one."""
        known_at = label_times(rows)
        lateness = np.minimum(known_at, self.clock) - _overtaken(rows)
        known = known_at != NEVER
        if (lateness := lateness[known]).max(initial=0) > self.lateness:
            labels = rows.facts["label"].to_numpy()[known] * classes
            for label in np.unique(labels[lateness > self.lateness]):
                own = np.quantile(lateness[labels == label], empirical.LATENESS_QUANTILE)
                self.lateness = max(self.lateness, min(int(own), empirical.LABEL_TIMEOUT))

    def _due(self, steps: Steps, known_at: Integers, missing: Integers) -> Integers:
        overtaken, last = _overtaken(steps.rows), steps.ends - 1
        # Nothing overtakes the last rows of a batch until the next one's labels come.
        labelled = np.maximum.accumulate(np.where(known_at != NEVER, np.arange(len(known_at)), 0))
        tail, facts = last - labelled[last], steps.rows.facts
        times = facts["time"].to_numpy()
        together = facts["timed"].to_numpy()[last] & (times[last] == times[last - tail])
        last = last - tail * (together & (tail < missing) & (tail <= empirical.RUN_ROWS))
        passed = np.where(steps.positions <= self.passed[0], self.passed[1], NEVER)
        passed = np.minimum(passed, overtaken[last])
        first = np.minimum(passed, overtaken[steps.starts])
        return np.asarray(np.minimum(passed + self.patience, first + empirical.LABEL_TIMEOUT))

    def _delivered(
        self, ready: Steps, known: NDArray[np.bool_], log: PredictionLog, now: int, biased: bool
    ) -> bool:
        """Whether these rows got no more labels for a while, or in deliveries for later rows."""
        held, stop = self.delivery, int(ready.positions[-1])
        if self.settled >= ready.positions[0]:
            return True
        if held is not None and ready.start < held.stop <= stop:
            rows = ready.ends[ready.positions.searchsorted(held.stop)]
            if known[:rows].sum() == held.labels:
                if now >= held.over_at or (not biased and held.is_passed(log, self.clock)):
                    self.settled, self.delivery = max(held.reach, held.stop), None
                    return True
                self.wake_at = held.over_at
                return False
        self.wake_at = now + empirical.UPLOAD_TIMEOUT
        self.delivery = _Delivery(
            stop=stop,
            labels=int(known.sum()),
            all_labels=log.labels,
            reach=log.labelled_until,
            over_at=self.wake_at,
        )
        return False


def _lacks_more_than_usual(
    steps: Steps, absent: NDArray[np.bool_], known: NDArray[np.bool_], usual: float
) -> bool:
    """Labels that came with their predictions leave no delivery to wait for."""
    facts, rows = steps.rows.facts, absent.sum() + known.sum()
    if known.any() and (facts["labelled_at"] == facts["time"]).all():
        return False
    chance = empirical.SELECTION_Z * np.sqrt(usual * (1 - usual) / rows)
    return bool(absent.sum() / rows > usual + max(chance, empirical.FEW_MISSING_LABELS))
