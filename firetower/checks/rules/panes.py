"""A stream's past as a few consecutive summaries, which are the longer the older they are.

A sliding window is the sum of the newest, as in an exponential histogram (Datar and others, 2002).
"""

from collections.abc import Sequence, Set
from dataclasses import astuple, dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from firetower.checks.detector import STEP_ROWS, Chunk, State
from firetower.checks.fairness.group_sums import without_groups
from firetower.stats.summaries import Failure, Summaries, add, decode, encode
from firetower.tables.limits import SLIGHTLY_AHEAD

_PANES_A_WINDOW = 8
_FEWEST_ROWS = 2 * STEP_ROWS
"""Of a pane, unless its window is very short: each costs a look."""
_MOST_PANES = 24
_LONGEST_PAST = 1024
"""In windows."""


class Window(NamedTuple):
    size: int
    timed: bool
    """Whether `size` is in microseconds, and not in rows."""


@dataclass(frozen=True)
class Extent:
    start: int
    """Its first position in the log."""
    first: int
    """The times of its first and last rows, by the clock of `step_times`."""
    last: int
    rows: int
    """Those that count towards a window."""
    summed: int
    """Fewer than `rows`, where a large batch was thinned."""

    def plus(self, later: "Extent") -> "Extent":
        rows, summed = self.rows + later.rows, self.summed + later.summed
        return Extent(self.start, self.first, later.last, rows, summed)


@dataclass
class Pane:
    extent: Extent
    source: Summaries | bytes = field(default_factory=dict)
    """Most turns read few of the saved panes, and change fewer."""

    @cached_property
    def summaries(self) -> Summaries:
        return decode(self.source) if isinstance(self.source, bytes) else self.source

    def plus(self, later: "Pane") -> "Pane":
        return Pane(self.extent.plus(later.extent), add(self.summaries, later.summaries))


@dataclass(frozen=True)
class Span:
    """The newest panes."""

    panes: Sequence[Pane]
    factor: float
    """From a total of its rows to that of one window."""
    windows: float
    """Its length. Under 1 while the stream is shorter than a window."""

    @cached_property
    def summaries(self) -> Summaries:
        return add(*(pane.summaries for pane in self.panes))

    @cached_property
    def rows(self) -> int:
        return sum(pane.extent.rows for pane in self.panes)

    @property
    def thinning(self) -> float:
        return self.rows / max(sum(pane.extent.summed for pane in self.panes), 1)


