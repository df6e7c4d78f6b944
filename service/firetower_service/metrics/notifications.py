"""Channels and maintenance windows as Prometheus series."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from firetower.checks.base import Metric, Sample
from firetower.contract.alerts.channels import Channel
from firetower.store import Store
from firetower.store.queries.results import Published

_WINDOW = Metric(
    "firetower_maintenance_end_timestamp_seconds",
    "When an active maintenance window that applies to the version ends.",
    ("window", "kinds"),
)
_COVERED = Metric(
    "firetower_incident_in_maintenance",
    "1 for an open incident above `info` that an active maintenance window covers.",
    ("kind", "severity", "subject"),
)
MAINTENANCE_METRICS = {metric.name: metric for metric in (_WINDOW, _COVERED)}

_FIGURES: dict[str, tuple[str, Callable[[Channel], float | None]]] = {
    "backlog_messages": ("Messages that wait for the channel.", lambda c: c.backlog),
    "oldest_message_timestamp_seconds": (
        "When the oldest of them was queued.",
        lambda c: c.oldest_message_at.timestamp() if c.oldest_message_at else None,
    ),
    "delivered_total": ("Messages that it accepted.", lambda c: c.delivered),
    "failures_total": ("Attempts that failed.", lambda c: c.failures),
    "given_up_total": ("Messages that it refused, or that waited a day.", lambda c: c.given_up),
}
CHANNEL_METRICS = {
    f"firetower_channel_{name}": Metric(f"firetower_channel_{name}", text, ("channel", "kind"))
    for name, (text, _) in _FIGURES.items()
}


def with_maintenance(store: Store, versions: Sequence[Published], now: int) -> list[Published]:
    """Windows are read at the scrape, so that one takes effect without waiting for a worker."""
    active = [window for window in store.maintenance.windows(now=now) if window.state == "active"]
    if not active:
        return list(versions)
    ids = {labels["id"] for version in versions for labels in _incidents(version)}
    covered = store.maintenance.covered(ids, active)

    def samples(version: Published) -> Iterator[Sample]:
        yield from version.samples
        for window in active:
            if window.applies_to(version.model, version.version):
                scope = {"window": str(window.id), "kinds": ",".join(window.kinds)}
                yield Sample(_WINDOW.name, scope, window.end.timestamp())
        for labels in _incidents(version):
            if labels["id"] in covered:
                yield Sample(_COVERED.name, {name: labels[name] for name in _COVERED.labels}, 1)

    return [replace(version, samples=list(samples(version))) for version in versions]


def _incidents(version: Published) -> list[dict[str, str]]:
    return [dict(s.labels) for s in version.samples if s.name == "firetower_incident_info"]


class ChannelHealth(Collector):
    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels = channels

    def collect(self) -> Iterator[Family]:
        for metric, (_, figure) in zip(CHANNEL_METRICS.values(), _FIGURES.values(), strict=True):
            kind = "counter" if metric.name.endswith("_total") else "gauge"
            family = Family(metric.name.removesuffix("_total"), metric.help, kind)
            for channel in self._channels:
                if (value := figure(channel)) is not None:
                    own = {"channel": channel.name, "kind": channel.kind}
                    family.add_sample(metric.name, own, value)
            if family.samples:
                yield family
