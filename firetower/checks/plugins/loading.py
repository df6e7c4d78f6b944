"""Finding the installed plugins, and admitting each whole or not at all."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from inspect import isabstract
from typing import Any, NamedTuple

from firetower.checks import counts
from firetower.checks.base import Aggregator, Check, MetricGroup
from firetower.checks.detector import Detector
from firetower.checks.plugins.detector_guards import guarded_detector
from firetower.checks.plugins.guards import (
    PluginError,
    contained,
    guarded_aggregator,
    guarded_check,
    is_text,
    require,
)
from firetower.checks.topic import IncidentKind, Topic
from firetower.contract.alerts.incidents import SEVERITIES
from firetower.contract.errors import fault_text
from firetower.contract.results.report import Report, View

ENTRY_POINT = "firetower.checks"
MOST_BUDGET_WEIGHT = 5
"""Of one plugin's detectors together: as much as the built-in `performance` has."""
RESERVED_SERIES = tuple(
    f"firetower_{word}_"
    for word in """backlog check detector explained incident label_window labels last maintenance
    notifications predictions published rejected retrain unmatched version window work
    worker""".split()  # noqa: SIM905
)
"""How the names of series begin that the service and the engine export, and no topic declares."""

_NAME = re.compile(r"[a-z][a-z0-9_]{0,127}")

logger = logging.getLogger(__name__)


class Plugin(NamedTuple):
    topic: Topic
    """Empty if it has failed."""
    failure: str | None = None


def load_plugins(built_in: Sequence[Topic]) -> dict[str, Plugin]:
    """By name. Where two clash the first in the alphabet wins, so that all processes agree."""
    taken = {name for topic in built_in for name in _names(topic)}
    taken |= {("aggregator", each.name) for each in (counts.ROWS, counts.LABELLED)}
    taken |= {("check", name) for name in Report.model_fields}
    plugins: dict[str, Plugin] = {}
    for entry in sorted(entry_points(group=ENTRY_POINT), key=lambda e: (e.name, e.value)):
        name = entry.name if entry.name not in plugins else f"{entry.name} ({entry.value})"
        try:
            topic = _admitted(entry, name, taken)
        except Exception as error:
            # No row has been read yet, and the missing module is the mend.
            reason = f"{error}"[:300] if isinstance(error, ImportError) else fault_text(error)
            plugins[name] = Plugin(Topic(), f"{entry.value} was not loaded: {reason}")
            logger.exception("The plugin %s has failed. %s", name, plugins[name].failure)
        else:
            plugins[name] = Plugin(topic)
            taken |= set(_names(topic))
    return plugins


@contained
def _admitted(entry: EntryPoint, plugin: str, taken: set[tuple[str, str]]) -> Topic:
    topic = entry.load()
    require(isinstance(topic, Topic), f"It is a {type(topic).__name__}, and must be a Topic.")
    _check_declarations(topic)
    names = list(_names(topic))
    for what, name in names:
        require(_NAME.fullmatch(name), f"The {what} {name!r} needs a name in snake_case.")
        own = what == "series" and name.startswith(RESERVED_SERIES)
        free = not own and (what, name) not in taken and names.count((what, name)) == 1
        require(free, f"There already is a {what} named {name!r}.")
    release = entry.dist.version if entry.dist else ""
    aggregators = {each.name: guarded_aggregator(each, release) for each in _aggregators(topic)}
    kinds = {kind.name for kind in topic.incident_kinds}
    require(
        kinds == {detector.kind for detector in topic.detectors},
        "Each kind needs both a detector and an IncidentKind in the same Topic.",
    )
    claimed = sum(detector.budget_weight for detector in topic.detectors)
    scale = MOST_BUDGET_WEIGHT / max(claimed, MOST_BUDGET_WEIGHT)
    return Topic(
        checks=tuple(
            guarded_check(check, check.view, [aggregators[a.name] for a in check.aggregators])
            for check in topic.checks
        ),
        detectors=tuple(
            guarded_detector(detector, plugin, scale * detector.budget_weight, kinds)
            for detector in topic.detectors
        ),
        incident_kinds=tuple(map(_guarded_kind, topic.incident_kinds)),
    )


