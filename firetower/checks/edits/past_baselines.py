"""Checks whose sums an edit has given another meaning, and the baseline that they had before it.

Expected outcomes are fitted to the reference's labels, and prices by row need other sums than
numbers do. Buckets keep such sums for today's settings only.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from firetower.checks.base import Totals
from firetower.checks.baseline import Baseline
from firetower.checks.edits.periods import period_sizes
from firetower.checks.evaluation import layouts
from firetower.checks.performance.row_costs import has_row_costs
from firetower.checks.registry import CHECKS
from firetower.tables.past_settings import in_period

_KEPT_BASELINES = 4


def as_at_end(today: Baseline, totals: Totals) -> tuple[Baseline, list[str]]:
    """The baseline as it was at a range's last row, and the checks that need it."""
    periods = np.flatnonzero(period_sizes(today.schema, totals))
    if not len(periods) or (last := int(periods[-1])) == len(today.schema.past):
        return today, []
    checks = today.prepared(_changed_checks)(last)
    return today.prepared(_earlier)(last) if checks else today, checks


def _changed_checks(today: Baseline) -> Callable[[int], list[str]]:
    @lru_cache(None)
    def changed(period: int) -> list[str]:
        then = today.prepared(_earlier)(period)
        old, new = (own.completed_reference.facts["label"] for own in (then, today))
        if old.equals(new) and has_row_costs(then) == has_row_costs(today):
            return []
        moved = {name for name, _ in layouts(then).items() ^ layouts(today).items()}
        return [n for n, check in CHECKS.items() if moved & {a.name for a in check.aggregators}]

    return changed


def _earlier(today: Baseline) -> Callable[[int], Baseline]:
    @lru_cache(_KEPT_BASELINES)
    def earlier(period: int) -> Baseline:
        # Metrics keep their definitions without it, and periods list them against today's.
        schema = in_period(today.schema, period)
        options = schema.options.model_copy(update={"metrics": today.schema.options.metrics})
        past = today.schema.past[: period + 1]
        own = past if past[-1].settings.metrics else past[:-1]
        schema = schema.model_copy(update={"past": own, "options": options})
        return today.with_schema(schema)

    return earlier
