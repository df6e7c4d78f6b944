"""How a check declares what it sums, what it reports and what it exports to Prometheus."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import orjson
import polars as pl
import xxhash

from firetower.checks.baseline import Baseline
from firetower.checks.columns import RowRule
from firetower.contract.errors import FiretowerError
from firetower.contract.results.base import Estimate
from firetower.contract.results.report import View
from firetower.stats.summaries import Failure, Floats, Integers, SparseSums, Summary
from firetower.tables.rows import Rows

R = TypeVar("R")


class UnavailableError(Exception):
    """Raised by a check that cannot judge. The message says what it needs."""


class Placement(NamedTuple):
    """What moves rows between an aggregator's cells without changing what the cells mean.

    When it changes, summaries are computed afresh, while those of expired rows still add up.
    """

    of: Callable[[Baseline], object]
    """As JSON, which is empty where nothing does."""
    revision: int = 1
    """Raise it when `of` changes, so that workers look for the summaries that it affects."""


_FIXED = Placement(lambda _: None, revision=0)


@dataclass(frozen=True)
class Aggregator:
    """One way to reduce rows to a summary."""

    name: str
    summarise: Callable[[Baseline, Rows], Summary]
    """Gets completed rows, at least one; with `needs_labels`, only labelled ones."""
    cache_key: Callable[[Baseline], object]
    """JSON of all that gives the summary its meaning, or None where it does not apply."""
    needs_labels: bool = False
    needs_features: bool = False
    across_versions: bool = True
    counts_weightless: bool = False
    """Whether it also gets the rows of weight 0."""
    revision: int = 1
    placement: Placement = _FIXED
    carry: Callable[[Baseline, Baseline], Callable[[Summary], Summary]] | None = None
    """Restates expired rows' summaries, where an erasure from the reference changes `cache_key`."""
    archived: Callable[[Summary], Summary] = lambda summary: summary
    """What may outlive a day's rows, of their summary."""

    @property
    def needs_raw_features(self) -> bool:
        """One that needs labels must make do with the bins that retention keeps for late ones."""
        return self.needs_features and not self.needs_labels

    def selected(self, rows: Rows) -> Rows:
        """Those of some completed rows that `summarise` may get."""
        rows = rows.raw() if self.needs_raw_features else rows
        if self.needs_labels and rows.facts["label"].null_count():
            rows = rows.filter(rows.facts["label"].is_not_null())
        return rows if self.counts_weightless else rows.filter(rows.facts["weight"].to_numpy() > 0)

    def by_step(
        self, baseline: Baseline, rows: Rows, weights: Floats, ends: Integers
    ) -> list[Summary]:
        """The summary of each run of rows, under other weights."""
        rows = rows.with_facts(pl.Series("weight", weights))
        steps = (self.selected(rows.slice(*span)) for span in pairwise([0, *ends.tolist()]))
        return [self.summarise(baseline, step) if step else {} for step in steps]

    def fingerprint(
        self, baseline: Baseline, *, layout_only: bool = False, today: bool = False
    ) -> str | None:
        """Summaries of one fingerprint add up. None where the aggregator does not apply.

        `layout_only` is blind to `placement` and to the settings that a `RowRule` marks. With
        `today` it changes with every edit of those, as the reference's summary does.
        """

        def spell(rule: RowRule) -> object:
            return None if layout_only else rule.today if today else rule.settings

        try:
            key = self.cache_key(baseline)
            if key is None:
                return None
            if not layout_only and (placement := self.placement.of(baseline)):
                key = [key, placement]
        except Exception:
            key = "failed"  # `summarise` meets the same error, and records it
        text = orjson.dumps([self.name, self.revision, key], spell, orjson.OPT_SORT_KEYS)
        return xxhash.xxh3_64_hexdigest(text)


@dataclass(frozen=True)
class Totals:
    """The summaries of a range of rows."""

    summaries: Mapping[str, Summary | Failure]

    def part(self, aggregator: Aggregator, part: str, width: int) -> SparseSums:
        """The keys that hold rows. `width` is the number of columns, in case there are none."""
        summary = self.summaries.get(aggregator.name, {})
        if isinstance(summary, Failure):
            raise FiretowerError(f"{aggregator.name} could not be summed. {summary.message}")
        if part not in summary:
            return SparseSums(np.zeros(0, np.int64), np.zeros((0, width)))
        return summary[part].occupied()


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


