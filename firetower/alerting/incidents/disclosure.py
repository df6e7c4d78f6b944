"""An incident as it may leave the service, by the rule in `firetower.contract.disclosure`.

A finding leaves in the words of its `public_summary`. Without one, only column and share do. Its
examples and its history stay behind.
"""

from collections.abc import Mapping
from typing import Any

from firetower.checks.registry import incident_kind
from firetower.contract.alerts.incidents import Incident
from firetower.formatting import percent, some

_NAMING_NO_VALUE = frozenset(
    {
        *("row", "rows", "since_row", "first_row", "last_row", "since", "until"),
        *("share", "reference_share", "out_of_range_share", "fault", "features"),
        *("prediction_shift", "importance", "matches_version", "resolved_because", "inhibited_by"),
    }
)
"""The keys of `evidence` that are kept even where something is withheld."""


def public_incident(incident: Incident) -> Incident:
    own = {"subject": incident.subject, "summary": incident.summary}
    leader, *related = incident.evidence.get("findings") or [own]
    evidence = {key: value for key, value in incident.evidence.items() if key != "findings"}
    findings = [_public_finding(incident.kind, leader, evidence)]
    findings += [_public_finding(incident.kind, finding, {}) for finding in related]
    if findings[0]["summary"] != leader["summary"]:
        evidence = {key: value for key, value in evidence.items() if key in _NAMING_NO_VALUE}
    current = (f for f in findings if incident.resolved_at or not f.get("cleared"))
    others = list(dict.fromkeys(finding["subject"] for finding in current))[1:]
    public = {
        "subject": findings[0]["subject"],
        "summary": findings[0]["summary"] + (f" Related: {some(others)}." if others else ""),
        "evidence": evidence | {"findings": findings},
        "examples": [],
        "history": [],
    }
    return incident.model_copy(update=public)


def columns_of(kind: str, subject: str, evidence: Mapping[str, Any]) -> str:
    """A subject without the segment's values or the class that it may name."""
    return incident_kind(kind).public_subject(subject, evidence)


def _public_finding(
    kind: str, finding: Mapping[str, Any], evidence: Mapping[str, Any]
) -> dict[str, Any]:
    summary = finding.get(
        "summary" if incident_kind(kind).about == "arrivals" else "public_summary"
    )
    subject = finding["subject"]
    if summary != finding["summary"]:
        subject = columns_of(kind, subject, evidence)
    if summary is None:
        share = f", in {percent(evidence['share'])} of rows" if "share" in evidence else ""
        summary = f"It concerns {subject}{share}. The incident's page has the details."
    kept = {key: finding[key] for key in ("severity", "row", "cleared") if key in finding}
    return {"subject": subject, "summary": summary, **kept}
