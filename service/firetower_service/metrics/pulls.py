"""Pulls as Prometheus series."""

from collections.abc import Callable, Iterator, Sequence
from typing import get_args

from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from firetower.checks.base import Metric
from firetower.contract.pulls import Pull, Unit
from firetower.store.rollups.exposition import label_value

_LABELS = ("model", "pull", "source", "log")
_FIGURES: dict[str, tuple[str, Callable[[Pull], float | None]]] = {
    "rows_total": ("New rows that it has stored.", lambda pull: pull.rows),
    "lag_items": (
        "Files, rows or messages that it had yet to read when last seen.",
        lambda pull: pull.lag_items,
    ),
    "lag_seconds": ("The age of the oldest of them at that time.", lambda pull: pull.lag_seconds),
    "failing": ("1 if its last pass failed.", lambda pull: pull.failure is not None),
    "failures_total": ("Passes that failed.", lambda pull: pull.failures),
    "seen_timestamp_seconds": (
        "When it last stored a batch, caught up or failed.",
        lambda pull: pull.seen_at.timestamp(),
    ),
    "interval_seconds": (
        "Between a follower's passes; absent for a pull that ran once.",
        lambda pull: pull.interval,
    ),
}
_PASSED_OVER = Metric(
    "firetower_pull_passed_over_total", "Bad files, rows and messages.", (*_LABELS, "unit")
)
_BY_FIGURE = [
    (Metric(f"firetower_pull_{name}", text, _LABELS), figure)
    for name, (text, figure) in _FIGURES.items()
]
PULL_METRICS = {own.name: own for own in (*(metric for metric, _ in _BY_FIGURE), _PASSED_OVER)}


class PullHealth(Collector):
    def __init__(self, pulls: Sequence[Pull]) -> None:
        self._pulls = pulls

    def collect(self) -> Iterator[Family]:
        families = {name: _family(metric) for name, metric in PULL_METRICS.items()}
        for pull in self._pulls:
            values = pull.model, str(pull.id), label_value("source", pull.source), pull.log
            own = dict(zip(_LABELS, values, strict=True))
            for metric, figure in _BY_FIGURE:
                if (value := figure(pull)) is not None:
                    families[metric.name].add_sample(metric.name, own, value)
            # From 0, since Prometheus sees no increase in the first sample of a series.
            for unit in get_args(Unit):
                count, name = pull.passed_over.get(unit, 0), _PASSED_OVER.name
                families[name].add_sample(name, own | {"unit": unit}, count)
        return (family for family in families.values() if family.samples)


def _family(metric: Metric) -> Family:
    kind = "counter" if metric.name.endswith("_total") else "gauge"
    return Family(metric.name.removesuffix("_total"), metric.help, kind)
