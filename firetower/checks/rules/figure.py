"""One figure of a report: the sums that it needs of rows, and its estimate from those sums."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from firetower.checks import counts
from firetower.checks.base import Aggregator, Totals
from firetower.checks.baseline import Baseline
from firetower.checks.columns import Facts
from firetower.checks.custom import definitions
from firetower.checks.custom.definitions import CustomMetric, custom_metrics
from firetower.checks.disclosure import rare_classes
from firetower.checks.drift.column_drift import measure
from firetower.checks.edits.periods import as_decided
from firetower.checks.rules.probes import Probe, report_of
from firetower.contract.disclosure import FEWEST_ROWS, may_disclose
from firetower.contract.errors import FiretowerError
from firetower.contract.results.base import Estimate, Result
from firetower.contract.results.report import Drift, Report
from firetower.contract.settings.figure_paths import check_of, estimate_at, trail
from firetower.stats.binning.histograms import WIDTH, histogram_of
from firetower.stats.intervals import ALPHA, around
from firetower.stats.summaries import Failure, Floats, Summaries, Summary, add
from firetower.tables.rows import Rows

_OF_FEWER_ROWS = ("positive_rate", "negative_rate", "precision", "recall", "f1")
"""In a group or a class, these are shares of only some of its rows."""


class Reading(NamedTuple):
    estimate: Estimate
    rows: float
    """Those behind it: of its group, segment or class, if it has one."""
    public: bool
    """Whether its path and value may leave the service."""


class Figure:
    def __init__(self, baseline: Baseline, path: str) -> None:
        self.baseline, self.path, self.check = baseline, path, check_of(path)
        rest = path.partition(".")[2]
        name, _, last = rest.rpartition(".")
        self.feature = self._metric = None
        # One column's histogram or one metric's sums, in place of all that the check keeps.
        if self.check == "drift" and last != "prediction_shift":
            self.feature = name
            self.aggregators = [counts.ROWS, self._of_feature(name)]
        elif self.check == "metrics":
            self._metric = {metric.name: metric for metric in custom_metrics(baseline)}[rest]
            self.aggregators = [counts.ROWS, _of_metric(self._metric)]
        else:
            self.aggregators = Probe(baseline, path).aggregators()
        self.needs_labels = any(each.needs_labels for each in self.aggregators)
        self.layout = [each.fingerprint(baseline, layout_only=True) for each in self.aggregators]
        """Sums of one layout add up. So a new threshold applies from the next row on."""
        built_in = self.check is None or (self.check in Report.model_fields and not self._metric)
        ending = (last or path) if built_in else ""
        self.is_count = ending in ("rows", "labelled_rows") and self.check != "decision_shares"
        self.is_total = self.is_count or bool(self._metric and self._metric.kind == "sum")
        """Whether it grows with the rows, so that only a whole window can be compared."""
        self.is_about_labels = ending in ("label_coverage", "labelled_rows")
        named = [name, name.rpartition(".")[0]] if self.check in ("drift", "contributions") else []
        self.features = tuple(n for n in named if n in baseline.reference.features.columns)[:1]

    @staticmethod
    def of(baseline: Baseline, path: str) -> "Figure":
        known = baseline.prepared(_figures)
        if path not in known:
            known[path] = Figure(baseline, path)
        return known[path]

    def is_given_by(self, reading: Reading) -> bool:
        enough = reading.rows >= FEWEST_ROWS or self.is_count
        return enough and reading.estimate.value is not None

    def _of_feature(self, name: str) -> Aggregator:
        reference = self.baseline.reference
        self._histogram = own = histogram_of(reference.features[name], Facts(reference).weights)

        def count(_: Baseline, rows: Rows) -> Summary:
            return {"cells": own.to_summary(own.count(rows.features[name], Facts(rows).weights))}

        key = [own.fingerprint, own.placement]
        return Aggregator("feature", count, lambda _: key, needs_features=True)

    def summarise(self, rows: Rows, unknown: NDArray[np.bool_]) -> Summaries:
        """With each of `guesses` at the `unknown` labels, under names of their own."""
        rows = as_decided(rows)
        summaries = self._summaries(rows, self.aggregators)
        if unknown.any():
            rows = rows.filter(unknown)
            labelled = [each for each in self.aggregators if each.needs_labels]
            for guess, labels in enumerate(self._guessed_labels(rows)):
                guessed = rows.with_facts(pl.Series("label", labels, pl.Float64, nan_to_null=True))
                summaries |= self._summaries(guessed, labelled, f"{guess}?")
        return summaries

    def _summaries(self, rows: Rows, aggregators: list[Aggregator], prefix: str = "") -> Summaries:
        return {
            prefix + each.name: each.summarise(self.baseline, own)
            for each in aggregators
            if len(own := each.selected(rows))
        }

    def _guessed_labels(self, rows: Rows) -> list[Floats]:
        """The extremes: all right, all wrong, all as low and all as high as can be."""
        decided, classes = rows.facts["prediction"].to_numpy(), len(self.baseline.schema.classes)
        if not classes:
            return [decided, *(np.full(len(rows), end) for end in self._reference_range)]
        if classes == 2:  # a score without a threshold has no decision
            higher = rows.facts["output"].to_numpy() > np.mean(self._reference_range)
            decided = np.where(np.isnan(decided), higher, decided)
        ends = (np.full(len(rows), float(end)) for end in (0, classes - 1))
        return [decided, (decided + 1) % classes, *ends]

    @cached_property
    def _reference_range(self) -> tuple[float, float]:
        """Of the labels of a regression, and else of the outputs."""
        facts = self.baseline.completed_reference.facts
        names = ["output"] if self.baseline.schema.classes else ["label", "prediction"]
        values = pl.concat([facts[name].alias("") for name in names]).drop_nulls().to_numpy()
        return (values.min(), values.max()) if len(values) else (0.0, 1.0)

    def guesses(self, summaries: Summaries) -> list[Summaries]:
        """The sums under each guess at the unknown labels, which may also never come."""
        by_guess: dict[str, Summaries] = {}
        for key, summary in summaries.items():
            guess, _, name = key.rpartition("?")
            by_guess.setdefault(guess, {})[name] = summary
        known = by_guess.pop("", {})
        guessed = [add(known, own) for own in by_guess.values()]
        return [known, *guessed] if self.is_about_labels or not guessed else guessed

    def read(self, summaries: Summaries, factor: float = 1.0, share: float = 1.0) -> Reading:
        """A total is multiplied by `factor`.

        With `share`, the interval is that of so much of these rows. That widens it in the check's
        own way, and leaves alone the part of it that is the reference's.
        """
        if share < 1 and not self.is_count:
            summaries, factor = _scaled(summaries, share), factor / share
        if self._metric:
            cells = Totals(summaries).part(self.aggregators[1], "cells", definitions.WIDTH)
            own = self._metric.estimate(cells, 0)
            scaled = _times(own, factor if self.is_total else 1)
            return Reading(scaled, own.rows or 0, may_disclose(own.support or 0))
        report = self._report(summaries)
        estimate, found = estimate_at(report, self.path), trail(report, self.path)
        if self.is_count:
            count = estimate.value or 0.0
            estimate = _times(_poisson(count * share), 1 / share)
            return Reading(_times(estimate, factor), count, may_disclose(count))
        names = {name for name, _ in found}
        field = "labelled_rows" if self.needs_labels and not self.is_about_labels else "rows"
        parts: list[Any] = [part for _, part in found if _is_of_some_rows(part)]
        rows = min(getattr(part, field, part.rows) for part in (report, *parts))
        public = (
            may_disclose(rows)
            and not (parts and self.path.endswith(_OF_FEWER_ROWS))
            and names.isdisjoint(self.baseline.prepared(rare_classes))
        )
        return Reading(estimate, rows, public)

    def _report(self, summaries: Summaries) -> Report:
        report = report_of(self.baseline, None if self.feature else self.check, summaries)
        if self.feature:
            cells = Totals(summaries).part(self.aggregators[1], "cells", WIDTH)
            drift = measure(self._histogram, self._histogram.from_summary(cells))
            return report.model_copy(update={"drift": {self.feature: drift}})
        health = report.checks.get(self.check or "")
        if health and health.state == "failed" and estimate_at(report, self.path).value is None:
            raise FiretowerError(health.reason)
        return report


def _of_metric(metric: CustomMetric) -> Aggregator:
    return Aggregator(
        "metric",
        lambda _, rows: {"cells": metric.sums(rows, 0)[0]},
        lambda _: metric.key,
        needs_labels=metric.needs_labels,
        needs_features=True,
    )


def _figures(_: Baseline) -> dict[str, Figure]:
    return {}


def _is_of_some_rows(part: object) -> bool:
    """A group, a segment or a class."""
    return isinstance(part, Result) and hasattr(part, "rows") and not isinstance(part, Drift)


def _scaled(summaries: Summaries, share: float) -> Summaries:
    return {
        name: {part: replace(table, sums=table.sums * share) for part, table in summary.items()}
        for name, summary in summaries.items()
        if not isinstance(summary, Failure)
    }


def _poisson(count: float) -> Estimate:
    low = float(special.gammaincinv(count, ALPHA / 2)) if count else 0.0
    return around(count, low, float(special.gammaincinv(count + 1, 1 - ALPHA / 2)))


def _times(estimate: Estimate, factor: float) -> Estimate:
    ends = {name: getattr(estimate, name) for name in ("value", "low", "high")}
    return estimate.model_copy(
        update={name: end * factor for name, end in ends.items() if end is not None}
    )
