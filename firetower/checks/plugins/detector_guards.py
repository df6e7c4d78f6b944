"""A plugin's detectors, with their findings and states verified before the engine stores them."""

import math
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
from pydantic import TypeAdapter

from firetower.checks.base import Sample
from firetower.checks.baseline import Baseline
from firetower.checks.detector import Chunk, Cleared, Detector, Event, Finding, State
from firetower.checks.findings import Window
from firetower.checks.plugins.guards import (
    PluginError,
    contained,
    is_text,
    require,
    verified_samples,
)
from firetower.tables.values.microseconds import from_micros

_ARRAYS = ("ends", "positions", "times", "weights", "daily_rows", "unknown")
# Grouping, messages and pages give these a meaning.
_RESERVED_EVIDENCE = frozenset({"segment", "findings", "resolved_because", "inhibited_by"})
_FINDING = TypeAdapter(Finding)


def guarded_detector(
    own: type[Detector], plugin_name: str, weight: float, kinds: Collection[str]
) -> type[Detector]:
    """`kinds` are the plugin's own. A finding of another kind could join, and mask, an incident."""
    base: Any = own

    class Guarded(base):  # type: ignore[misc]
        plugin, budget_weight = plugin_name, weight

        @contained
        def __init__(self, baseline: Baseline) -> None:
            self.depends_on(baseline)  # so that its failure is the detector's
            super().__init__(baseline)

        @classmethod
        @contained
        def depends_on(cls, baseline: Baseline) -> list[object]:
            return list(super().depends_on(baseline))

        # The engine calls these two outside a detector's isolation.
        @classmethod
        def variants(cls, baseline: Baseline) -> Sequence[type[Detector]]:
            return (cls,)

        @classmethod
        def warm_up_rows(cls, pace: float) -> float:
            return 0

        @contained
        def observation(self, state: State) -> str | None:
            return _reason(super().observation(deepcopy(state)))

        @contained
        def unavailable(self) -> str | None:
            return _reason(super().unavailable())

        @contained
        def waiting(self, state: State) -> str | None:
            return _reason(super().waiting(deepcopy(state)))

        @contained
        def start(self, previous: State | None) -> State:
            return _verified_state(super().start(previous))

        @contained
        def carry(self, state: State, earlier: Detector) -> State | None:
            carried = super().carry(state, earlier)
            return None if carried is None else _verified_state(carried)

        @contained
        def advance(self, state: State, chunk: Chunk) -> Sequence[Event]:
            # The other detectors read the same arrays.
            copies = {name: getattr(chunk, name).copy() for name in _ARRAYS}
            events = super().advance(state, replace(chunk, **copies, _shared={}))
            require(isinstance(events, list | tuple), "advance must return a list of events.")
            _verified_state(state)
            return [_verified_event(event, chunk, kinds) for event in events]

        @contained
        def samples(self, state: State) -> Sequence[Sample]:
            return verified_samples(super().samples(deepcopy(state)), own.metrics)

        if own.review is not Detector.review:  # or the engine would read rows for nothing

            @contained
            def review(self, finding: Finding, window: Window) -> Finding | None:
                latest = super().review(deepcopy(finding), window)
                return None if latest is None else _verified_finding(latest, kinds)

    return Guarded


def _reason(given: str | None) -> str | None:
    require(given is None or is_text(given), "A reason must be text, or None.")
    return str(given) if given else None


def _verified_state(state: State) -> State:
    require(
        isinstance(state, dict)
        and all(type(name) is str and is_text(name) for name in state)
        and all(isinstance(array, np.ndarray | np.generic) for array in state.values())
        and all(array.dtype.kind in "biufU" and array.dtype.itemsize for array in state.values()),
        "A detector's state must be a dict of NumPy arrays of numbers or text.",
    )
    return state


def _verified_event(event: Event, chunk: Chunk, kinds: Collection[str]) -> Event:
    require(isinstance(event, Finding | Cleared), "An event must be a Finding or a Cleared.")
    at_a_step = ((chunk.positions == event.position) & (chunk.times == event.time)).any()
    require(at_a_step, "An event's position and time must be those of a step of the chunk.")
    if isinstance(event, Finding):
        return _verified_finding(event, kinds)
    return Cleared(str(event.key), int(event.position), int(event.time))


def _verified_finding(given: Finding, kinds: Collection[str]) -> Finding:
    """As it will be after the engine's state has been saved and loaded."""
    try:
        fields = vars(given) | {"harm": given.harm.to_dict()}
        finding = _FINDING.validate_json(orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY))
        for time in (finding.time, finding.started_at or 0):
            from_micros(time)
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise PluginError("A Finding must hold plain values of its fields' types.") from None
    require(finding.kind in kinds, f"A Finding's kind must be one of {sorted(kinds)}.")
    texts = (finding.key, finding.subject, finding.summary, finding.public_summary or "")
    require(all(map(is_text, texts)), "A Finding's key, subject and summary must be text.")
    require(0 <= finding.since <= finding.position, "since must be from 0 to the position.")
    require(math.isfinite(finding.size), "A Finding's size must be finite.")
    reserved = sorted(_RESERVED_EVIDENCE & finding.evidence.keys())
    require(not reserved, f"The keys {reserved} of evidence are Firetower's own.")
    share = finding.evidence.get("share", 0)
    require(isinstance(share, int | float), "In evidence, share must be a number.")
    return finding
