"""Keeping the detectors' evidence and open findings when their baseline loses some rows."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from firetower.alerting.incidents.grouping import IncidentGrouper
from firetower.alerting.incidents.incident_state import Member
from firetower.alerting.state import EngineState
from firetower.checks.baseline import Baseline
from firetower.checks.detector import Detector, State
from firetower.checks.registry import DETECTORS

logger = logging.getLogger(__name__)

_OUTDATED = "outdated"  # like no fingerprint of the engine's, so the detector starts afresh


def prepare_detectors(baseline: Baseline) -> None:
    for detector in DETECTORS:
        with suppress(Exception):  # the detector groups report it
            baseline.prepared(detector).unavailable()


def carried_state(saved: bytes, old: Baseline, new: Baseline) -> bytes:
    """What `Engine.save` gave under `old`, as it would be under `new`."""
    engine_state = EngineState.from_bytes(saved)
    for detector in DETECTORS:
        group = engine_state.group_of(detector)
        if detector.name not in group.states:
            continue
        try:
            state = _carried(
                group.states[detector.name],
                group.grouper,
                old.prepared(detector),
                new.prepared(detector),
            )
        except Exception:  # an erasure must not fail for it
            logger.exception("The evidence of the detector %s cannot be kept", detector.name)
            state = None
        if state is None:
            engine_state.fingerprints[detector.name] = _OUTDATED
            del group.states[detector.name]
        else:
            group.states[detector.name] = state
    return engine_state.to_bytes()


def _carried(
    state: State, grouper: IncidentGrouper, earlier: Detector, later: Detector
) -> State | None:
    if earlier.unavailable() or later.unavailable():
        return state
    # The state may be older than an edit or an upgrade, which the engine will deal with.
    if any(state.get(name, own).shape != own.shape for name, own in earlier.start(None).items()):
        return state
    if (carried := later.carry(state, earlier)) is not None:
        keys = later.renamed_keys(earlier)
        grouper.muted = _renamed(grouper.muted, later.name, keys)
        grouper.dormant = _renamed(grouper.dormant, later.name, keys)
        for incident in grouper.open:
            incident.members = _renamed(incident.members, later.name, keys)
    return carried


def _renamed(
    members: dict[str, Member], detector: str, keys: Mapping[str, str]
) -> dict[str, Member]:
    renamed = {}
    for key, member in members.items():
        if member.detector == detector and member.finding.key in keys:
            member.finding = replace(member.finding, key=keys[member.finding.key])
            key = member.key
        # A cleared finding may have kept a key that an open one has now taken.
        if key not in renamed or not member.cleared:
            renamed[key] = member
    return renamed
