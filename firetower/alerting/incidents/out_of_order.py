"""Findings in rows that were logged after newer ones: they are history, and change nothing live.

Detectors take a log in order of arrival, so old rows clear findings that still hold, and leave some
that are long over. Both wait until detectors have had enough present rows to correct themselves.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from firetower.alerting.incidents.grouping import IncidentGrouper
from firetower.alerting.incidents.incident_state import IncidentState
from firetower.alerting.log.step_order import Order, Run
from firetower.alerting.policy import Cause
from firetower.checks.detector import STEP_ROWS, Cleared, Event


def record(
    grouper: IncidentGrouper,
    detector: str,
    event: Event,
    run: Run,
    muted: Collection[str],
    upstream: Sequence[Cause],
) -> list[IncidentState]:
    """`IncidentGrouper.record`, for a step of any order."""
    start, stop = run.past
    cites_past = (
        not isinstance(event, Cleared)
        and 0 < start <= event.since + STEP_ROWS
        and event.since < stop + STEP_ROWS
    )
    if run.order is Order.PRESENT and not cites_past:
        return grouper.record(detector, event, muted, upstream)
    key = f"{detector}:{event.key}"
    holder = grouper.holding(key)
    if holder and not holder.past:
        holder.members[key].unconfirmed = isinstance(event, Cleared)
        return []
    if isinstance(event, Cleared):
        return grouper.record(detector, event, muted, upstream)
    if run.order is Order.PAST and cites_past:
        return grouper.record(detector, event, muted, upstream, past=True)
    ended = grouper.clear(key, event.position, event.time) if holder else []
    # The step from old rows to present ones is no change in the stream.
    if alike := [each for each in grouper.open if each.kind == event.kind and not each.past]:
        event = replace(event, abrupt=False, since=alike[-1].leader().finding.since)
    return ended + grouper.record(detector, event, muted, upstream)


def settle(
    grouper: IncidentGrouper,
    past_until: int,
    at: tuple[int, int],
    muted: Collection[str],
    upstream: Sequence[Cause],
) -> list[IncidentState]:
    """End what present rows have not confirmed, and take up what they have not cleared."""
    changed = []
    waiting = [(m, i.past) for i in grouper.open for m in i.active() if i.past or m.unconfirmed]
    for member, _ in waiting:
        changed += grouper.clear(member.key, *at)
    for member in (member for member, past in waiting if past):
        finding = replace(member.finding, position=at[0], time=at[1])
        changed += grouper.record(member.detector, finding, muted, upstream)
    for member in grouper.members():  # the step after the past may begin with some of its rows
        member.reviewed = max(member.reviewed[0], past_until + STEP_ROWS), member.reviewed[1]
    return changed
