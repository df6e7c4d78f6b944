"""Open findings whose detector has started afresh after an edit, and has not found them again.

An edit is no evidence that a fault has ended, so they hold until enough new rows have been judged.
"""

from collections.abc import Sequence

import numpy as np

from firetower.alerting.incidents.grouping import IncidentGrouper
from firetower.alerting.incidents.incident_state import Member
from firetower.checks.detector import Chunk, Cleared, Event
from firetower.stats import empirical


def begin(member: Member) -> None:
    proof = member.position - member.finding.since
    rows = max(empirical.PROBATION_FACTOR * proof, empirical.RECOVERY_ROWS)
    member.probation_rows = member.probation_rows or rows


def endings(
    grouper: IncidentGrouper, detector: str, chunk: Chunk, found: Sequence[Event], *, labelled: bool
) -> list[Event]:
    """Count the chunk's rows off. `found` are the detector's own events in it."""
    waiting = [m for m in grouper.members() if m.detector == detector and m.probation_rows]
    if not (waiting := [member for member in waiting if not member.cleared]):
        return []
    counted = chunk.rows.facts["weight"].to_numpy() > 0
    lengths = np.add.reduceat(counted, chunk.starts, dtype=np.int64) * chunk.thinning
    if labelled:  # a step whose labels have stopped, or are in doubt, clears nothing
        known = chunk.rows.facts["label"].is_not_null().to_numpy()
        lengths *= np.logical_or.reduceat(known, chunk.starts)
        lengths *= ~np.logical_or.reduceat(chunk.unknown, chunk.starts)
    judged = np.rint(lengths).astype(np.int64).cumsum()
    ended: list[Event] = []
    for member in waiting:
        key, step = member.finding.key, int(judged.searchsorted(member.probation_rows))
        if step == len(judged):
            member.probation_rows -= int(judged[-1])
        elif not any(e.key == key and e.position <= chunk.positions[step] for e in found):
            ended.append(Cleared(key, int(chunk.positions[step]), int(chunk.times[step])))
    return ended
