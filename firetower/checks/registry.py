"""Every topic, and the checks, detectors and incident kinds that they declare."""

from collections.abc import Collection, Iterable, Mapping
from importlib import import_module
from typing import Any, TypeVar

from firetower.checks import counts
from firetower.checks.base import Aggregator, Check
from firetower.checks.detector import Detector
from firetower.checks.plugins.loading import load_plugins
from firetower.checks.topic import IncidentKind, Topic, check_kinds
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.report import Report
from firetower.contract.settings import rules
from firetower.contract.settings.options import Options

_TOPIC_MODULES = (
    "firetower.checks.quality.topic",
    "firetower.checks.drift.topic",
    "firetower.checks.content.topic",
    "firetower.checks.parity.topic",
    "firetower.checks.surrogate.topic",
    "firetower.checks.calibration.topic",
    "firetower.checks.performance.topic",
    "firetower.checks.fairness.topic",
    "firetower.checks.concept_drift.topic",
    "firetower.checks.segments.topic",
    "firetower.checks.custom.topic",
    "firetower.checks.silence.topic",
    "firetower.checks.stalls.topic",
    "firetower.checks.rules.topic",
)

_Named = TypeVar("_Named", bound=Check[Any] | Aggregator | IncidentKind | type[Detector])


def _by_name(declared: Iterable[_Named]) -> dict[str, _Named]:
    found: dict[str, _Named] = {}
    for each in declared:
        if found.setdefault(each.name, each) is not each:
            raise TypeError(f"The name {each.name!r} is declared twice.")
    return found


BUILT_IN: tuple[Topic, ...] = tuple(import_module(name).TOPIC for name in _TOPIC_MODULES)
PLUGINS = load_plugins(BUILT_IN)
TOPICS = (*BUILT_IN, *(plugin.topic for plugin in PLUGINS.values()))
check_kinds(TOPICS)
CHECKS: Mapping[str, Check[Any]] = _by_name(check for topic in TOPICS for check in topic.checks)
if unseen := [n for n, check in CHECKS.items() if n not in Report.model_fields and not check.view]:
    raise TypeError(f"The checks {unseen} need a view, or a field of their own in Report.")
DETECTORS = tuple(_by_name(each for topic in TOPICS for each in topic.detectors).values())
ARRIVAL_DETECTORS = tuple(each for topic in TOPICS for each in topic.arrival_detectors)
INCIDENT_KINDS = _by_name(kind for topic in TOPICS for kind in topic.incident_kinds)


def plugin_label(name: str) -> str:
    """Its place among the checks of a report and the detectors of a status, while it fails."""
    return f"plugin {name}"


def plugin_failures() -> dict[str, str]:
    return {plugin_label(name): own.failure for name, own in PLUGINS.items() if own.failure}


def incident_kind(name: str) -> IncidentKind:
    """Also of a stored incident whose topic is gone, of which nothing more is made public."""
    return INCIDENT_KINDS.get(name) or IncidentKind(name, "", "", public_subject=lambda *_: name)


def check_severities(options: Options) -> None:
    for name in options.severities:
        _check_kind("severities", name)


def _check_kind(option: str, name: str) -> None:
    if name == rules.KIND:
        raise InvalidInputError(f"{option}: each rule has its own limit and severity, in rules.")
    if name not in INCIDENT_KINDS:
        kinds = [kind for kind in INCIDENT_KINDS if kind != rules.KIND]
        raise InvalidInputError(f"{option}: there is no kind {name!r}. Choose from {kinds}.")


def check_tolerances(options: Options) -> None:
    for name, tolerance in options.tolerances.items():
        _check_kind("tolerances", name)
        if INCIDENT_KINDS[name].tolerance_is_share and tolerance > 1:
            raise InvalidInputError(
                f"The tolerance of {name} is a share of rows: for 5%, give 0.05."
            )


def aggregators_of(checks: Collection[str]) -> dict[str, Aggregator]:
    """All that a report of these checks reads."""
    if unknown := sorted(set(checks) - CHECKS.keys()):
        raise InvalidInputError(f"There is no check {unknown[0]!r}. Choose from {list(CHECKS)}.")
    read = (aggregator for name in checks for aggregator in CHECKS[name].aggregators)
    return _by_name((counts.ROWS, counts.LABELLED, *read))


AGGREGATORS: Mapping[str, Aggregator] = aggregators_of(CHECKS)
