"""Detectors that advance together over the log, each isolated from the others' failures."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from firetower.alerting.incidents import out_of_order, probation, reviews
from firetower.alerting.incidents.grouping import IncidentGrouper
from firetower.alerting.incidents.incident_state import IncidentState, Member
from firetower.alerting.log.prediction_log import all_blank
from firetower.alerting.log.step_order import Order, StepOrder
from firetower.alerting.log.steps import Cursor, Steps
from firetower.alerting.log.traffic import Traffic
from firetower.alerting.policy import Cause
from firetower.checks.baseline import Baseline
from firetower.checks.detector import Chunk, Detector, Event, Finding, State
from firetower.checks.disclosure import rare_classes
from firetower.checks.registry import incident_kind
from firetower.contract.errors import fault_text
from firetower.formatting import text
from firetower.tables.rows import Rows

_E = TypeVar("_E", bound=Event)
_T = TypeVar("_T")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DetectorContext:
    """What a group needs besides its saved state."""

    baseline: Baseline
    detectors: list[type[Detector]]
    history: Callable[[int, int], Rows]
    live_rows: Callable[[int, int], int]
    siblings: Callable[[], Mapping[str, Baseline]]
    inherited: Callable[[str], State | None]
    upstream: Sequence[Cause] = ()
    clock_restarted: int = 0


class DetectorGroup(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, validate_by_name=True)

    grouper: IncidentGrouper = Field(validation_alias="book", serialization_alias="book")
    cursor: Cursor = Cursor()
    traffic: Traffic = Traffic()
    order: StepOrder = StepOrder()
    settled: int = 0
    """The end of the past rows whose findings have been confirmed or dropped."""
    failures: dict[str, str] = {}
    restarted: dict[str, bool] = {}
    """Detectors that an edit has restarted, until their warm-up. True if it holds from now on."""
    states: dict[str, State] = Field({}, exclude=True)

    def judge(
        self, steps: Steps, unknown: NDArray[np.bool_], context: DetectorContext
    ) -> list[IncidentState]:
        """Move past the steps, and return the incidents that changed."""
        changed = [] if all_blank(steps.rows) else self._advance(steps, unknown, context)
        self.cursor.position = int(steps.positions[-1])
        return changed

    def _advance(
        self, steps: Steps, unknown: NDArray[np.bool_], context: DetectorContext
    ) -> list[IncidentState]:
        times = np.maximum.reduceat(steps.rows.facts["time"].to_numpy(), steps.starts)
        chunk = Chunk(
            baseline=context.baseline,
            rows=steps.rows,
            ends=steps.ends,
            positions=steps.positions,
            start=steps.start,
            times=times,
            weights=self.traffic.weights(steps),
            daily_rows=self.traffic.daily_rows(steps, times),
            history=context.history,
            live_rows=context.live_rows,
            unknown=unknown,
            thinning=steps.thinning,
            siblings=context.siblings,
            findings=self.grouper.findings,
        )
        events = [
            (detector.name, event)
            for detector in context.detectors
            for event in self._events(detector, chunk, context)
        ]
        return self._record(sorted(events, key=lambda named: _order(named[1])), chunk, context)

    def _record(
        self, events: list[tuple[str, Event]], chunk: Chunk, context: DetectorContext
    ) -> list[IncidentState]:
        """The events, with the reviews that fall between them."""
        muted, upstream = frozenset(context.baseline.schema.options.muted), context.upstream
        steps = chunk.positions.searchsorted([event.position for _, event in events]).tolist()
        first, changed = 0, []
        for run in self.order.runs(chunk, context.clock_restarted):
            present = run.order is Order.PRESENT
            if present and self.settled < run.past[1]:
                self.settled, at = (
                    run.past[1],
                    (int(chunk.positions[first]), int(chunk.times[first])),
                )
                changed += out_of_order.settle(self.grouper, self.settled, at, muted, upstream)
            for step, (name, event) in zip(steps, events, strict=True):
                if first <= step < run.stop:
                    changed += self._review(chunk, step, context) if present else []
                    changed += out_of_order.record(self.grouper, name, event, run, muted, upstream)
            changed += self._review(chunk, run.stop, context) if present else []
            first = run.stop
        return changed

    def _review(self, chunk: Chunk, stop: int, context: DetectorContext) -> list[IncidentState]:
        """Do the reviews that are due before the step `stop`, in order."""
        muted, changed = frozenset(context.baseline.schema.options.muted), []
        while candidates := self.grouper.under_review():
            order = [
                (reviews.due_step(member, since, chunk), _depth(member.finding))
                for member, since, _ in candidates
            ]
            step, (member, _, fellows) = min(order)[0], candidates[order.index(min(order))]
            if step >= stop:
                break
            start, due, done = member.reviewed[0], reviews.chosen(member, fellows), set()
            for fellow in fellows:
                fellow.reviewed = int(chunk.positions[step]), int(chunk.times[step])
            while due := [each for each in due if each.key not in done]:
                done.add(due[0].key)
                if latest := self._restated(due[0], chunk, start, step, context):
                    restated = self.grouper.restate(due[0], latest, muted, context.upstream)
                    changed += restated
                    # A leader that has improved gives way to one whose harm is not known yet.
                    keys = {fellow.key for fellow in fellows}
                    leaders = (each.leader() for each in restated if each.resolved_at is None)
                    due += [leader for leader in leaders if leader.key in keys]
        return changed

    def _restated(
        self, member: Member, chunk: Chunk, start: int, step: int, context: DetectorContext
    ) -> Finding | None:
        detector = next((d for d in context.detectors if d.name == member.detector), None)
        if detector is None or detector.review is Detector.review or detector.name in self.failures:
            return None
        try:
            window = reviews.window(member.finding, chunk, start, step)
            if window is None:
                return None
            latest = context.baseline.prepared(detector).review(member.finding, window)
        except _LogReadError as error:
            raise error.cause from None
        except Exception as error:
            logger.exception("The detector %s failed", detector.name)
            self.failures[detector.name] = fault_text(error)
            return None
        return latest and replace(_screened(latest, context.baseline), key=member.finding.key)

    def _events(
        self, detector_type: type[Detector], chunk: Chunk, context: DetectorContext
    ) -> list[Event]:
        name = detector_type.name
        try:
            detector = context.baseline.prepared(detector_type)
            if detector.unavailable():
                self.states.pop(name, None)
                return [chunk.ended(finding) for finding in chunk.findings(name)]
            if name not in self.states:
                previous = context.inherited(name) if detector_type.needs_labels else None
                self.states[name] = detector.start(previous)
            # On a copy, so that a failure leaves what the open findings need in order to clear.
            state = {key: array.copy() for key, array in self.states[name].items()}
            events = [_screened(e, context.baseline) for e in detector.advance(state, chunk)]
        except _LogReadError as error:
            raise error.cause from None
        except Exception as error:
            logger.exception("The detector %s failed", name)
            self.failures[name] = fault_text(error)
            return []
        self.states[name] = state
        self.failures.pop(name, None)
        labelled = detector.needs_labels
        return events + probation.endings(self.grouper, name, chunk, events, labelled=labelled)


class _LogReadError(BaseException):
    """Carries a failed read past the isolation: it is to be tried again, and no rows skipped."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


def retried(read: Callable[[int, int], _T]) -> Callable[[int, int], _T]:
    def guarded(start: int, stop: int) -> _T:
        try:
            return read(start, stop)
        except Exception as error:
            raise _LogReadError(error) from error

    return guarded


def _screened(event: _E, baseline: Baseline) -> _E:
    """Any detector may speak of a class, and not every class may be named in public."""
    if isinstance(event, Finding) and (summary := event.public_summary):
        rare = baseline.prepared(rare_classes)
        if any(text(name) in summary or f" = {name};" in summary for name in rare):
            return replace(event, public_summary=None)
    return event


def _order(event: Event) -> tuple[int, float, float]:
    """At one step findings go first, so that one which replaces another keeps its incident."""
    if isinstance(event, Finding):
        return event.position, _depth(event), -event.size
    return event.position, np.inf, 0


def _depth(finding: Finding) -> int:
    """A cause has fewer kinds that may explain it than its effect has, so it goes first."""
    return len(incident_kind(finding.kind).explained_by)
