"""Cutting a log into steps whose bounds follow from the rows alone, never from their arrival."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from firetower.alerting.log.prediction_log import PredictionLog, all_blank, without_backfill
from firetower.checks.detector import STEP_ROWS
from firetower.stats import empirical
from firetower.stats.kernels import compiled
from firetower.tables.rows import Rows

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Cursor(BaseModel):
    position: int = 0
    """Rows before it are judged."""
    scanned: int = 0
    """How far ends of steps were looked for. Past one read, it is within a single long step."""
    last_live: int | None = None
    """That step's last row so far, if it has a backfill in it."""
    waiting_since: int = 0
    """By the service's clock, since when rows have kept coming and ended no step."""

    def skip_to(self, position: int) -> None:
        self.position, self.scanned = position, max(self.scanned, position)


@dataclass(frozen=True)
class Steps:
    """Whole steps, laid out as in `Chunk`."""

    rows: Rows
    start: int
    ends: NDArray[np.int64]
    positions: NDArray[np.int64]
    thinning: float = 1.0
    """The live rows that each of `rows` stands for."""

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.concatenate([[0], self.ends[:-1]])

    def head(self, steps: int) -> "Steps":
        rows = self.rows.slice(0, int(self.ends[steps - 1]))
        return replace(self, rows=rows, ends=self.ends[:steps], positions=self.positions[:steps])


def thinned(log: PredictionLog, start: int, stop: int, limit: int) -> Rows:
    """At most `limit` evenly spaced rows, which stand for a batch even if it is sorted."""
    return _thinned(log, start, stop, limit)[0]


def live_count(log: PredictionLog, start: int, stop: int, limit: int) -> int:
    """How many of these rows are no backfill."""
    return _thinned(log, start, stop, limit)[1]


def _thinned(log: PredictionLog, start: int, stop: int, limit: int) -> tuple[Rows, int]:
    """With the number of live rows. If there are none, a blank stands in."""
    parts: list[tuple[Rows, NDArray[np.float64]]] = []
    count, first = 0, start
    while first < stop:
        rows, _ = without_backfill(log.rows(first, min(first + limit, stop)), first)
        if len(rows):
            # The count is known only at the end. Multiples of the golden ratio are evenly spread
            # below any bound, and in step with no pattern in the rows.
            keys = np.asarray(np.arange(count, count + len(rows)) * _GOLDEN_RATIO % 1, np.float64)
            parts.append((rows, keys))
            count += len(rows)
        if count > limit and len(rows):
            keys = np.concatenate([keys for _, keys in parts])
            kept = np.sort(np.argpartition(keys, limit)[:limit])
            parts = [(Rows.concat([part for part, _ in parts]).take(kept), keys[kept])]
        first = log.next_kept(first + limit) if first + limit < stop else stop
    if not parts:
        return log.rows(start, min(start + 1, stop)), 0
    return Rows.concat([part for part, _ in parts]), count


def _joined(facts: pl.DataFrame) -> NDArray[np.bool_]:
    """For each row but the last, whether the next shares its batch or its timestamp."""
    times, timed, batch = facts["time"].to_numpy(), facts["timed"].to_numpy(), facts["batch"]
    joined: NDArray[np.bool_] = (times[1:] == times[:-1]) & timed[1:] & timed[:-1]
    if batch.null_count() < len(batch):
        joined |= (batch[1:] == batch[:-1]).fill_null(False).to_numpy()
    return joined


