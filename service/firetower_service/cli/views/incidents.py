"""Incidents and the state of their detectors, for reading."""

import textwrap
from collections.abc import Iterable, Mapping

from firetower.contract.alerts.incidents import DetectorStatus, Incident
from firetower.contract.settings.rules import rule_of
from firetower.formatting import text
from firetower_service.cli.output import heading, say, show_table

_EXAMPLES = 5
_MOMENT = "%Y-%m-%d %H:%M"


def show_incidents(incidents: Iterable[Incident]) -> None:
    for incident in incidents:
        end = f"to {incident.resolved_at:{_MOMENT}} UTC" if incident.resolved_at else "UTC, open"
        facts = [f"{incident.opened_at:{_MOMENT}} {end}"]
        if incident.acknowledged:
            facts.append("acknowledged")
        if incident.version is not None:
            facts.append(f"version {incident.version}, id {incident.id}")
        heading(f"{incident.severity.upper()} {incident.kind}: {incident.subject}")
        say("  " + ", ".join(facts))
        say(textwrap.indent(textwrap.fill(incident.summary, 78), "  "))
        if incident.advice:
            say(textwrap.indent(textwrap.fill(f"Remedy: {incident.advice.summary}", 78), "  "))
        changes = [event for event in incident.history if event.event != "acknowledged"]
        if len(changes) > 1 + (incident.resolved_at is not None):
            for event in changes:
                say(f"    {event.at:{_MOMENT}} {event.event}, {event.severity}")
        for event in (each for each in incident.history if each.note):
            say(f"  Note by {event.by}, {event.at:{_MOMENT}}: {' '.join(str(event.note).split())}")
        if incident.examples:
            say(f"  For example: {', '.join(map(text, incident.examples[:_EXAMPLES]))}")
        if incident.evidently_report:
            say(f"  firetower evidently {incident.model} report.html --incident {incident.id}")


def show_detectors(detectors: Mapping[str, DetectorStatus]) -> None:
    """Every rule, and the others that are not watching, since their silence is no good news."""
    if rules := [
        [rule, d.reason or ""] for name, d in detectors.items() if (rule := rule_of(name))
    ]:
        heading("Rules")
        show_table(["Rule", "Now"], rules)
    detectors = {name: each for name, each in detectors.items() if not rule_of(name)}
    if idle := {name: each for name, each in detectors.items() if each.state != "watching"}:
        heading(f"{len(detectors) - len(idle)} of {len(detectors)} detectors are watching")
        show_table(
            ["Detector", "State", "Reason"],
            ([name, each.state, each.reason or ""] for name, each in idle.items()),
        )
