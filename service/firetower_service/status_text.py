"""How a model stands, as the pages and the command line both tell it."""

from collections.abc import Callable, Iterable

from firetower.contract.alerts.incidents import SEVERITIES, Harm, Incident
from firetower.contract.models import Status
from firetower.formatting import number, percent


def most_severe_first(incidents: Iterable[Incident]) -> list[Incident]:
    """Open ones first; among equals, the newest."""
    return sorted(
        incidents,
        key=lambda i: (i.resolved_at is None, SEVERITIES.index(i.severity), i.opened_at),
        reverse=True,
    )


def troubles(status: Status) -> list[str]:
    """A sentence or two on each part of the monitoring that does not work."""
    found = []
    if status.error:
        found.append(f"The workers' last attempt failed: {status.error}")
    if status.set_aside_until:
        found.append(
            "This version is set aside after repeated failures. The next attempt is at "
            f"{status.set_aside_until:%Y-%m-%d %H:%M} UTC, or at once after an edit or a rebuild."
        )
    if status.follow_error:
        found.append(f"Following MLflow failed: {status.follow_error}")
    for name, detector in status.detectors.items():
        if detector.state == "failed":
            what = name if name.startswith("plugin ") else f"detector of {name.replace('_', ' ')}"
            found.append(f"The {what} has failed: {detector.reason}")
    return found


def harm_figures(harm: Harm) -> dict[str, str]:
    """What was measured of it, by name."""
    figures: dict[str, tuple[float | None, Callable[[float], str]]] = {
        "decisions changed": (harm.decisions, percent),
        "outputs moved": (harm.outputs, lambda size: f"{number(size, 2)} standard deviations"),
        "rise of the loss": (harm.loss, percent),
        "rows concerned": (harm.share, percent),
    }
    return {name: spell(value) for name, (value, spell) in figures.items() if value is not None}
