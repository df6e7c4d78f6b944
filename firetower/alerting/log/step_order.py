"""Which steps of a first load come after newer ones, and so say nothing about the present."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from firetower.checks.detector import Chunk
from firetower.stats import empirical


class Order(Enum):
    PRESENT = auto()
    PAST = auto()
    RETURNING = auto()
    """Of the present, but too soon after the past for detectors to have left that behind."""


class Run(NamedTuple):
    """Consecutive steps of one order, with the positions of the last past rows by their end."""

    stop: int
    order: Order
    past: tuple[int, int]


class StepOrder(BaseModel):
    newest: int | None = None
    """The latest median time of a step, which neither a shuffle nor a few wrong clocks inflate."""
    short: tuple[int, int] | None = None
    """The rows and the earliest median of the latest steps, while they are too few to move it."""
    past: tuple[int, int] = (0, 0)

    def runs(self, chunk: Chunk, restarted: int) -> list[Run]:
        """`restarted` is the position at which the clock was set back for good."""
        shares = np.arange(empirical.CLOCK_RUN_ROWS) / empirical.CLOCK_RUN_ROWS
        sampled = chunk.starts[:, None] + np.outer(chunk.ends - chunk.starts, shares).astype(int)
        medians = np.sort(chunk.row_times.times[sampled])[:, len(shares) // 2]
        sizes, has_times = chunk.ends - chunk.starts, chunk.daily_rows > 0
        steps = np.column_stack([chunk.positions, chunk.times, medians, sizes, has_times])
        runs: list[Run] = []
        start = chunk.start
        for stop, (end, latest, median, rows, timed) in enumerate(steps.tolist(), 1):
            if start <= restarted < end or end <= empirical.FIRST_LOAD_ROWS:
                self.newest = self.short = None
            elif (
                timed and self.newest is not None and latest < self.newest - empirical.BACKFILL_AGE
            ):
                self.past = (self.past[0] if self.past[1] == start else start, end)
            elif timed:
                self._reach(median, rows)
            order = self._order(end)
            if runs and runs[-1].order == order:
                runs.pop()
            runs.append(Run(stop, order, self.past))
            start = end
        return runs

    def _reach(self, time: int, rows: int) -> None:
        """A row that lies far ahead ends a step, so it may be all of one."""
        if rows < empirical.CLOCK_RUN_ROWS and self.short is not None:
            rows, time = rows + self.short[0], min(time, self.short[1])
        self.short = (rows, time) if rows < empirical.CLOCK_RUN_ROWS else None
        if self.short is None:
            self.newest = time if self.newest is None else max(self.newest, time)

    def _order(self, position: int) -> Order:
        if self.past[1] == 0 or position - self.past[1] >= empirical.REVIEW_ROWS:
            return Order.PRESENT
        return Order.PAST if position == self.past[1] else Order.RETURNING
