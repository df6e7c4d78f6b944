"""The event time that a log has reached, and which of its rows are a backfill.

Each row is classified once, in order of arrival, from the rows before it. The verdicts are kept as
spans, so that every later read agrees.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel
from xxhash import xxh3_64_intdigest

from firetower.stats import empirical
from firetower.stats.kernels import compiled
from firetower.stats.summaries import Integers
from firetower.tables.limits import SLIGHTLY_AHEAD
from firetower.tables.values.microseconds import DAY

Mask = NDArray[np.bool_]

UNSET_TIMES = (-DAY, 31 * DAY)
"""Zero in any zone, and Unix times that were read in too small a unit."""
_EARLIEST, _LATEST = -(2**62), 2**62
_SHORTEST_GAP, _MOST_SPANS = 1_024, 256


def is_unset(times: Integers) -> Mask:
    return (UNSET_TIMES[0] <= times) & (times < UNSET_TIMES[1])


def _batch_keys(batch: pl.Series) -> Integers:
    """0 for none. The last is saved, so it cannot be Polars' hash, which changes by release."""
    if batch.null_count() == len(batch):
        return np.zeros(len(batch), np.int64)
    lengths, names = batch.cast(pl.String).rle().struct.unnest()
    keys = [0 if name is None else xxh3_64_intdigest(name.encode()) for name in names]
    return np.repeat(np.array(keys, np.uint64).view(np.int64), lengths.to_numpy())


class _Reading(BaseModel):
    """What `_classify` carries from row to row, in its order."""

    time: int = _EARLIEST
    """The latest that a whole run of live rows has reached, so that a few cannot move it."""
    run_time: int = _LATEST
    run_rows: int = 0
    batch: int = 0
    filled_until: int = _EARLIEST
    """A backfill may run on up to the time at which it came."""
    loading: int = 1
    rows: int = 0
    """Live ones; of which `unordered` came out of order, and `fresh` followed the registration."""
    unordered: int = 0
    fresh: int = 0
    span_floor: int = _EARLIEST
    """The earliest live time since the last span began."""


@compiled
def _classify(
    times: Integers,
    timed: Mask,
    batches: Integers,
    carried: Integers,
    cutoff: int,
    registered_at: int,
) -> tuple[Mask, Mask]:
    """Which rows are a backfill, and which of those begin a span. `cutoff` is the last span's."""
    clock, run_time, run_rows, batch, filled_until = carried[:5]
    loading, rows, unordered, fresh, floor = carried[5:]
    backfill, begins = np.zeros(len(times), np.bool_), np.zeros(len(times), np.bool_)
    for row, time in enumerate(times):
        # A batch may be in any order, so the clock stands still until its end.
        if run_rows >= empirical.CLOCK_RUN_ROWS and (batches[row] != batch or batch == 0):
            leap = max(empirical.FIRST_LOAD_LEAP, 4 * (time - run_time))
            if clock > _EARLIEST and run_time - clock > leap:
                unordered = rows  # the files in between may follow
            clock, run_time, run_rows = max(clock, run_time), _LATEST, 0
            age = clock - registered_at
            if age >= 0 and (fresh >= empirical.FIRST_LOAD_ROWS or age >= empirical.BACKFILL_AGE):
                loading = 0
        if timed[row] and time < clock - empirical.BACKFILL_AGE:
            if (
                time < clock - empirical.FIRST_LOAD_AGE
                and rows >= empirical.FIRST_LOAD_ROWS
                and unordered <= empirical.FIRST_LOAD_DISORDER * rows
            ):
                loading = 0
            if loading:
                unordered += 1
            else:
                filled_until = clock - SLIGHTLY_AHEAD
        if timed[row] and time < filled_until:
            backfill[row], cutoff = True, max(cutoff, time + 1)
            if floor < cutoff:
                begins[row], cutoff, floor = True, time + 1, _LATEST
        else:
            run_time, floor, batch = min(run_time, time), min(floor, time), batches[row]
            run_rows, rows, fresh = run_rows + 1, rows + 1, fresh + (time >= registered_at)
    for at, value in enumerate(
        (clock, run_time, run_rows, batch, filled_until, loading, rows, unordered, fresh, floor)
    ):
        carried[at] = value
    return backfill, begins