@compiled
def _cut(
    joined: NDArray[np.bool_],
    times: NDArray[np.int64],
    timed: NDArray[np.bool_],
    positions: NDArray[np.int64],
    first: int,
    largest: int,
) -> NDArray[np.int64]:
    """Rows before `first` are judged. `joined` also says whether more may follow the last row."""
    ends = np.empty(len(times), dtype=np.int64)
    count, ordered = 0, True
    for end in range(first + 1, len(times) + 1):
        size, last, before = end - first, end - 1, max(first - 1, 0)
        span = times[last] - times[before]
        # Rows in no order span much time without being sparse.
        ordered = ordered and timed[before] and timed[last] and span > -empirical.LONGEST_STEP
        if joined[last] or (size < STEP_ROWS and not (ordered and span >= empirical.LONGEST_STEP)):
            continue
        brief = (
            end < len(times)
            and timed[first]
            and timed[last]
            and abs(times[end] - times[first]) < empirical.STEP_SPAN
        )
        if (
            size < STEP_ROWS
            or not brief
            or size >= min(positions[first] // empirical.FEWEST_STEPS, largest)
        ):
            ends[count] = first = end
            count, ordered = count + 1, True
    return ends[:count]


def next_steps(
    log: PredictionLog, cursor: Cursor, stop: int, limit: int, *, closed: bool
) -> Steps | None:
    """The whole steps in one read from the cursor, short of `stop`.

    `closed` says that no row after `stop` belongs with the one before it. A step longer than
    `limit` takes several calls, which move `cursor.scanned`, to find its end.
    """
    start = cursor.position
    if stop <= start:
        return None
    if cursor.scanned > start + limit:
        return _long_step(log, cursor, stop, limit, closed=closed)
    first, end = max(start - 1, 0), min(start + limit + 1, stop)
    read, positions = without_backfill(log.rows(first, end), first)
    before, full = int(positions.searchsorted(start)), end - start > limit
    facts, rows = read.facts, read.slice(before, len(read))
    ends = np.empty(0, dtype=np.int64)
    if len(rows):
        times, timed = facts["time"].to_numpy(), facts["timed"].to_numpy()
        stands_alone = not timed[-1] and facts["batch"][-1] is None
        joined = np.append(_joined(facts), full or not (closed or stands_alone))
        ends = _cut(joined, times.copy(), timed.copy(), positions, before, limit // 2) - before
    cursor.scanned = min(end, start + limit + (not len(ends)))
    stops = positions[before + ends - 1] + 1
    if closed and not full and (not len(rows) or positions[-1] + 1 < stop):
        # The backfill that the log ends in is not left pending.
        if not len(rows):
            return _one_step(log, start, stop, limit)
        ends, stops = np.append(ends[ends < len(rows)], len(rows)), stops[ends < len(rows)]
        stops = np.append(stops, stop)
    if len(ends):
        return Steps(rows.slice(0, int(ends[-1])), start, ends, stops)
    if not full:
        return None
    cursor.last_live = int(positions[-1]) if len(rows) and positions[-1] + 1 < end else None
    return _long_step(log, cursor, stop, limit, closed=closed)


def _long_step(
    log: PredictionLog, cursor: Cursor, stop: int, limit: int, *, closed: bool
) -> Steps | None:
    last = cursor.scanned - 1 if cursor.last_live is None else cursor.last_live
    first = cursor.scanned if cursor.last_live is None else min(log.next_kept(cursor.scanned), stop)
    end = min(first + limit, stop)
    previous, _ = without_backfill(log.rows(last, last + 1), last)
    rows, positions = without_backfill(log.rows(first, end), first)
    columns = ["time", "timed", "batch"]
    joined = _joined(pl.concat([previous.facts[columns], rows.facts[columns]]))
    if not len(previous):  # the step is all backfill, and ends at the first live row
        joined = np.zeros(len(rows), np.bool_)
    count = len(joined) if joined.all() else int(joined.argmin())
    cursor.scanned = int(positions[count]) if count < len(rows) else end
    last = int(positions[count - 1]) if count else last
    cursor.last_live = last if len(previous) and last + 1 < cursor.scanned else None
    if count == len(rows) and not (closed and end == stop):
        return None
    return _one_step(log, cursor.position, cursor.scanned, limit)


def _one_step(log: PredictionLog, start: int, stop: int, limit: int) -> Steps:
    rows, count = _thinned(log, start, stop, limit)
    return Steps(rows, start, np.array([len(rows)]), np.array([stop]), count / len(rows))


def ends_in_batch(log: PredictionLog) -> bool:
    """Whether the last two rows belong together, so that only silence can end their step."""
    if len(log) < 2:
        return False
    last = log.rows(len(log) - 2, len(log))
    return all_blank(last) or bool(_joined(last.facts)[0])
