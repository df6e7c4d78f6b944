"""Judging rows that were logged under earlier settings.

Reports bring the reference to the settings of their rows. Detectors cannot change their reference
from row to row, so they bring the rows to today's settings.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
import polars as pl

from firetower.checks.base import Totals
from firetower.checks.baseline import FOLLOWS_DECISIONS, Baseline, unseen_thresholds
from firetower.checks.columns import has_probabilities
from firetower.checks.counts import ROWS
from firetower.contract.settings.edits import SettingsEdit
from firetower.contract.settings.schema import Schema
from firetower.stats.summaries import Failure, Floats
from firetower.tables.past_settings import (
    as_in,
    in_period,
    keyed_periods,
    periods_of,
)
from firetower.tables.rows import Rows
from firetower.tables.schema.edit_history import edits_of

T = TypeVar("T")

Mixture = tuple[tuple[int, int], ...]
"""Periods in order, each with its parts of the rows."""

_PARTS = 200  # shares are rounded, so that ranges which are alike share what is prepared
_KEPT_MIXTURES = 8
_GOLDEN = (5**0.5 - 1) / 2
_NAMED_EDITS = 3
DECIDED = ("prediction", "period")


class _PastBaseline(Baseline):
    """Has the settings of the last of some periods, and a reference decided as their rows were."""

    def __init__(self, today: Baseline, mixture: Mixture) -> None:
        schema = in_period(today.schema, mixture[-1][0])
        super().__init__(schema, today.reference, today.forest, origin=today.origin)
        self.labelled_before, self._today, self._mixture = today.labelled_before, today, mixture
        self.surrogate, self.fits_surrogate = today.surrogate, today.fits_surrogate

    @property
    def today(self) -> Baseline:
        return self._today

    def prepared(self, build: Callable[[Baseline], T]) -> T:
        """All else is today's, since summaries were computed with it."""
        own = getattr(build, FOLLOWS_DECISIONS, False)
        return super().prepared(build) if own else self.today.prepared(build)

    def completed(self, rows: Rows) -> Rows:
        return self.today.completed(rows)

    @cached_property
    def completed_reference(self) -> Rows:
        return self.today.completed_reference.with_facts(self.like_rows.facts["prediction"])

    @cached_property
    def like_rows(self) -> Rows:
        rows = self.today.scored(self.reference)
        periods, parts = np.array(self._mixture).T
        # Multiples of the golden ratio give each period its share of every stretch of scores.
        output = rows.facts["output"]
        ranks = output.arg_sort().arg_sort() if output.dtype == pl.Float64 else range(len(rows))
        places = np.asarray(ranks) * _GOLDEN % 1 * parts.sum()
        chosen = periods[parts.cumsum().searchsorted(places, "right")]
        unseen = self.today.prepared(unseen_thresholds)
        return self.with_known_labels(as_in(rows, self.today.schema, chosen, unseen))


def _past_baselines(today: Baseline) -> Callable[[Mixture], Baseline]:
    return lru_cache(_KEPT_MIXTURES)(lambda mixture: _PastBaseline(today, mixture))


def _mixed(baseline: Baseline, sizes: Floats) -> Baseline:
    if not sizes[:-1].any():
        return baseline
    parts = np.diff(np.rint(_PARTS * sizes.cumsum() / sizes.sum()), prepend=0)
    periods = np.union1d(np.flatnonzero(parts), np.flatnonzero(sizes)[-1:])
    mixture = tuple((int(period), int(parts[period])) for period in periods)
    return baseline.prepared(_past_baselines)(mixture)


def period_sizes(schema: Schema, totals: Totals) -> Floats:
    """How many rows of each period a range has."""
    count = len(schema.past) + 1
    if count == 1 or isinstance(totals.summaries.get(ROWS.name), Failure):
        return np.zeros(count)
    later = totals.part(ROWS, "periods", 1)
    sizes = np.bincount(keyed_periods(schema, later.keys), later.sums[:, 0], count).astype(float)
    sizes[0] += totals.part(ROWS, "mass", 3).sums[:, 0].sum() - sizes.sum()
    return sizes


def baseline_of_range(baseline: Baseline, totals: Totals) -> Baseline:
    """What the checks must compare these summaries with."""
    return _mixed(baseline, period_sizes(baseline.schema, totals))


def baseline_of_rows(baseline: Baseline, rows: Rows) -> Baseline:
    schema = baseline.schema
    sizes = np.bincount(periods_of(rows, schema), minlength=len(schema.past) + 1)
    return _mixed(baseline, sizes.astype(np.float64))


def edits_among(schema: Schema, rows: Rows) -> list[SettingsEdit]:
    """Those with some of these rows on both sides."""
    return edits_between(schema, np.unique(periods_of(rows, schema)).tolist())


def edits_within(schema: Schema, totals: Totals, version: str | None) -> list[SettingsEdit]:
    """Those with rows of a range on both sides."""
    return edits_between(schema, np.flatnonzero(period_sizes(schema, totals)).tolist(), version)


def edits_between(
    schema: Schema, periods: Collection[int], version: str | None = None
) -> list[SettingsEdit]:
    edits = edits_of(schema, range(min(periods), max(periods))) if len(periods) > 1 else []
    return [edit.model_copy(update={"version": version}) for edit in edits]


def edit_warnings(edits: Sequence[SettingsEdit]) -> list[str]:
    if not edits:
        return []
    named = "; ".join(
        f"{edit.summary}{f' in version {edit.version}' if edit.version else ''} after the rows up "
        f"to {edit.rows_until:%Y-%m-%d %H:%M} UTC"
        for edit in edits[-_NAMED_EDITS:]
    )
    more = f"; and {len(edits) - _NAMED_EDITS:,} earlier" if len(edits) > _NAMED_EDITS else ""
    return [f"Settings were edited within this range: {named}{more}. Each row keeps its own."]


def redefinition_warnings(schema: Schema, totals: Totals) -> list[str]:
    """For a range that ends before a metric's redefinition, and so lists no edit of it."""
    periods = np.flatnonzero(period_sizes(schema, totals))
    if not len(periods) or periods[-1] == len(schema.past):
        return []
    return [
        f"The metric {name} was redefined after this range, which ends with its earlier "
        f"definition: {metric.model_dump_json(exclude_none=True)}."
        for name, metric in schema.past[periods[-1]].settings.metrics.items()
    ]


def label_settings(baseline: Baseline) -> list[object]:
    """What a detector depends on that judges labels by probabilities, if the model has them.

    Decisions do not enter its evidence then, so it keeps that, and its incidents, through an edit
    of them: moving the threshold is a usual answer to such an incident, and mends nothing.
    """
    today = first = baseline.schema
    if (
        today.past
        and has_probabilities(today)
        and today.prediction not in today.label_if
        and not baseline.completed_reference.facts["output"].has_nulls()
    ):
        first = in_period(today, 0)
    decided, labelled = first.options, today.options
    return [
        decided.threshold,
        decided.positive_predictions,
        labelled.default_label,
        labelled.label_if,
    ]


def as_decided(rows: Rows) -> Rows:
    """A detector's rows with the decisions that were made, as reports have them."""
    if "own_period" not in rows.facts:
        return rows
    return rows.with_facts(*(pl.col(f"own_{name}").alias(name) for name in DECIDED))