class EventClock(BaseModel):
    scanned: int = 0
    """Rows before it are classified."""
    reading: _Reading = _Reading()
    spans: list[tuple[int, int, int]] = []
    """(start, stop, cutoff): at these positions, the times before the cutoff are a backfill."""
    gaps: list[tuple[int, int]] = []
    """Long runs of nothing else, which need not be read again."""
    backfill_rows: int = 0
    live_until: int = 0
    """One past the last live row."""
    marks: list[tuple[int, int]] = []
    """(service's time, event time) since that row: at first, and at the latest look."""
    restarted: int = 0
    """The position from which the clock counts, having been set back."""
    unset_at: int | None = None
    """The clock's time at the last row whose own was unset."""
    labelled_until: int = 0
    """Of live rows, as far as is known."""

    @property
    def loading(self) -> bool:
        return bool(self.reading.loading)

    @property
    def backfilling(self) -> bool:
        """Whether the last classified row is a backfill."""
        return bool(self.marks)

    def follow(self, facts: pl.DataFrame, unset: Mask, registered_at: int, now: int) -> None:
        """Classify the rows from `scanned` on."""
        start, self.scanned = self.scanned, self.scanned + len(facts)
        times, timed = facts["time"].to_numpy(), facts["timed"].to_numpy()
        kept = np.flatnonzero(facts["id"].is_not_null().to_numpy() & ~unset)
        if len(kept) and self.marks and self._was_set_back(int(times[kept].max()), now):
            self.reading, self.restarted = _Reading(loading=0), start
        batches = _batch_keys(facts["batch"])
        carried = np.array(list(vars(self.reading).values()))
        cutoff = self.spans[-1][2] if self.spans else _EARLIEST
        backfill, begins = _classify(
            times[kept], timed[kept], batches[kept], carried, cutoff, registered_at
        )
        self.reading = _Reading(**dict(zip(_Reading.model_fields, carried.tolist(), strict=True)))
        if unset.any() and self.reading.time > _EARLIEST:
            self.unset_at = self.reading.time
        live, old = unset.copy(), kept[backfill]
        live[kept[~backfill]] = True
        if len(old):
            self._record(start + old, times[old], begins[backfill], start + np.flatnonzero(live))
        if live.any():
            self.live_until, self.marks = self.scanned - int(live[::-1].argmax()), []
        if len(old) and not self.marks and start + old[-1] >= self.live_until:
            self.marks = [(now, int(times[old].max()))]

    def _was_set_back(self, newest: int, now: int) -> bool:
        """Only the service's clock tells this from a long backfill, which outruns it."""
        if newest >= self.reading.filled_until or now - self.marks[-1][0] < empirical.SET_BACK_WAIT:
            return False
        paces = [(newest - time) / (now - then) for then, time in self.marks]
        self.marks[1:] = [(now, newest)]
        overdue = now - self.marks[0][0] >= empirical.BACKFILL_AGE
        return overdue or any(0.5 <= pace <= 2 for pace in paces)

    def _record(self, positions: Integers, times: Integers, begins: Mask, live: Integers) -> None:
        firsts = np.union1d([0], np.flatnonzero(begins))
        stops = positions[np.append(firsts[1:], len(positions)) - 1] + 1
        cutoffs = np.maximum.reduceat(times, firsts) + 1
        new = np.column_stack([positions[firsts], stops, cutoffs])
        if not begins[0]:
            start, _, cutoff = self.spans.pop()
            new[0] = start, stops[0], max(cutoff, cutoffs[0])
        self.spans = [*self.spans, *map(tuple, new.tolist())][-_MOST_SPANS:]
        self.backfill_rows += len(positions)

        runs = np.column_stack([np.append(self.live_until, live + 1), [*live, self.scanned]])
        gaps = dict(self.gaps) | dict(runs[runs[:, 1] - runs[:, 0] >= _SHORTEST_GAP].tolist())
        self.gaps = list(gaps.items())[-_MOST_SPANS:]

    def is_backfill(self, positions: Integers, times: Integers) -> Mask:
        """For ascending positions. Those not classified yet go by the clock as it stands."""
        cutoffs, reading = np.full(len(positions), _EARLIEST), self.reading
        if not self.loading or (
            reading.rows >= empirical.FIRST_LOAD_ROWS and not reading.unordered
        ):
            age = empirical.FIRST_LOAD_AGE if self.loading else empirical.BACKFILL_AGE
            cutoffs[positions >= self.scanned] = max(reading.time - age, reading.filled_until)
        for start, stop, cutoff in self.spans:
            if len(positions) and start <= positions[-1] and stop > positions[0]:
                cutoffs[slice(*positions.searchsorted([start, stop]))] = cutoff
        return (times < cutoffs) & ~(is_unset(times) & (self.unset_at is not None))

    def after_gap(self, position: int) -> int:
        return next((stop for start, stop in self.gaps if start <= position < stop), position)
