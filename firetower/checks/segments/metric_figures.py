"""A team's own metrics for each value of the segments."""

from functools import partial

from firetower.checks.base import Aggregator, Totals
from firetower.checks.baseline import Baseline
from firetower.checks.custom.redefinitions import metric_parts, metrics_cache_key, summed_metric
from firetower.checks.segments.sums import CELLS, carry, keyed
from firetower.checks.segments.values import SegmentColumn, segment_columns
from firetower.contract.results.base import MetricEstimate
from firetower.stats.summaries import Floats, SparseSums, Summary
from firetower.tables.rows import Rows


def _summarise(baseline: Baseline, rows: Rows, *, labelled: bool) -> Summary:
    columns = segment_columns(baseline)
    offsets = [column.codes(rows).astype("int64") * CELLS for column in columns]
    summary: dict[str, SparseSums] = {}
    for part, tables in metric_parts(baseline, rows, *offsets, labelled=labelled):
        summary.update(zip((f"{part} {column.key}" for column in columns), tables, strict=True))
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
    for name in column.baseline.schema.options.metrics:
        metric, summed = summed_metric(column.baseline, name, totals, AGGREGATORS, f" {column.key}")
        own = summed.between(code * CELLS, (code + 1) * CELLS)
        found[name] = metric.estimate(own, offered[metric.needs_labels][code])
    return found
