"""Whether predictions have moved on to another version than the one that is looked at."""

from collections.abc import Iterable
from typing import Protocol

from firetower.store.models.lookup import Version
from firetower.tables.values.microseconds import HOUR, from_micros


class Logging(Protocol):
    @property
    def state(self) -> str: ...
    @property
    def registered_at(self) -> int: ...
    @property
    def last_prediction_at(self) -> int | None: ...


def has_newer_traffic(other: Logging, own: Logging) -> bool:
    """Versions that serve side by side take turns to log last, which is no news."""
    if other.last_prediction_at is None or other.state == "retired":
        return False
    last = own.last_prediction_at
    return last is None or last < max(other.registered_at, other.last_prediction_at - HOUR)


def newer_traffic_warnings(own: Version, versions: Iterable[Version]) -> list[str]:
    """For a reader who named no version. It tells of the one that logged last."""
    newer = (other for other in versions if other.id != own.id and has_newer_traffic(other, own))
    if (last := max(newer, key=lambda other: other.last_prediction_at, default=None)) is None:
        return []
    return [
        f"This report is of version {own.name}, the default. Version {last.name} has newer "
        f"predictions, last logged {from_micros(last.last_prediction_at):%Y-%m-%d %H:%M} UTC."
    ]