class Metric(NamedTuple):
    """A gauge. The service adds the labels `model` and `version`."""

    name: str
    help: str
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class MetricGroup:
    """Gauges `firetower_<prefix>_<figure>`, one for each figure of a result."""

    prefix: str
    figures: Mapping[str, str]
    """Each figure's name and help."""
    labels: tuple[str, ...] = ()
    bounds: bool = False
    """Whether the interval is exported too, as `..._low` and `..._high`."""

    def metrics(self) -> Iterable[Metric]:
        for figure, text in self.figures.items():
            name = f"firetower_{self.prefix}_{figure}"
            yield Metric(name, text, self.labels)
            if self.bounds:
                yield Metric(f"{name}_low", f"{text}: lower end of the 95% interval", self.labels)
                yield Metric(f"{name}_high", f"{text}: upper end of the 95% interval", self.labels)

    def samples(self, result: object, *labels: str) -> list[Sample]:
        """From the attributes or keys of `result`. An undefined figure has no sample."""
        named = dict(zip(self.labels, labels, strict=True))
        samples = []
        for figure in self.figures:
            found = result[figure] if isinstance(result, dict) else getattr(result, figure)
            ends: dict[str, Any] = {"": found.value if isinstance(found, Estimate) else found}
            if self.bounds and isinstance(found, Estimate):
                ends |= {"_low": found.low, "_high": found.high}
            samples += [
                Sample(f"firetower_{self.prefix}_{figure}{end}", named, float(value))
                for end, value in ends.items()
                if value is not None
            ]
        return samples


class Priority(IntEnum):
    """The order in which series claim the budget."""

    HEADLINE = 0
    INCIDENT = 1
    CURVE = 2
    GROUP = 3
    FEATURE = 4
    DETAIL = 5
    ONLY_WITH_INCIDENT = 6


class SampleGroup(NamedTuple):
    """Samples that are exported together or not at all."""

    priority: Priority
    samples: list[Sample]
    rank: int = 0
    """Its place within its check and priority. Checks take turns, rank by rank."""


DETAILED_FEATURES = 20
"""So many of a check's first features export all their figures: more than any panel shows."""


def feature_groups(
    samples: list[Sample], rank: int, *, main: Container[str], notable: bool = False
) -> list[SampleGroup]:
    """A feature's series. One that is not `notable` or among the first exports the `main` ones."""
    if notable or rank < DETAILED_FEATURES:
        return [SampleGroup(Priority.FEATURE, samples, rank)]
    return [
        SampleGroup(Priority.FEATURE, [s for s in samples if s.name in main], rank),
        SampleGroup(Priority.ONLY_WITH_INCIDENT, [s for s in samples if s.name not in main], rank),
    ]


@dataclass(frozen=True)
class Check(Generic[R]):
    """Fills the field of `Report` that has its name or, with named estimates, `Report.figures`."""

    name: str
    aggregators: tuple[Aggregator, ...]
    """All that it reads."""
    assess: Callable[[Baseline, Totals], R]
    blank: Callable[[Baseline, str], R]
    """The result with every figure undefined, for a reason."""
    metrics: tuple[MetricGroup, ...]
    series: Callable[[R], Iterable[SampleGroup]]
    partial_failure: Callable[[R], str | None] = lambda _: None
    """What went wrong in a part of a result whose other parts stand."""
    unavailable: Callable[[R], str | None] = lambda _: None
    """What the check needs, where it gives a result that judges nothing."""
    view: View | None = None
    """How pages and the CLI show a result that has no field in `Report`."""
    concerns: Callable[[Baseline], bool] = lambda _: True
    """Where False, a report of all checks has no empty figures for it, and pages no section."""


def simple_check(
    name: str,
    aggregator: Aggregator,
    assess: Callable[[Baseline, Totals], dict[str, Estimate]],
    view: View,
    concerns: Callable[[Baseline], bool] = lambda _: True,
) -> Check[dict[str, Estimate]]:
    """A check of the figures that `view` lists, each exported as `firetower_<name>_<figure>`."""
    metrics = MetricGroup(name, view.figures, bounds=True)
    return Check(
        name,
        (aggregator,),
        assess,
        blank=lambda _, reason: dict.fromkeys(view.figures, Estimate.undefined(reason)),
        metrics=(metrics,),
        series=lambda result: [SampleGroup(Priority.HEADLINE, metrics.samples(result))],
        view=view,
        concerns=concerns,
    )
