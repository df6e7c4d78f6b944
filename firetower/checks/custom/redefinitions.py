"""Summing each row by the definitions that the metrics had when it was logged.

Redefinitions cut the log into stretches. A part of a summary holds one definition's sums of one
stretch and is named by both, so the archive serves a metric while others come, go and change.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from firetower.checks.base import Aggregator, Totals
from firetower.checks.baseline import Baseline
from firetower.checks.columns import RowRule, decision_cache_key, label_cache_key
from firetower.checks.custom.definitions import WIDTH, CustomMetric, custom_metrics
from firetower.stats.summaries import Failure, Integers, SparseSums
from firetower.tables.expressions.expression import metric_expressions
from firetower.tables.past_settings import period_keys
from firetower.tables.rows import Rows


class Stretch(NamedTuple):
    since: int
    """The key of its first period."""
    metrics: dict[str, CustomMetric]


def _stretches(baseline: Baseline) -> list[Stretch]:
    today, schema = {m.name: m for m in custom_metrics(baseline)}, baseline.schema
    found: list[Stretch] = []
    before = None
    redefined = [*(past.settings.metrics for past in schema.past), {}]
    for since, own in zip(period_keys(schema).tolist(), redefined, strict=True):
        if own != before:
            earlier = {
                name: CustomMetric(name, own[name].kind, expressions, baseline)
                for name, expressions in metric_expressions(schema, own).items()
            }
            found.append(Stretch(since, today | earlier))
        before = own
    return found


def _part(metric: CustomMetric, since: int) -> str:
    return f"{metric.key}@{since}" if since else metric.key


def _definitions(baseline: Baseline, *, labelled: bool) -> list[dict[str, CustomMetric]]:
    """For each stretch, by part."""
    return [
        {_part(one, since): one for one in metrics.values() if one.needs_labels == labelled}
        for since, metrics in baseline.prepared(_stretches)
    ]


def every_definition(baseline: Baseline, *, labelled: bool) -> list[CustomMetric]:
    return [one for own in _definitions(baseline, labelled=labelled) for one in own.values()]


def metrics_cache_key(baseline: Baseline, *, labelled: bool) -> object:
    if not (parts := [part for own in _definitions(baseline, labelled=labelled) for part in own]):
        return None
    labels = label_cache_key(baseline) if labelled else None
    cuts = [stretch.since for stretch in baseline.prepared(_stretches)[1:]]
    return [decision_cache_key(baseline), labels, RowRule(sorted(parts), *cuts)]


def metric_parts(
    baseline: Baseline, rows: Rows, *offsets: Integers, labelled: bool
) -> Iterator[tuple[str, list[SparseSums]]]:
    """Each part's name, and its table for each of `offsets`, which are added to the rows' cells."""
    starts = [stretch.since for stretch in baseline.prepared(_stretches)]
    places = np.zeros(len(rows), np.int64)
    if len(starts) > 1 and "period" in rows.facts:
        places = np.searchsorted(starts, rows.facts["period"].to_numpy(), "right") - 1
    for place, metrics in enumerate(_definitions(baseline, labelled=labelled)):
        if metrics and (inside := places == place).any():
            own = rows if inside.all() else rows.filter(inside)
            moved = [offset[inside] for offset in offsets]
            yield from ((part, metric.sums(own, *moved)) for part, metric in metrics.items())


def summed_metric(
    baseline: Baseline,
    name: str,
    totals: Totals,
    aggregators: tuple[Aggregator, ...],
    suffix: str = "",
) -> tuple[CustomMetric, SparseSums]:
    """A range's last definition of a metric, and the sums of all that are of its kind.

    `aggregators` are those without labels and with, and `suffix` ends the names of their parts.
    """
    stretches = baseline.today.prepared(_stretches)
    starts, found = [stretch.since for stretch in stretches], []
    for place, (_, metrics) in enumerate(stretches):
        metric = metrics[name]
        aggregator = aggregators[metric.needs_labels]
        summary = totals.summaries.get(aggregator.name, {})
        # The archive may still be cut at redefinitions that a correction has since removed.
        for part in [metric.key] if isinstance(summary, Failure) else summary:
            key, _, since = part.removesuffix(suffix).partition("@")
            ours = key == metric.key and part.endswith(suffix) and (not since or since.isdigit())
            inside = ours and np.searchsorted(starts, int(since or 0), "right") == place + 1
            if inside and len((summed := totals.part(aggregator, part, WIDTH)).keys):
                found.append((metric, summed))
    last = found[-1][0] if found else stretches[-1].metrics[name]
    alike = [summed for metric, summed in found if _is_like(metric, last)]
    if len(alike) == 1:
        return last, alike[0]
    keys = np.concatenate([np.zeros(0, np.int64), *(summed.keys for summed in alike)])
    sums = np.vstack([np.zeros((0, WIDTH)), *(summed.sums for summed in alike)])
    return last, SparseSums.of(keys, list(sums.T)) if alike else SparseSums(keys, sums)


def _is_like(metric: CustomMetric, other: CustomMetric) -> bool:
    """A total does not add to a mean, nor a figure of all rows to one of the labelled."""
    return (metric.kind, metric.needs_labels) == (other.kind, other.needs_labels)
