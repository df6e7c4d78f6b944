"""Giving a detector that starts late, such as a new rule, the latest rows that others have judged.

Only what still holds after the last of them is reported, as of that row.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil

import numpy as np
from numpy.typing import NDArray

from firetower.alerting.detector_group import DetectorContext, DetectorGroup
from firetower.alerting.incidents.grouping import IncidentGrouper
from firetower.alerting.incidents.incident_state import IncidentState
from firetower.alerting.log.prediction_log import PredictionLog
from firetower.alerting.log.steps import Cursor, Steps, next_steps
from firetower.checks.detector import Detector

_MOST_READS = 8

Prepare = Callable[[Steps], tuple[Steps, NDArray[np.bool_]]]
"""Gives steps as the group's detectors see them, and which of their labels are unknown."""


def warm_up(
    group: DetectorGroup, log: PredictionLog, context: DetectorContext, prepare: Prepare, limit: int
) -> list[IncidentState]:
    """`limit` is the rows of one read. Returns the incidents that opened."""
    stop, (rows, time) = group.cursor.position, group.traffic.pace
    by_reads: dict[int, list[type[Detector]]] = {}
    for each in context.detectors if stop else ():
        fresh = each.name not in group.states and each.name not in group.failures
        if fresh and (wanted := each.warm_up_rows(rows / max(time, 1))):
            by_reads.setdefault(min(ceil(wanted / limit), _MOST_READS), []).append(each)
    changed, muted = [], context.baseline.schema.options.muted
    for reads, detectors in by_reads.items():
        # Rows that were logged after newer ones say nothing about the present.
        start = max(stop - reads * limit, group.order.past[1])
        trial = DetectorGroup(grouper=IncidentGrouper(name="warm-up"))
        for steps in _whole_steps(log, start, stop, limit):
            trial.judge(*prepare(steps), replace(context, detectors=detectors))
        group.states |= trial.states
        group.failures |= trial.failures
        for member in (each for each in trial.grouper.members() if not each.cleared):
            found = member.finding
            found = replace(found, position=stop, time=group.traffic.last_time or found.time)
            changed += group.grouper.record(member.detector, found, muted, context.upstream)
    return changed


def _whole_steps(log: PredictionLog, start: int, stop: int, limit: int) -> Iterator[Steps]:
    """Without the first, which may be the end of a sorted batch."""
    cursor, whole = Cursor(), start == 0
    cursor.skip_to(min(log.next_kept(start), stop))
    while cursor.position < stop:
        scanned = cursor.scanned
        if (steps := next_steps(log, cursor, stop, limit, closed=True)) is None:
            if cursor.scanned == scanned:
                return
            continue
        if whole:
            yield steps
        cursor.position, whole = int(steps.positions[-1 if whole else 0]), True
