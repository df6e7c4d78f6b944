"""How a topic declares its checks, its detectors and the kinds of incident that they open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from firetower.checks.arrivals import ArrivalDetector
from firetower.checks.base import Check
from firetower.checks.detector import Detector
from firetower.contract.alerts.incidents import Severity


@dataclass(frozen=True)
class IncidentKind:
    """Its name is an incident's `kind`, and a key of the option `tolerances`."""

    name: str
    opens_when: str
    """For the reference of incident kinds, like `look_at` and `tolerance_unit`."""
    look_at: str
    fixed_severity: Severity | None = None
    """Where no harm to predictions measures it, as with the breach of a limit."""
    explained_by: tuple[str, ...] = ()
    """Kinds whose open incident may be its cause, and then inhibits it."""
    tolerance_unit: str = ""
    tolerance_is_share: bool = False
    """Of all rows, so that one above 1 is refused."""
    title: str | None = None
    """For pages, where the name will not do."""
    about: Literal["predictions", "feature", "arrivals"] = "predictions"
    """The incident's page shows example predictions, and for a feature its histogram too.
    `arrivals` have no rows to show, and are told in counts and times alone, which are public."""
    outlives_version: bool = False
    """It is a change in the world, which a retired version reports until another takes over."""
    has_remedies: bool = False
    """Labels show it, and a change to the model may cure it. So workers try remedies."""
    one_per_subject: bool = False
    """Findings about different subjects never share an incident."""
    public_subject: Callable[[str, Mapping[str, Any]], str] = lambda subject, _: subject
    """From a subject and its evidence, the subject without any value that it may name."""


@dataclass(frozen=True)
class Topic:
    """All that `firetower.checks.registry` needs to know of a module or package."""

    checks: tuple[Check[Any], ...] = ()
    detectors: tuple[type[Detector], ...] = ()
    arrival_detectors: tuple[type[ArrivalDetector], ...] = ()
    incident_kinds: tuple[IncidentKind, ...] = ()


def check_kinds(topics: Sequence[Topic]) -> None:
    """A topic's detectors may open another topic's kinds of incident."""
    opened = {each.kind for topic in topics for each in topic.detectors + topic.arrival_detectors}
    if odd := opened ^ {kind.name for topic in topics for kind in topic.incident_kinds}:
        raise TypeError(f"{sorted(odd)} must have both a detector and an IncidentKind.")
