"""The model's loss has risen, whatever the cause: for long, or at a stroke."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from firetower.checks.base import Sample
from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.expectation.labelled_reference import lack_of_labels
from firetower.checks.concept_drift.label_detector import EVIDENCE
from firetower.checks.concept_drift.segments.rules import ALL_ROWS
from firetower.checks.detector import STEP_ROWS, Chunk, Cleared, Detector, Event, Finding, State
from firetower.checks.edits.periods import label_settings
from firetower.checks.findings import Window
from firetower.checks.performance import descriptions, loss_kernels, loss_tests
from firetower.checks.performance.descriptions import Figures
from firetower.checks.performance.loss_tests import ABRUPT, LASTING, LossTests
from firetower.checks.performance.losses import Losses
from firetower.contract.alerts.incidents import Harm
from firetower.stats import empirical
from firetower.stats.cusum.recursion import alarm_level
from firetower.stats.summaries import Floats
from firetower.tables.values.microseconds import DAY

_KEYS = ("performance", "abrupt")
_BAD_JOIN = ("inverted", "unrelated")
_CHECK_THE_JOIN = " Check how labels are coded and joined, and which model is serving."
_UNTIMED_DAY = empirical.UNTIMED_YEAR / 365


def _days(window: Window) -> float:
    """Its span, or 0 without timestamps."""
    span = int(window.chunk.times[window.step]) - window.started_at
    return span / DAY * window.rows.facts["timed"].all()


class Performance(Detector):
    name = kind = "performance"
    budget_weight = 5
    needs_labels = True
    default_tolerance = 0.125
    metrics = (EVIDENCE,)

    @classmethod
    def depends_on(cls, baseline: Baseline) -> list[object]:
        return label_settings(baseline)

    def unavailable(self) -> str | None:
        if reason := self.baseline.prepared(lack_of_labels):
            return reason
        if len(self._losses.rows) < empirical.FEWEST_LABELS:
            return "the reference lacks the model's predictions"
        return None

    def start(self, previous: State | None) -> State:
        return self._tests.start()

    def carry(self, state: State, earlier: "Performance") -> State:
        return state

    def advance(self, state: State, chunk: Chunk) -> Sequence[Event]:
        if "tests" not in state:
            self._upgrade(state, chunk)
        steps = self._steps(chunk)
        events: list[Event] = []
        step, due = loss_kernels.advance(self._tests, state, steps, 0)
        while due:
            for test in (ABRUPT, LASTING):
                if due & 1 << test and (finding := self._alarm(state, chunk, step, test)):
                    events.append(finding)
                elif due & 4 << test:
                    loss_tests.end_alarm(state, test)
                    position, time = int(chunk.positions[step]), int(chunk.times[step])
                    events.append(Cleared(_KEYS[test], position, time))
            step, due = loss_kernels.advance(self._tests, state, steps, step + 1)
        return events

    def review(self, finding: Finding, window: Window) -> Finding | None:
        window = replace(window, rows=descriptions.labelled(self._losses, window.rows))
        if len(window.rows) < empirical.RECORD_WINDOWS[0]:
            return None
        # What took weeks to prove is not disproved by one day.
        days = finding.evidence.get("days_to_prove", 0.0)
        if _days(window) < min(days, empirical.LONGEST_REVIEW / DAY) / 2:
            return None
        return self._describe(finding.key, window, finding.evidence.get("precedent", 0.0))

    def samples(self, state: State) -> Sequence[Sample]:
        if "tests" not in state:
            return ()
        tests = state["tests"]
        share = max(tests[LASTING, loss_tests.SHARE], tests[:, loss_tests.OPEN].max())
        return EVIDENCE.samples({"evidence": share}, self.name)

    @cached_property
    def _losses(self) -> Losses:
        return self.baseline.prepared(Losses)

    @cached_property
    def _tests(self) -> LossTests:
        return LossTests.of(self._losses, self.tolerance, self.budget / len(_KEYS))

    def _upgrade(self, state: State, chunk: Chunk) -> None:
        """From version 0.1.0, whose state says nothing of the level that the stream has now."""
        state.clear()
        state |= self.start(None)
        state["tests"][LASTING, loss_tests.OPEN] = bool(chunk.findings(self.name))
        state["tests"][ABRUPT, loss_tests.RAISED_AT] = chunk.start + empirical.RECORD_WINDOWS[-1]

    def _steps(self, chunk: Chunk) -> Floats:
        losses, facts = self._losses, chunk.rows.facts
        judged = losses.usable(chunk.rows)
        judged = judged & (facts["label"].is_not_null().to_numpy() | chunk.unknown)
        rows = chunk.rows if judged.all() else chunk.rows.filter(judged)
        times, timed = facts["time"].to_numpy(), facts["timed"].to_numpy()
        values = np.zeros((loss_tests.SUMS, len(judged)))
        values[loss_tests.WEIGHT] = judged
        values[loss_tests.EXPECTED] = judged * np.where(timed, losses.expected(times), losses.mean)
        if len(rows):
            values[loss_tests.LOW, judged] = values[loss_tests.HIGH, judged] = losses.capped(rows)
            values[loss_tests.MOMENTS :, judged] = losses.moments(rows)
        if (unknown := judged & chunk.unknown).any():
            values[loss_tests.MOMENTS :, unknown] = 0
            extremes = losses.extremes(chunk.rows.filter(unknown))
            values[loss_tests.LOW, unknown], values[loss_tests.HIGH, unknown] = extremes
        sums = np.add.reduceat(values * chunk.weights, chunk.starts, axis=1)
        starts = np.r_[chunk.start, chunk.positions[:-1]]
        timed = np.logical_and.reduceat(timed, chunk.starts)
        first_days = np.minimum.reduceat(times, chunk.starts) / DAY
        return np.column_stack(
            [
                *sums,
                starts,
                np.where(timed, first_days, starts / _UNTIMED_DAY),
                np.where(timed, chunk.times / DAY, chunk.positions / _UNTIMED_DAY),
                chunk.daily_rows * sums[loss_tests.WEIGHT] / (chunk.positions - starts),
                alarm_level(self.budget / len(_KEYS), 1, chunk.positions),
            ]
        )

    def _alarm(self, state: State, chunk: Chunk, step: int, test: int) -> Finding | None:
        """None if the reference had the same on those very dates, which smoothing blurs."""
        losses, found = self._losses, state["tests"][test]
        since, position = int(found[loss_tests.SINCE]), int(chunk.positions[step])
        rows = descriptions.labelled(losses, chunk.history(since, position))
        window, mass = Window(chunk, step, since, rows), found[loss_tests.MASS]
        if not len(rows) or (
            rows.facts["timed"].all()
            and found[loss_tests.LOSS] / mass
            <= losses.on_same_dates(window.started_at, int(chunk.times[step]))
        ):
            found[loss_tests.EVIDENCE] = 0
            return None
        loss_tests.raise_alarm(state, test, position)
        if test == ABRUPT:
            return self._describe(_KEYS[test], window, 0.0, abrupt=True)
        past = loss_tests.worst_of_past_year(state, found[loss_tests.SINCE_DAY], mass)
        return self._describe(_KEYS[test], window, past)

    def _describe(self, key: str, window: Window, past: float, *, abrupt: bool = False) -> Finding:
        """`past` is the capped loss of the past year's worst stretch."""
        losses = self._losses
        now = descriptions.figures(losses, window.rows)
        season, then = descriptions.same_season(losses, window)
        usual = season
        rise = now.capped / usual.capped - 1
        earlier = self._just_before(window) if abrupt else None
        # Where the model was already harmed, or the season is hard, the step is the news.
        step = empirical.LOSS_STEP
        telling = earlier and now.capped / step > usual.capped > earlier.capped / step
        if earlier and not telling and now.capped > earlier.capped * (1 + self.tolerance):
            rise = max(rise, now.capped / earlier.capped - 1)
            usual, then = earlier, "just before"
        statement, figures = descriptions.harm_statement(now, usual, then)
        cause, clause, advice = self._cause(now, season, abrupt=abrupt)
        worst = losses.worst(self._reference_rows(window, now.size))
        worst = max(worst, min(past, empirical.WORST_PRECEDENT * worst))
        evidence: dict[str, Any] = figures | {
            "against": then,
            "correlation": now.correlation,
            "reference_correlation": season.correlation,
            "cause": cause,
            "precedent": past,
            "days_to_prove": (window.reviewed.evidence if window.reviewed else {}).get(
                "days_to_prove", _days(window)
            ),
            "first_row": window.since,
            "last_row": int(window.chunk.positions[window.step]) - 1,
        }
        return window.finding(
            *(key, self.kind, ALL_ROWS, statement + clause, advice, evidence),
            public=statement + clause,
            badness=losses.of(window.rows),
            harm=Harm(loss=rise, share=1.0),
            size=rise,
            abrupt=abrupt,
            ordinary=not abrupt and now.capped <= (1 + self.tolerance) * worst,
        )

    def _cause(self, now: Figures, usual: Figures, *, abrupt: bool) -> tuple[str | None, str, str]:
        schema, rows = self.baseline.schema, len(now.rows)
        cause, clause = descriptions.cause(now, usual, schema)
        if abrupt and cause is None and rows >= STEP_ROWS:
            # The first step may hold rows from before the change.
            later = now.rows.slice(min(STEP_ROWS, rows // 2), rows)
            found = descriptions.cause(descriptions.figures(self._losses, later), usual, schema)
            cause, clause = found if found[0] in _BAD_JOIN else (None, "")
        if cause in _BAD_JOIN:
            return cause, clause, _CHECK_THE_JOIN
        moved = descriptions.inputs_explain(now, usual, self.baseline)
        return cause, clause, " Inputs have moved to where the model is weaker." * moved

    def _just_before(self, window: Window) -> Figures | None:
        if window.since == 0:
            return None
        span = int(window.chunk.positions[window.step]) - window.since
        start = window.since - empirical.RECORD_WINDOWS[-1] * span // len(window.rows)
        rows = descriptions.labelled(
            self._losses, window.chunk.history(max(start, 0), window.since)
        )
        enough = len(rows) >= empirical.RECORD_WINDOWS[0]
        return descriptions.figures(self._losses, rows) if enough else None

    def _reference_rows(self, window: Window, size: float) -> float:
        """How many make a stretch as long as this one: in time, if the loss varies with it."""
        if not self._tests.excursion or not window.rows.facts["timed"].all():
            return size
        return max(_days(window) * self._losses.daily_rows, min(size, empirical.RECORD_WINDOWS[0]))
