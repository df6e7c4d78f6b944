"""Labels of rows that were logged under another `default_label` or `label_if`.

Labels come late, so after an edit the label detectors still have earlier rows to judge, and must
compare them with a reference whose labels are of the same kind of rows.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.edits.periods import DECIDED
from firetower.contract.settings.schema import Schema
from firetower.stats import empirical
from firetower.tables.past_settings import as_in, hidden, periods_of
from firetower.tables.rows import Rows

OWN_DEFAULT, DOUBTED = "own_default_label", "absence_doubted"
"""Facts of a detector's rows: what a label that does not come counts as, and whether it may be
missing because of its value."""

_KEPT_BASELINES = 2


class _Narrowed(Baseline):
    """Today's, with only the outcomes that some earlier periods show too."""

    def __init__(self, today: Baseline, periods: tuple[int, ...]) -> None:
        super().__init__(today.schema, today.reference, today.forest, origin=today.origin)
        self.labelled_before, self.periods = today.labelled_before, periods

    def as_reference(self, rows: Rows) -> Rows:
        rows = self.scored(rows)
        seen = [_completed_in(self, rows, period).facts["observable"] for period in self.periods]
        return hidden(super().as_reference(rows), ~np.logical_and.reduce(seen))


def _completed_in(baseline: Baseline, rows: Rows, period: int) -> Rows:
    return as_in(rows, baseline.schema, np.full(len(rows), period))


def _shows_less(baseline: Baseline) -> Callable[[int], bool]:
    """Whether a period hid outcomes that the reference has."""
    schema = baseline.schema

    @lru_cache(None)
    def shows_less(period: int) -> bool:
        if period == len(schema.past) or not schema.past[period].settings.label_if:
            return False
        seen = _completed_in(baseline, baseline.scored(baseline.reference), period).facts[
            "observable"
        ]
        return bool((baseline.completed_reference.facts["observable"] & ~seen).any())

    return shows_less


def _narrowed(today: Baseline) -> Callable[[tuple[int, ...]], Baseline]:
    return lru_cache(_KEPT_BASELINES)(lambda periods: _Narrowed(today, periods))


def baseline_at(today: Baseline, position: int) -> Baseline:
    """For label detectors that stand at this position of the log.

    Until they have passed an edit that widened `label_if`, they keep to the outcomes that rows on
    both sides of it show, unless the reference has too few of those.
    """
    ahead = (period for period, past in enumerate(today.schema.past) if position < past.rows)
    if not (periods := tuple(filter(today.prepared(_shows_less), ahead))):
        return today
    narrowed = today.prepared(_narrowed)(periods)
    enough = narrowed.completed_reference.facts["label"].count() >= empirical.FEWEST_LABELS
    return narrowed if enough else today


def narrowed_until(baseline: Baseline) -> int:
    """The position from which `baseline_at` gives another, or 0 if it is today's."""
    return baseline.schema.past[baseline.periods[0]].rows if isinstance(baseline, _Narrowed) else 0


def for_detectors(baseline: Baseline, rows: Rows) -> Rows:
    """Labelled rows, completed as the reference is: by today's settings.

    Where a period's labels are of fewer kinds of rows than the reference's, none of them counts.
    """
    schema = baseline.schema
    if not schema.past:
        return baseline.completed(rows)
    periods, shows_less = periods_of(rows, schema), baseline.prepared(_shows_less)
    unlike = [period for period in np.unique(periods).tolist() if shows_less(period)]
    own = baseline.completed(rows).facts.select(pl.col(DECIDED).name.prefix("own_"))
    moved = hidden(baseline.as_reference(rows), np.isin(periods, unlike)).with_facts(*own)
    return with_own_defaults(moved, schema)


def with_own_defaults(rows: Rows, schema: Schema) -> Rows:
    """Completed rows, in which a label that was not sent is the default of the row's time."""
    defaults = [*(past.settings.default_label for past in schema.past), schema.default_label]
    if len(set(defaults)) == 1:
        return rows
    default = pl.Series(OWN_DEFAULT, defaults, pl.Float64).gather(periods_of(rows, schema))
    # A default that is set later suggests that only the other outcomes were being sent.
    doubted = default.is_null() & (schema.default_label is not None)
    sent = pl.when(pl.col("labelled_at").is_not_null()).then("label")
    label = pl.when("observable").then(sent.fill_null(default)).alias("label")
    return rows.with_facts(label, default, doubted.alias(DOUBTED))
