"""Whether a figure is past its limit, or back, by more than chance allows at repeated looks.

docs/methods/rules.md derives the levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firetower.checks.rules.figure import Figure, Reading
from firetower.checks.rules.panes import Panes, Span
from firetower.contract.disclosure import FEWEST_ROWS
from firetower.contract.results.base import Estimate
from firetower.contract.settings.rules import Rule
from firetower.stats import empirical
from firetower.stats.intervals import ALPHA, Z, normal_quantile

FALSE_OPENINGS, FALSE_ENDINGS, PER_ROWS = 0.01, 0.25, 25_000
"""At most these chances, in so many of a rule's rows, for a figure that sits on its limit."""
LEVELS = 11
"""Spans of 1, 2, 4 and up to 1,024 windows."""


class Breach(NamedTuple):
    span: Span
    reading: Reading


@dataclass(frozen=True)
class Look:
    """At the end of one pane."""

    rule: Rule
    figure: Figure
    panes: Panes
    window: Span
    reading: Reading
    """Of the window."""

    @staticmethod
    def at(rule: Rule, figure: Figure, panes: Panes) -> "Look":
        """A rule that sets no window gets the shortest that gives its figure."""
        for level in range(LEVELS if rule.window is None else 1):
            reading = read(figure, window := panes.span(2**level))
            if figure.is_given_by(reading) or len(window.panes) == len(panes.closed):
                break
        return Look(rule, figure, panes, window, reading)

    @property
    def is_exact(self) -> bool:
        """Whether the figure never has an interval."""
        return self.reading.estimate.low is None and self.reading.estimate.reason is None

    def breach(self, due: NDArray[np.int64]) -> Breach | None:
        """The shortest span that shows it, while the window's figure is past the limit."""
        if not self._is_on(self.reading, past=True):
            return None
        # Part of a window's total says only that the whole is no less.
        if self.window.windows < 1 and (
            self.is_exact or (self.figure.is_total and self.rule.side == "below")
        ):
            return None
        spans = (s for s in self._spans(due) if self._is_surely(s, FALSE_OPENINGS, past=True))
        return next((Breach(span, read(self.figure, span)) for span in spans), None)

    def worsening(self, stated: float) -> Breach | None:
        """The window, if all of its interval is clearly further past the limit than `stated`."""
        estimate = self.reading.estimate
        ends = [end for end in (estimate.value, estimate.low, estimate.high) if end is not None]
        worse = ends and min(map(self.rule.excess, ends)) >= empirical.CLEAR_CHANGE * stated
        given = self.figure.is_given_by(self.reading) and self.window.windows >= 1
        return Breach(self.window, self.reading) if worse and given else None

    def has_recovered(self, due: NDArray[np.int64], opened_on: float) -> bool:
        """`opened_on` is the number of windows that it took to show the breach."""
        partial = self.window.windows < 1 and self.figure.is_total
        if partial or not self._is_on(self.reading, past=False):
            return False
        if not self.is_exact and any(
            self._is_surely(span, FALSE_ENDINGS, past=False) for span in self._spans(due)
        ):
            return True
        # One that is barely on the safe side would take too long to be surely so.
        lasting = self.panes.span(windows := empirical.RULE_LASTING_WINDOWS * max(opened_on, 1))
        if lasting.windows < windows or not self._is_comparable(lasting):
            return False
        return all(self._is_on(each, past=False) for each in self._readings(lasting, 1))

    def _spans(self, due: NDArray[np.int64]) -> Iterator[Span]:
        """One of 2**n windows is tried at most once in 2**n looks, so there are under two tries
        a look. `due` counts the looks that each must still wait."""
        yield self.window
        panes = len(self.window.panes)
        for level in range(1, 0 if self.is_exact else LEVELS):
            if due[level] <= 0 and len((span := self.panes.span(2**level)).panes) > panes:
                panes = len(span.panes)
                if self._is_comparable(span):
                    due[level] = 2**level
                    yield span

    def _is_comparable(self, span: Span) -> bool:
        unbounded = self.panes.window.timed and len(span.panes) == len(self.panes.closed)
        return not (self.figure.is_total and unbounded)

    def _is_on(self, reading: Reading, *, past: bool) -> bool:
        value = reading.estimate.value
        return value is not None and (self.rule.excess(value) > 0) == past

    def _is_surely(self, span: Span, chance: float, *, past: bool) -> bool:
        """Whatever the unknown labels are. An interval narrows with the root of its rows, so that
        of a share of them is the one at a stricter level."""
        own = self.reading if span is self.window else read(self.figure, span)
        if not self.figure.is_given_by(own) or not self._clears(own.estimate, past):
            return False
        rows = min(max(self.panes.closed[-1].extent.rows, FEWEST_ROWS), PER_ROWS)
        one_sided = min(chance * rows / PER_ROWS, ALPHA) / 2
        share = 1 if self.is_exact else (Z / normal_quantile(2 * one_sided)) ** 2
        return all(self._clears(each.estimate, past) for each in self._readings(span, share))

    def _readings(self, span: Span, share: float) -> Iterator[Reading]:
        for summaries in self.figure.guesses(span.summaries):
            yield self.figure.read(summaries, _factor(self.figure, span), share)

    def _clears(self, estimate: Estimate, past: bool) -> bool:
        ends = (estimate.value,) if self.is_exact else (estimate.low, estimate.high)
        return all(end is not None and (self.rule.excess(end) > 0) == past for end in ends)


def read(figure: Figure, span: Span) -> Reading:
    return figure.read(span.summaries, _factor(figure, span))


def _factor(figure: Figure, span: Span) -> float:
    """Thinned rows have their weights raised, which a count does not heed."""
    return span.factor * (span.thinning if figure.is_count else 1)
