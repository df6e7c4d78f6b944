"""What each detector is doing, for `status` and /metrics. One that cannot judge says why."""

import logging
from collections.abc import Iterator, Sequence

from firetower.alerting.incidents.series import INCIDENT_METRICS, incident_samples
from firetower.alerting.labels.maturity import scarce_labels
from firetower.alerting.state import EngineState
from firetower.checks.base import MetricGroup, Sample
from firetower.checks.baseline import Baseline
from firetower.checks.detector import STEP_ROWS, Detector
from firetower.checks.registry import DETECTORS, plugin_failures
from firetower.contract.alerts.incidents import DetectorStatus, Incident
from firetower.contract.errors import fault_text
from firetower.formatting import duration, moment
from firetower.stats import empirical
from firetower.tables.values.microseconds import MICROSECOND, MINUTE

logger = logging.getLogger(__name__)

_STATE = MetricGroup(
    "detector",
    {"state": "1 for the detector's state: watching, waiting, off or failed"},
    ("detector", "state"),
)
_PENDING = MetricGroup(
    "detector", {"pending_rows": "Predictions that the detector has not judged yet"}, ("detector",)
)
_BACKFILL = MetricGroup(
    "detector", {"backfill_rows": "Predictions left out as a backfill, once there are any"}
)
METRICS = {
    metric.name: metric
    for group in (
        *INCIDENT_METRICS,
        _STATE,
        _PENDING,
        _BACKFILL,
        *(own for each in DETECTORS for own in each.metrics),
    )
    for metric in group.metrics()
}


def _waiting_for_live_rows(state: EngineState) -> str | None:
    clock = state.event_clock
    if not clock.backfilling or (rows := clock.scanned - clock.live_until) < STEP_ROWS:
        return None
    return (
        f"Waiting for live rows: the last {rows:,} predictions are a backfill, from well before "
        f"{moment(clock.reading.time)}. Reports count them, and detectors do not."
    )


def _waiting_for_rows(state: EngineState) -> str | None:
    cursor = state.features.cursor
    if cursor.position == 0 and state.rows <= STEP_ROWS:
        return f"Waiting for more than {STEP_ROWS} predictions."
    if cursor.scanned == state.rows and state.rows - cursor.position > max(
        2 * STEP_ROWS, cursor.position // 100
    ):
        return "Waiting for the end of the last batch: a row of another, or ten quiet minutes."
    return None if cursor.position else "Waiting for the first whole step of predictions."


def _selected(baseline: Baseline, state: EngineState) -> str:
    scarce = scarce_labels(state.arrival, state.selection, baseline)
    return (
        f"Which labels come seems to depend on the outcome: too few {scarce} arrive. "
        "Check their source, or set label_delay or label_if."
    )


def _waiting_for_labels(baseline: Baseline, state: EngineState) -> str | None:
    wait, position = state.wait, state.labels.cursor.position
    delay = baseline.schema.options.label_delay
    if wait.missing:
        lack = f"Waiting for {wait.missing:,} labels of the predictions from row {position:,}."
        if delay is not None:
            age = duration(delay // MICROSECOND)
            return f"{lack} They are judged without them once labels from {age} later arrive."
        behind = state.rows - position > empirical.RECENT_LABEL_ROWS
        if behind and state.arrival.held:
            return f"{lack} {_selected(baseline, state)}"
        if behind or not wait.last_label:
            if (patience := state.arrival.patience) < MINUTE:
                return f"{lack} Those that never come are left out once later rows have theirs."
            return (
                f"{lack} Some come late, so they get up to {duration(patience)} more than others."
            )
    if not wait.last_label:
        return "Waiting for labels."
    if position - wait.last_label > empirical.RECENT_LABEL_ROWS:
        return f"Waiting for labels: the last {position - wait.last_label:,} predictions got none."
    if wait.last_unknown - wait.last_sound > empirical.RECENT_LABEL_ROWS:
        cause = _selected(baseline, state)
        return f"Missing labels count against any finding, so small changes go unseen. {cause}"
    return _waiting_for_rows(state)


def _status(
    baseline: Baseline, state: EngineState, detector_type: type[Detector]
) -> DetectorStatus:
    group = state.group_of(detector_type)
    pending = state.rows - group.cursor.position
    if detector_type.name in group.failures:
        return DetectorStatus(
            state="failed", reason=group.failures[detector_type.name], pending_rows=pending
        )
    try:
        detector = baseline.prepared(detector_type)
        if reason := detector.unavailable():
            return DetectorStatus(state="off", reason=reason)
        reason = _waiting_for_live_rows(state) or (
            _waiting_for_labels(baseline, state)
            if detector_type.needs_labels
            else _waiting_for_rows(state)
        )
        own = group.states.get(detector_type.name)
        if reason is None:
            reason = "Waiting for new rows." if own is None else detector.waiting(own)
        seen = None if own is None else detector.observation(own)
    except Exception as error:
        logger.exception("The detector %s failed", detector_type.name)
        return DetectorStatus(state="failed", reason=fault_text(error))
    said = seen if seen and (reason or "") in seen else " ".join(filter(None, (seen, reason)))
    return DetectorStatus(
        state="waiting" if reason else "watching", reason=said or None, pending_rows=pending
    )


def statuses(
    baseline: Baseline, state: EngineState, detectors: Sequence[type[Detector]]
) -> dict[str, DetectorStatus]:
    found = {
        detector_type.name: _status(baseline, state, detector_type) for detector_type in detectors
    }
    for group in state.arrival_groups:
        if status := group.detectors[0].status(retired=state.version_state == "retired"):
            found[group.kind] = status
    for name, reason in plugin_failures().items():
        found[name] = DetectorStatus(state="failed", reason=reason)
    return found


def _figures(
    baseline: Baseline, state: EngineState, detectors: Sequence[type[Detector]]
) -> Iterator[tuple[str, Sequence[Sample] | None]]:
    states = state.features.states | state.labels.states
    for detector_type in detectors:
        try:
            if detector_type.name in states:
                yield (
                    detector_type.name,
                    baseline.prepared(detector_type).samples(states[detector_type.name]),
                )
        except Exception:
            logger.exception("The detector %s failed", detector_type.name)
            yield detector_type.name, None


def samples(
    baseline: Baseline,
    state: EngineState,
    detectors: Sequence[type[Detector]],
    incidents: Sequence[Incident],
) -> list[Sample]:
    found = incident_samples(incidents)
    if left_out := state.event_clock.backfill_rows:
        found += _BACKFILL.samples({"backfill_rows": left_out})
    figures = dict(_figures(baseline, state, detectors))
    for name, status in statuses(baseline, state, detectors).items():
        shown = "failed" if figures.get(name, ()) is None else status.state
        found += _STATE.samples({"state": 1}, name, shown)
        if shown != "off" and any(detector_type.name == name for detector_type in detectors):
            found += _PENDING.samples(status, name)
    return found + [sample for own in figures.values() for sample in own or ()]
