"""What segments export to Prometheus, and which of them may be named there."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from firetower.checks.base import MetricGroup, Priority, SampleGroup
from firetower.checks.segments.values import SegmentColumn
from firetower.contract.disclosure import FEWEST_ROWS
from firetower.contract.results.segments import Segments
from firetower.tables.rows import Rows

_LABELS = ("column", "value")
_OF_ROWS = MetricGroup(
    "segment",
    {
        "rows": "The segment's rows in the window",
        "missing_share": "Share of the segment's feature values that are missing",
        "drifted_features": "Features that have drifted within the segment",
        "mean_prediction": "The segment's mean score or predicted value",
    },
    _LABELS,
)
_OF_LABELS = MetricGroup(
    "segment",
    {
        "loss": "The segment's Brier score, error rate or mean absolute error",
        "observed_minus_expected": "The segment's mean outcome minus the expected one",
    },
    _LABELS,
    bounds=True,
)
_VERDICTS = MetricGroup(
    "segment",
    {
        "loss_at_least": "A lower bound of the segment's loss that allows for chance, to rank by",
        "concept_drift": "1 if the segment's outcomes or errors are clearly not the expected ones",
    },
    _LABELS,
)
_OF_METRICS = MetricGroup(
    "segment_metric",
    {"value": "One of the option metrics, in the segment"},
    (*_LABELS, "metric"),
    bounds=True,
)
_BUILT_IN = (_OF_ROWS, _OF_LABELS, _VERDICTS)
FAMILIES = (*_BUILT_IN, _OF_METRICS)

NEEDS = {
    metric.name: ("label", "output") for own in (_OF_LABELS, _VERDICTS) for metric in own.metrics()
} | {"firetower_segment_mean_prediction": ("output",)}
"""What a row must have to be among those behind a series."""

_FIRST_VALUES = 5
"""Over all columns, this many of the most notable come before the features; the rest after."""


def series(result: dict[str, Segments]) -> Iterable[SampleGroup]:
    found = [
        (
            (segments.concern(value), segment.loss_at_least or 0.0, segment.rows),
            column,
            value,
            segment,
        )
        for column, segments in result.items()
        for value, segment in segments.values.items()
        if max(segment.rows, segment.labelled_rows) >= FEWEST_ROWS
    ]
    found.sort(key=lambda entry: entry[0], reverse=True)
    public = {column: _public_metrics(segments) for column, segments in result.items()}
    for rank, (_, column, value, segment) in enumerate(found):
        samples = [sample for own in _BUILT_IN for sample in own.samples(segment, column, value)]
        yield SampleGroup(
            Priority.GROUP if rank < _FIRST_VALUES else Priority.DETAIL, samples, rank
        )
        # Last, so that fifty metrics do not take the series of other segments.
        for name, estimate in (segment.metrics or {}).items():
            if (value, name) in public[column]:
                own = _OF_METRICS.samples({"value": estimate}, column, value, name)
                yield SampleGroup(Priority.DETAIL, own, len(found) + rank)


def _public_metrics(segments: Segments) -> set[tuple[str, str]]:
    """Values and metrics, by the rows that add to each: a sum may be one loan's amount."""
    values, public = list(segments.values), set()
    figures = [segment.metrics or {} for segment in segments.values.values()]
    for name in figures[0] if figures else ():
        named = _named(np.array([own[name].support or 0 for own in figures]))
        public |= {(values[at], name) for at in named}
    return public


def named_values(column: SegmentColumn, rows: Rows, behind: NDArray[np.bool_]) -> set[str]:
    """Those that enough of the rows `behind` a figure share."""
    sizes = np.bincount(column.codes(rows)[behind], minlength=len(column))
    return {column.values[code] for code in _named(sizes)}


def _named(sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """The places of those that are large enough.

    The total less the named would show the others. Where those are too few even together, the
    smallest named value joins them.
    """
    named = np.flatnonzero(sizes >= FEWEST_ROWS)
    if len(named) and 0 < sizes.sum() - sizes[named].sum() < FEWEST_ROWS:
        named = np.delete(named, sizes[named].argmin())
    return named
