"""Incidents in order, and laid out along time."""

from collections.abc import Iterable
from dataclasses import dataclass

from firetower.contract.alerts.incidents import Incident
from firetower.store.queries.history import Span
from firetower.tables.values.microseconds import DAY, to_micros
from firetower_service.pages.filters import day, moment
from firetower_service.status_text import most_severe_first

_TICKS = 4


@dataclass(frozen=True)
class Timeline:
    lanes: dict[str, list[tuple[Incident, float, float]]]
    """By kind: each incident with its left edge and its width, in percent."""
    ticks: list[str]
    incidents: list[Incident]


def timeline(incidents: Iterable[Incident], asked: Span, logged: Span) -> Timeline:
    """One that lies past the last prediction, as a silence does, is drawn at the right edge."""
    start, end = max(asked[0], logged[0]), min(asked[1], logged[1])
    length = max(end - start, 1)
    lanes: dict[str, list[tuple[Incident, float, float]]] = {}
    shown = []
    for incident in most_severe_first(incidents):
        opened = to_micros(incident.opened_at)
        closed = to_micros(incident.resolved_at) if incident.resolved_at else asked[1]
        if opened < asked[1] and closed >= asked[0]:
            left, right = (min(max(100 * (at - start) / length, 0), 100) for at in (opened, closed))
            left = min(left, 99)
            # The most severe are drawn last, and so on top.
            bar = incident, round(left, 2), round(max(right - left, 1), 2)
            lanes.setdefault(incident.kind, []).insert(0, bar)
            shown.append(incident)
    spell = day if length > _TICKS * DAY else moment
    ticks = [spell(start + length * tick // _TICKS) for tick in range(_TICKS + 1)]
    return Timeline(lanes, list(dict.fromkeys(ticks)), shown)