class Panes:
    """Oldest first. `filling` is the one that rows are still added to."""

    def __init__(self, window: Window, closed: list[Pane], filling: Pane | None = None) -> None:
        self.window, self.closed, self.filling = window, closed, filling

    @classmethod
    def load(cls, window: Window, state: State) -> Self:
        data, table = state["summaries"].tobytes(), state["panes"].tolist()
        edges = pairwise(accumulate((row[-1] for row in table), initial=0))
        panes = [
            Pane(Extent(*row[:-1]), data[a:b]) for row, (a, b) in zip(table, edges, strict=True)
        ]
        filling = panes.pop() if state["filling"][0] else None
        return cls(window, panes, filling)

    def saved(self) -> State:
        panes = [*self.closed, *filter(None, [self.filling])]
        data = [p.source if isinstance(p.source, bytes) else encode(p.source) for p in panes]
        table = [(*astuple(pane.extent), len(own)) for pane, own in zip(panes, data, strict=True)]
        return {
            "panes": np.array(table, np.int64).reshape(-1, 6),
            "summaries": np.frombuffer(b"".join(data), np.uint8),
            "filling": np.array([self.filling is not None]),
        }

    def fill(self, extent: Extent) -> None:
        before = self.filling
        self.filling = Pane(before.extent.plus(extent), before.source) if before else Pane(extent)

    def add(self, summaries: Summaries) -> None:
        if self.filling:
            self.filling = Pane(self.filling.extent, add(self.filling.summaries, summaries))

    @property
    def is_full(self) -> bool:
        """Whether the filling pane has its share of a window's rows, or of its time."""
        if self.filling is None:
            return False
        own, size = self.filling.extent, self.window.size
        if not self.window.timed:
            rows = min(sum(pane.extent.rows for pane in self.closed), size)
            return own.rows >= max(rows / _PANES_A_WINDOW, min(_FEWEST_ROWS, size / 2))
        since = self.closed[-1].extent.last if self.closed else own.first
        rows = self.span().rows if self.closed else 0
        lasted = own.last - since >= size / _PANES_A_WINDOW
        return lasted or own.rows >= max(rows / _PANES_A_WINDOW, _FEWEST_ROWS)

    def close(self) -> None:
        if self.filling:
            self.closed.append(self.filling)
            self.filling = None
        if len(self.closed) > _MOST_PANES:
            self._shorten()

    def _ages(self) -> list[int]:
        """For each pane, how far it begins before the end of the last."""
        if self.window.timed:
            return [self.closed[-1].extent.last - pane.extent.first for pane in self.closed]
        return list(accumulate(pane.extent.rows for pane in reversed(self.closed)))[::-1]

    def _shorten(self) -> None:
        """Merge the two neighbours that are shortest for their age, and spare the window's."""
        ages, size = [*self._ages(), 0], self.window.size
        if ages[1] > _LONGEST_PAST * size:
            del self.closed[0]
            return

        def cost(index: int) -> float:
            older, newer = ages[index], ages[index + 2]
            return (older - newer) / max(newer, size) * (4 if newer < size else 1)

        index = min(range(len(self.closed) - 2), key=cost)
        self.closed[index : index + 2] = [self.closed[index].plus(self.closed[index + 1])]

    def span(self, windows: float = 1) -> Span:
        """The fewest of the newest panes that cover so many windows, or else all."""
        size, reach = self.window.size, windows * self.window.size
        if not self.window.timed:
            ages = self._ages()
            index = max(sum(age >= reach for age in ages) - 1, 0)
            return Span(self.closed[index:], min(size / max(ages[index], 1), 1), ages[index] / size)
        now = self.closed[-1].extent.last
        index = sum(pane.extent.last <= now - reach for pane in self.closed)
        index += windows == 1 and self._is_earlier_run(index, now - reach)
        panes = self.closed[index:]
        oldest = panes[0].extent
        if windows > 1 or (not index and now - oldest.first < size):
            length = now - (self.closed[index - 1].extent.last if index else oldest.first)
            # Before the first pane, it is not known since when its rows had been gathering.
            return Span(panes, size / max(length, 1) if index else 1, length / size)
        outside = max(now - size - oldest.first, 0) / max(oldest.last - oldest.first, 1)
        rows = sum(pane.extent.rows for pane in panes)
        return Span(panes, 1 - outside * oldest.rows / max(rows, 1), 1)

    def _is_earlier_run(self, index: int, edge: float) -> bool:
        """Whether a pane is a batch just inside the window's edge.

        A nightly job that runs a little early must not put two nights into one day.
        """
        if index + 1 >= len(self.closed):
            return False
        own = self.closed[index].extent
        gap = self.closed[index + 1].extent.first - own.last
        if index:
            gap = min(gap, own.first - self.closed[index - 1].extent.last)
        margin = min(gap / 2, self.window.size / _PANES_A_WINDOW)
        return own.last - own.first < margin and own.last - edge < margin

    def keep(self, span: Span) -> None:
        """Forget the panes before it."""
        self.closed = list(span.panes)


def without_names(state: State, names: Set[str]) -> State:
    """Saved panes, for an erasure: a figure of fairness keeps its sums by the groups' names."""
    panes = Panes.load(Window(0, timed=False), state)

    def pooled(pane: Pane) -> Pane:
        sums: Summaries = {
            name: own
            if isinstance(own, Failure)
            else {part: without_groups(table, names) for part, table in own.items()}
            for name, own in pane.summaries.items()
        }
        return Pane(pane.extent, sums)

    panes.closed = list(map(pooled, panes.closed))
    panes.filling = panes.filling and pooled(panes.filling)
    return panes.saved()


def step_times(
    chunk: Chunk, clock: NDArray[np.int64], *, timed: bool
) -> tuple[list[tuple[int, int]], NDArray[np.int64]]:
    """When each step began and ended, by a clock that never stops or goes back, and that clock.

    It is the last step's end, by event time and by its own. A jump back, as between two files of
    a first load, counts as time that has passed, and a row far from the rest of its step does not.
    """
    if not timed:
        return [(0, 0)] * len(chunk.ends), clock
    found = []
    for times in np.split(chunk.row_times.times, chunk.ends[:-1]):
        times = np.sort(times)
        low, high = times[len(times) // 4], times[-1 - len(times) // 4]
        near = times[(times >= low - 3 * (high - low)) & (times <= high + 3 * (high - low))]
        first, last = int(near[0]), int(near[-1])
        previous, own = clock.tolist() or (first, 0)
        if 0 < previous - last < SLIGHTLY_AHEAD:  # the clocks of two senders
            last = previous
        passed = abs(last - previous)
        found.append((own + passed - min(last - first, passed), own + passed))
        clock = np.array([last, own + passed])
    return found, clock
