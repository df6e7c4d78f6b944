"""Measuring open findings again on the latest rows, at steps that follow from the log alone."""

from collections.abc import Sequence

import numpy as np

from firetower.alerting.incidents.incident_state import Member
from firetower.checks.detector import Chunk, Finding
from firetower.checks.findings import Window
from firetower.stats import empirical
from firetower.tables.rows import Rows

_OTHERS = 2
_SLICES, _SLICE_ROWS = 32, 500
"""What is read of a longer window, so that an open incident does not double the reading."""


def due_step(member: Member, opened_at: int, chunk: Chunk) -> int:
    """The first step at which it is to be reviewed; one past the last, if none."""
    row, time = member.reviewed
    untimed = max(empirical.REVIEW_UNTIMED_ROWS, empirical.REVIEW_LOG_SHARE * row)
    if member.finding.harm.loss is None:  # dearer to measure, and its detector sees it end
        untimed = max(untimed, min(row - member.position, empirical.UNTIMED_YEAR))
    span = np.clip(time - opened_at, empirical.SHORTEST_REVIEW, empirical.LONGEST_REVIEW)
    rows = chunk.positions - row
    # The last review's time may have come from a clock that was far ahead.
    due = np.where(
        chunk.daily_rows > 0,
        (rows >= empirical.REVIEW_ROWS) & (abs(chunk.times - time) >= span),
        rows >= untimed,
    )
    return int(due.argmax()) if due.any() else len(due)


def chosen(leader: Member, fellows: Sequence[Member]) -> list[Member]:
    """The leader and, in turn, a few of the others, any of which may have grown worse."""
    others = (each for each in fellows if each is not leader and not each.finding.minor)
    return [leader, *sorted(others, key=lambda each: each.finding.position)[:_OTHERS]]


def window(finding: Finding, chunk: Chunk, start: int, step: int) -> Window | None:
    """None if few of the rows count, as when most are a backfill."""
    stop = int(chunk.positions[step])
    if stop - start <= _SLICES * _SLICE_ROWS:
        rows = chunk.history(start, stop)
    else:
        firsts = np.linspace(start, stop - _SLICE_ROWS, _SLICES).astype(np.int64).tolist()
        rows = Rows.concat([chunk.history(first, first + _SLICE_ROWS) for first in firsts])
    rows = rows.filter(rows.facts["weight"] > 0)
    enough = len(rows) >= empirical.REVIEW_ROWS // 2
    return Window(chunk, step, start, rows, finding) if enough else None