def _check_declarations(topic: Topic) -> None:
    require(not topic.arrival_detectors, "A plugin cannot have arrival detectors.")
    for check in _each(topic.checks, Check):
        shown = isinstance(check.view, View) and check.aggregators
        require(shown, f"The check {check.name!r} needs a View and an Aggregator.")
        for aggregator in _each(check.aggregators, Aggregator):
            plain = aggregator.carry is None and not aggregator.placement.revision
            require(plain, "A plugin's Aggregator cannot have a carry or a placement.")
            flags = (aggregator.needs_labels, aggregator.needs_features)
            _each((*flags, aggregator.counts_weightless), bool)
            _each((aggregator.revision,), int)
    for detector in _each(topic.detectors, type):
        require(issubclass(detector, Detector), f"{detector.__name__} is no Detector.")
        lacking = [n for n in ("name", "kind", "default_tolerance") if not hasattr(detector, n)]
        lacking += sorted(detector.__abstractmethods__) if isabstract(detector) else []
        require(not lacking, f"{detector.__name__} lacks {', '.join(lacking)}.")
        _each((detector.needs_labels,), bool)
        require(0 <= detector.budget_weight <= 100, "A budget_weight must be from 0 to 100.")
    for kind in _each(topic.incident_kinds, IncidentKind):
        _each(kind.explained_by, str)
        _each((kind.title or "",), str)
        require(kind.fixed_severity in (None, *SEVERITIES), f"A severity is one of {SEVERITIES}.")
        # Those decide what a retired version reports, and what is public without a screen.
        ordinary = not kind.outlives_version and kind.about in ("predictions", "feature")
        require(ordinary, "A plugin's kind cannot outlive its version, or be about arrivals.")
    for group in _metric_groups(topic):
        for metric in group.metrics():
            named = all(map(_NAME.fullmatch, metric.labels)) and is_text(metric.help)
            free = {"model", "version"}.isdisjoint(metric.labels)
            require(named and free, f"{metric.name} needs a help text, and labels of its own.")


def _each(given: object, kind: type) -> Sequence[Any]:
    if not isinstance(given, tuple | list):
        raise PluginError(f"Found a {type(given).__name__} in place of a tuple.")
    for each in given:
        found = type(each).__name__
        require(isinstance(each, kind), f"Found a {found} in place of a {kind.__name__}.")
    return given


def _aggregators(topic: Topic) -> Iterable[Aggregator]:
    return {id(each): each for check in topic.checks for each in check.aggregators}.values()


def _metric_groups(topic: Topic) -> Iterator[MetricGroup]:
    yield from (group for check in topic.checks for group in check.metrics)
    yield from (group for detector in topic.detectors for group in detector.metrics)


def _names(topic: Topic) -> Iterator[tuple[str, str]]:
    yield from (("check", check.name) for check in topic.checks)
    yield from (("aggregator", aggregator.name) for aggregator in _aggregators(topic))
    yield from (("detector", detector.name) for detector in topic.detectors)
    yield from (("detector", detector.kind) for detector in topic.arrival_detectors)
    yield from (("kind", kind.name) for kind in topic.incident_kinds)
    for group in _metric_groups(topic):
        yield from (("series", metric.name) for metric in group.metrics())


def _guarded_kind(own: IncidentKind) -> IncidentKind:
    def public_subject(subject: str, evidence: Mapping[str, Any]) -> str:
        with suppress(Exception):
            if is_text(public := contained(own.public_subject)(subject, evidence)):
                return str(public)
        logger.error("public_subject of the kind %s gave no text", own.name)
        return own.name

    return replace(own, public_subject=public_subject)
