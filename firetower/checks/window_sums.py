"""The summaries of a window that moves by a few rows at a time.

Those of its core, the rows that will stay a while, are kept, and only the others are summed afresh.
Nothing is subtracted, so an outlier that leaves the window leaves no rounding residue.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.checks.evaluation import summarise
from firetower.stats.summaries import Failure, Floats, Integers, Summaries, add
from firetower.tables.rows import Rows

_EDGE = 0.04
"""The share of the oldest rows that a core leaves out. It trades the rows that are summed at each
move against how often a core is: about even where a move is a thousandth of the window."""


@dataclass(frozen=True)
class _Part:
    """Rows by all that can change under one baseline, with the summaries computed so far."""

    seqs: Integers
    labels: Floats
    raw: NDArray[np.bool_]
    summaries: Summaries = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, *, labelled: bool) -> "_Part":
        labels = rows.facts["label"].to_numpy() if labelled else np.zeros(len(rows))
        return cls(rows.facts["seq"].to_numpy().copy(), labels.copy(), rows.is_raw())

    def holding(self, other: "_Part") -> NDArray[np.bool_]:
        """Which of its rows the other has too, unchanged."""
        held = np.zeros(len(self.seqs), np.bool_)
        _, own, theirs = np.intersect1d(self.seqs, other.seqs, True, return_indices=True)
        held[own] = (self.labels[own] == other.labels[theirs]) & (
            self.raw[own] == other.raw[theirs]
        )
        return held

    def summary(self, baseline: Baseline, rows: Rows, name: str) -> Summaries:
        if name not in self.summaries or isinstance(self.summaries[name], Failure):
            self.summaries.update(summarise(baseline, rows, [name]))
        return {name: self.summaries[name]}


def _last_windows(_: Baseline) -> dict[bool, tuple[_Part, _Part | None]]:
    """By whether they are labelled, each with its core."""
    return {}


class WindowSums:
    """Of completed rows. Those that come from a log, and so have `seq`, are remembered."""

    def __init__(self, baseline: Baseline, rows: Rows, *, labelled: bool) -> None:
        self._baseline, self._rows = baseline, rows
        self._whole: _Part | None = None
        self._core: _Part | None = None
        if "seq" in rows.facts:
            last = baseline.prepared(_last_windows)
            self._whole = _Part.of(rows, labelled=labelled)
            if labelled in last:
                self._follow(self._whole, *last[labelled], labelled=labelled)
            last[labelled] = self._whole, self._core

    def summary(self, name: str) -> Summaries:
        baseline, whole = self._baseline, self._whole
        if whole is None:
            return summarise(baseline, self._rows, [name])
        if self._core is not None and name not in whole.summaries:
            core = self._core.summary(baseline, self._core_rows, name)
            whole.summaries.update(add(core, summarise(baseline, self._other_rows, [name])))
        return whole.summary(baseline, self._rows, name)

    def _follow(self, whole: _Part, last: _Part, core: _Part | None, *, labelled: bool) -> None:
        rows, edge = self._rows, int(_EDGE * len(self._rows))
        stayed = int(whole.holding(last).sum())
        if stayed == len(rows) == len(last.seqs):
            self._whole = last
        elif len(rows) - stayed > edge // 2:
            return  # a core would be outdated before its second use
        inside = whole.holding(core) if core else np.zeros(len(rows), np.bool_)
        if core is None or inside.sum() < max(len(core.seqs), len(rows) - 2 * edge):
            if self._whole is last:
                return
            inside = np.arange(len(rows)) >= edge
            core = _Part.of(rows.filter(inside), labelled=labelled)
        self._core, self._core_rows = core, rows.at(np.flatnonzero(inside))
        self._other_rows = rows.filter(~inside)
