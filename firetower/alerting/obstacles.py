"""What may keep each detector from judging, for `firetower.checks.stalls` to time."""

from collections.abc import Iterator, Sequence

from firetower.alerting.labels.maturity import scarce_labels
from firetower.alerting.state import EngineState
from firetower.checks.arrivals import Obstacle, Stream
from firetower.checks.baseline import Baseline
from firetower.checks.detector import Detector
from firetower.stats import empirical
from firetower.tables.values.microseconds import MICROSECOND

_FAILS = (
    "it raises an error. `firetower status` gives the error, and the workers' log its stack. "
    "Report it as a bug."
)
_SELECTED = (
    "{} seem to have stopped, or to come less often than others. Check their source. If they are "
    "slow, set label_delay, and if they are never reported, default_label too. If only some "
    "predictions can have an outcome, set label_if."
)
_UNLABELLED = (
    "newer predictions have no labels in time. Check the source of outcomes and that its ids "
    "match, or set label_delay to how long labels take."
)


def obstacles(
    baseline: Baseline, state: EngineState, detectors: Sequence[type[Detector]], labels: int
) -> Iterator[Obstacle]:
    """Notes in `state.judged` which detectors are judging."""
    running = []
    for each in detectors:
        group, name = state.group_of(each), each.name
        stream: Stream = "labels" if each.needs_labels else "predictions"
        try:
            detector = baseline.prepared(each)
            if detector.unavailable():
                continue
            lack = detector.waiting(group.states[name]) if name in group.states else None
            failed = name in group.failures
        except Exception:
            lack, failed = None, True  # and logged where it runs
        if failed:
            yield Obstacle(f"{name} fails", stream, name, (name,), _FAILS)
        elif lack is None:
            running.append(each)
            if name in group.states and name not in state.judged:
                state.judged.append(name)
        elif name in state.judged and each.stalls_by_waiting:
            # One that never had what it lacks, such as logged scores, has lost nothing.
            reason = f"{lack[0].lower()}{lack[1:]} Check the code that logs {stream}."
            explained = _is_reported(state, stream)
            yield Obstacle(f"{name} waits", stream, name, (name,), reason, explained=explained)
    if labels and (names := tuple(each.name for each in running if each.needs_labels)):
        yield _labels(baseline, state, names)


def _labels(baseline: Baseline, state: EngineState, names: tuple[str, ...]) -> Obstacle:
    wait, delay = state.wait, baseline.schema.options.label_delay
    reason = _UNLABELLED
    if delay is None and (state.arrival.held or state.selection.biased):
        reason = _SELECTED.format(scarce_labels(state.arrival, state.selection, baseline))
    usual = max(state.arrival.patience, empirical.SLOW_LABELS)
    if delay is not None:
        usual = delay // MICROSECOND
    pause = max(usual, empirical.SLOW_LABELS, int(empirical.LATENESS_MARGIN * wait.longest))
    statuses = (group.detectors[1].status(retired=False) for group in state.arrival_groups)
    pauses_watched = any(status and status.state == "watching" for status in statuses)
    return Obstacle(
        key="unlabelled",
        stream="labels",
        subject="labels",
        detectors=names,
        reason=reason,
        progress=wait.last_sound,
        needs_labels=True,
        usual_wait=usual,
        usual_pause=None if pauses_watched else pause,
        explained=_is_reported(state, "labels"),
    )


def _is_reported(state: EngineState, stream: Stream) -> bool:
    """Whether an open incident says that the stream has stopped, or is being refused."""
    groups = state.arrival_groups
    return any(each.key == stream for own in groups for each in own.grouper.findings(own.kind))
