"""A team's own metrics for each value of the segments."""

from functools import partial

from firetower.checks.base import Aggregator, Totals
from firetower.checks.baseline import Baseline
from firetower.checks.custom.definitions import WIDTH, custom_metrics, metrics_cache_key
from firetower.checks.segments.sums import CELLS, carry, keyed
from firetower.checks.segments.values import SegmentColumn, segment_columns
from firetower.contract.results import MetricEstimate
from firetower.stats.summaries import Floats, SparseSums, Summary
from firetower.tables.rows import Rows


def _summarise(baseline: Baseline, rows: Rows, *, labelled: bool) -> Summary:
    columns = segment_columns(baseline)
    offsets = [column.codes(rows).astype("int64") * CELLS for column in columns]
    summary: dict[str, SparseSums] = {}
    for metric in custom_metrics(baseline, labelled=labelled):
        names = (f"{metric.key} {column.key}" for column in columns)
        summary.update(zip(names, metric.sums(rows, *offsets), strict=True))
    return summary


AGGREGATORS = tuple(
    Aggregator(
        name,
        partial(_summarise, labelled=labelled),
        keyed(partial(metrics_cache_key, labelled=labelled)),
        needs_labels=labelled,
        needs_features=True,
        carry=carry,
    )
    for name, labelled in (("segment_metric_rows", False), ("segment_metric_outcomes", True))
)


def metrics_of(
    column: SegmentColumn, totals: Totals, code: int, offered: tuple[Floats, Floats]
) -> dict[str, MetricEstimate]:
    """Of one value. `offered` has each value's rows, and its labelled rows."""
    found = {}
    for metric in custom_metrics(column.baseline):
        summed = totals.part(AGGREGATORS[metric.needs_labels], f"{metric.key} {column.key}", WIDTH)
        own = summed.between(code * CELLS, (code + 1) * CELLS)
        found[metric.name] = metric.estimate(own, offered[metric.needs_labels][code])
    return found
