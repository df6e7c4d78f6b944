"""What a version's overview must not hide about the model's other versions."""

from collections.abc import Sequence
from typing import NamedTuple

from firetower.contract.alerts.incidents import Incident
from firetower.store.queries.newer_traffic import has_newer_traffic
from firetower.store.queries.overviews import Health
from firetower_service.status_text import most_severe_first, troubles

_MOST_TOLD = 3


class Elsewhere(NamedTuple):
    health: Health
    beside: str
    """The version on the page."""
    newer: bool
    """Whether it logs predictions that the version on the page does not."""
    incidents: list[Incident]
    """The open ones above `info`."""
    failing: bool


def elsewhere(versions: Sequence[Health], version: str) -> list[Elsewhere]:
    """Those with incidents first, and then the newest."""
    own = next(each for each in versions if each.version == version)
    found = [
        Elsewhere(
            other,
            version,
            has_newer_traffic(other, own),
            most_severe_first(each for each in other.open_incidents if each.severity != "info"),
            bool(troubles(other.status)),
        )
        for other in reversed(versions)
        if other is not own
    ]
    notable = (each for each in found if each.newer or each.incidents or each.failing)
    return sorted(notable, key=lambda each: not each.incidents)[:_MOST_TOLD]
