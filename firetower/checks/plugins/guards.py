"""A plugin's checks, with all that they return verified before shared code gets it.

Callers already isolate a check that raises, so a wrong answer is turned into an exception.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import orjson
from polars.exceptions import PanicException

from firetower.checks.base import (
    Aggregator,
    Check,
    MetricGroup,
    Placement,
    Priority,
    Sample,
    SampleGroup,
    Totals,
)
from firetower.checks.baseline import Baseline
from firetower.checks.columns import RowRule
from firetower.contract.errors import FiretowerError
from firetower.contract.results.base import Estimate
from firetower.contract.results.report import View
from firetower.stats.summaries import SparseSums, Summary
from firetower.tables.rows import Rows

MOST_SERIES = 100
"""Of one check or detector, since all of a version's series share `max_series`."""
MOST_SUMS = 100_000

_P = ParamSpec("_P")
_R = TypeVar("_R")


class PluginError(FiretowerError):
    """A plugin broke a rule of the interface. The message quotes no row, so it may be stored."""


def require(holds: object, rule: str) -> None:
    if not holds:
        raise PluginError(rule)


def contained(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`sys.exit` and a panic in Polars are no `Exception`, and would pass every handler."""

    @wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        try:
            return function(*arguments, **keywords)
        except (SystemExit, PanicException) as error:
            raise PluginError(type(error).__name__) from error

    return call


def guarded_aggregator(own: Aggregator, release: str) -> Aggregator:
    """Another `release` of its package sums the stored rows again, since it may mend a failure."""

    @contained
    def verified_key(baseline: Baseline) -> object:
        key = own.cache_key(baseline)
        try:
            orjson.dumps(key, _settings_of, orjson.OPT_SORT_KEYS)
        except TypeError:
            raise PluginError("cache_key must return JSON values, or None.") from None
        return key

    def cache_key(baseline: Baseline) -> object:
        return baseline.prepared(verified_key)

    @contained
    def summarise(baseline: Baseline, rows: Rows) -> Summary:
        cache_key(baseline)  # its failure is recorded nowhere else
        return _verified_summary(own.summarise(baseline, rows))

    placement = Placement(lambda _: release, revision=zlib.crc32(release.encode()))
    return replace(own, cache_key=cache_key, summarise=summarise, placement=placement)


def guarded_check(own: Check[Any], view: View, aggregators: Sequence[Aggregator]) -> Check[Any]:
    @contained
    def assess(baseline: Baseline, totals: Totals) -> dict[str, Estimate]:
        result = own.assess(baseline, totals)
        require(
            isinstance(result, dict)
            and all(isinstance(result.get(name), Estimate) for name in view.figures),
            f"assess must return an Estimate for each of {list(view.figures)}.",
        )
        return {name: _finite(result[name]) for name in view.figures}

    @contained
    def series(result: dict[str, Estimate]) -> list[SampleGroup]:
        samples = (sample for group in own.series(result) for sample in group.samples)
        # Never at the cost of a built-in headline.
        return [SampleGroup(Priority.CURVE, verified_samples(samples, own.metrics))]

    def blank(_: Baseline, reason: str) -> dict[str, Estimate]:
        return dict.fromkeys(view.figures, Estimate.undefined(reason))

    return Check(own.name, tuple(aggregators), assess, blank, own.metrics, series, view=view)


def verified_samples(given: Iterable[Sample], groups: Sequence[MetricGroup]) -> list[Sample]:
    declared = {metric.name: set(metric.labels) for group in groups for metric in group.metrics()}
    found: dict[object, Sample] = {}
    for name, labels, value in given:
        require(declared.get(name) == set(labels), "A series is not as its MetricGroup declares.")
        require(all(map(is_text, labels.values())), "A label's value must be text.")
        identity = (name, *sorted(labels.items()))
        require(identity not in found, f"The series {name} is given twice.")
        require(len(found) < MOST_SERIES, f"There are more than {MOST_SERIES} series.")
        found[identity] = Sample(str(name), {k: str(v) for k, v in labels.items()}, float(value))
    return list(found.values())


def is_text(value: object) -> bool:
    """That JSON and both databases can hold."""
    return (
        isinstance(value, str)
        and "\0" not in value
        and value.encode(errors="replace").decode() == value
    )


def _settings_of(rule: RowRule) -> object:
    return rule.settings


def _verified_summary(summary: Summary) -> Summary:
    require(
        isinstance(summary, dict)
        and all(is_text(part) and isinstance(sums, SparseSums) for part, sums in summary.items()),
        "summarise must return a SparseSums for each name.",
    )
    verified = {}
    for part, table in summary.items():
        keys, sums = np.asarray(table.keys), np.asarray(table.sums, np.float64)
        # Text could name a person, in an archive that no erasure would know how to read.
        require(keys.ndim == 1 and keys.dtype.kind in "iu", "A summary's keys must be integers.")
        shaped = sums.ndim == 2 and len(sums) == len(keys) and sums.shape[1]
        require(shaped, "A summary needs a row of sums for each key.")
        require(sums.size <= MOST_SUMS, f"A summary has more than {MOST_SUMS:,} sums.")
        require(np.isfinite(sums).all(), "A summary's sums must be finite.")
        verified[str(part)] = SparseSums.of(keys.astype(np.int64), list(sums.T))
    return verified


def _finite(estimate: Estimate) -> Estimate:
    require(is_text(estimate.reason or ""), "An Estimate's reason must be text.")
    ends = (estimate.value, estimate.low, estimate.high)
    if all(end is None or math.isfinite(end) for end in ends):
        return estimate
    return Estimate.undefined("it is not a finite number")
