"""Stored results as Prometheus series.

Nothing here reads a clock or a counter of this process, so every replica answers alike.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from firetower.alerting import detector_status
from firetower.checks import series
from firetower.contract.models import RejectionReason
from firetower.store.queries.results import Published
from firetower_service.advice_metrics import ADVICE_METRICS
from firetower_service.notification_metrics import MAINTENANCE_METRICS

METRICS = {**series.METRICS, **detector_status.METRICS, **MAINTENANCE_METRICS, **ADVICE_METRICS}

_LONGEST_LABEL, _LONGEST_SUMMARY = 256, 1_024
_MICROS = 1e6


class Figure(NamedTuple):
    help: str
    value: Callable[[Published], float | None]


def _seconds(micros: int | None) -> float | None:
    return None if micros is None else micros / _MICROS


FIGURES = {
    "firetower_predictions_total": Figure(
        "Predictions stored.", lambda version: version.status.predictions
    ),
    "firetower_explained_total": Figure(
        "Predictions that workers have explained.", lambda version: version.status.explained
    ),
    "firetower_labels_total": Figure(
        "Ids of the model, over all its versions, that have a label.",
        lambda version: version.status.labels,
    ),
    "firetower_unmatched_labels": Figure(
        "Labelled ids that no version of the model has logged.",
        lambda version: version.status.unmatched_labels,
    ),
    "firetower_backlog_rows": Figure(
        "Predictions and labels that the figures do not reflect yet.",
        lambda version: version.status.backlog,
    ),
    "firetower_work_failing": Figure(
        "1 if the workers' last attempt failed; the status route says why.",
        lambda version: version.status.error is not None,
    ),
    "firetower_work_set_aside": Figure(
        "1 if workers have failed so often that they now try only at long intervals.",
        lambda version: version.status.set_aside_until is not None,
    ),
    "firetower_published_timestamp_seconds": Figure(
        "When workers last computed the figures.", lambda version: _seconds(version.published_at)
    ),
    "firetower_window_end_timestamp_seconds": Figure(
        "Event time of the newest row behind the figures that need no labels.",
        lambda version: _seconds(version.window_end),
    ),
    "firetower_label_window_end_timestamp_seconds": Figure(
        "Event time of the newest row behind the figures that need labels.",
        lambda version: _seconds(version.label_window_end),
    ),
    "firetower_last_prediction_timestamp_seconds": Figure(
        "When the last prediction arrived.", lambda version: _seconds(version.last_prediction_at)
    ),
    "firetower_last_label_timestamp_seconds": Figure(
        "When the last label arrived.", lambda version: _seconds(version.last_label_at)
    ),
}
INFO = "firetower_version_info"
HEARTBEAT = "firetower_worker_heartbeat_timestamp_seconds"
REJECTED = "firetower_rejected_rows_total"
OWN_METRICS = {
    INFO: series.Metric(
        INFO,
        "Always 1; the labels give the version's state and whether it is the default.",
        ("state", "default", "url"),
    ),
    HEARTBEAT: series.Metric(
        HEARTBEAT, "When any worker last ran a task that came through the queue; 0 if none has."
    ),
    REJECTED: series.Metric(
        REJECTED, "Predictions and labels that the service did not store.", ("reason",)
    ),
} | {name: series.Metric(name, figure.help) for name, figure in FIGURES.items()}

_Series = tuple[str, Mapping[str, str], float]


class StoredResults(Collector):
    def __init__(
        self, versions: Sequence[Published], heartbeat: int | None, public_url: str = ""
    ) -> None:
        self._public_url = public_url
        self._versions = versions
        self._heartbeat = _seconds(heartbeat) or 0.0

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric | None] = {}
        for version in self._versions:
            identity = {"model": version.model, "version": version.version}
            # One repeated series would make Prometheus drop samples.
            seen = set()
            for name, labels, value in self._series(version):
                if name not in families:
                    families[name] = _family(name)
                # To Prometheus an empty label is an absent one.
                safe = {label: label_value(label, text) for label, text in labels.items() if text}
                key = (name, frozenset(safe.items()))
                if (family := families[name]) is not None and key not in seen:
                    seen.add(key)
                    family.add_sample(name, safe | identity, value)
        return (family for _, family in sorted(families.items()) if family is not None)

    def _series(self, version: Published) -> Iterator[_Series]:
        default = str(version.default).lower()
        yield INFO, {"state": version.state, "default": default, "url": self._public_url}, 1
        yield HEARTBEAT, {}, self._heartbeat
        for name, figure in FIGURES.items():
            if (value := figure.value(version)) is not None:
                yield name, {}, value
        # From 0, since Prometheus sees no increase in the first sample of a series.
        rejected = dict.fromkeys(get_args(RejectionReason), 0)
        for cause in version.status.rejected:
            rejected[cause.reason] += cause.rows
        for reason, rows in rejected.items():
            yield REJECTED, {"reason": reason}, rows
        for sample in version.samples:
            yield sample.name, sample.labels, sample.value


def _family(name: str) -> Metric | None:
    """None for a name that only a newer worker knows, as happens during an upgrade."""
    if name in OWN_METRICS:
        kind = "counter" if name.endswith("_total") else "gauge"
        return Metric(name.removesuffix("_total"), OWN_METRICS[name].help, kind)
    return Metric(name, METRICS[name].help, "gauge") if name in METRICS else None


def label_value(label: str, text: str) -> str:
    """Long or unprintable text is cut and mended, with a hash that keeps its series apart."""
    longest = _LONGEST_SUMMARY if label == "summary" else _LONGEST_LABEL
    if len(text) <= longest and text.isprintable():
        return text
    shown = "".join(c if c.isprintable() else " " for c in text[: longest - 10])
    return f"{shown} #{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:8]}"
