"""Trying a check on the reference, to learn which figures it gives and what each of them reads.

So rules need no list of figures, and work for a plugin's too.
"""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

from firetower.checks import counts, evaluation
from firetower.checks.base import Aggregator
from firetower.checks.baseline import Baseline
from firetower.checks.drift.contributions import SUMS
from firetower.checks.registry import aggregators_of
from firetower.contract.results.report import Report
from firetower.contract.settings.figure_paths import check_of, find_figure
from firetower.stats.summaries import Summaries
from firetower.tables.rows import Rows
from firetower.tables.sampling import drawn, fixed_stream

_ROWS = 2_000


def report_of(baseline: Baseline, check: str | None, summaries: Summaries) -> Report:
    checks = [check] if check else []
    return evaluation.assess(baseline, summaries, start=None, end=None, now=0, checks=checks)


class Probe:
    """Of the check behind one path."""

    def __init__(self, baseline: Baseline, path: str) -> None:
        self._baseline, self._path, self._check = baseline, path, check_of(path)
        self._aggregators = aggregators_of([self._check] if self._check else [])
        if self._check == "drift" and path.endswith(".prediction_shift"):
            self._aggregators[SUMS.name] = SUMS  # which drift reads only where it is there
        reference = baseline.completed_reference
        self._try(drawn(reference, _ROWS))
        if len(reference) > _ROWS and find_figure(self.report, path) is None:
            self._try(reference)  # it may name a rare group

    def _try(self, rows: Rows) -> None:
        baseline, tried = self._baseline, self._baseline.prepared(_tried)
        names = evaluation.applicable(baseline, self._aggregators)
        if (key := (self._check, len(rows), *names)) not in tried:
            # Repeated, so that no group of a small reference is too small for its figures.
            rows = rows.take(np.resize(np.arange(len(rows)), max(len(rows), _ROWS)))
            summaries = evaluation.summarise(baseline, _with_labels(rows, baseline), names)
            tried[key] = summaries, report_of(baseline, self._check, summaries)
        self._summaries, self.report = tried[key]

    def _report(self, names: Iterable[str]) -> Report:
        summaries = {name: self._summaries[name] for name in names}
        return report_of(self._baseline, self._check, summaries)

    def aggregators(self) -> list[Aggregator]:
        """Without those of labels that make no difference to the figure."""
        kept = list(self._summaries)
        labelled = [name for name in kept if self._aggregators[name].needs_labels]
        whole = find_figure(self.report, self._path)

        def without(names: Collection[str]) -> list[str]:
            rest = [name for name in kept if name not in names]
            return rest if find_figure(self._report(rest), self._path) == whole else kept

        if getattr(whole, "value", whole) is not None:
            kept = without(labelled)
            for name in labelled:
                if name in kept and name != counts.LABELLED.name:
                    kept = without([name])
        return [self._aggregators[name] for name in kept]


def _tried(_: Baseline) -> dict[object, tuple[Summaries, Report]]:
    """Shared by the rules on one check."""
    return {}


def _with_labels(rows: Rows, baseline: Baseline) -> Rows:
    """Made-up ones where the reference has none, as live rows may have theirs."""
    schema = baseline.schema
    if schema.task is None:
        return rows
    made_up = fixed_stream().randint(len(schema.classes) or 10, size=len(rows))
    return rows.with_facts(rows.facts["label"].fill_null(pl.Series(made_up, dtype=pl.Float64)))
