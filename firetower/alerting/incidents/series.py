"""Open incidents as series, from which Prometheus's rules make alerts."""

from collections.abc import Sequence

from firetower.alerting.incidents.disclosure import public_incident
from firetower.alerting.policy import rank
from firetower.checks.base import MetricGroup, Sample
from firetower.checks.registry import incident_kind
from firetower.contract.alerts.incidents import Incident

_MOST_INCIDENTS = 40

_IDENTITY = ("kind", "severity", "subject")
_OPEN = MetricGroup("incident", {"open": "1 while an incident is open"}, _IDENTITY)
_INFO = MetricGroup(
    "incident",
    {
        "info": "1 for an open incident above `info`. `update` counts the times that it was "
        "announced as worse or with a new cause, and is absent before the first"
    },
    (*_IDENTITY, "id", "summary", "update"),
)
INCIDENT_METRICS = (_OPEN, _INFO)


def incident_samples(incidents: Sequence[Incident]) -> list[Sample]:
    """Of incidents that read alike in public, the newest stands for all."""
    ordered = sorted(incidents, key=lambda i: (rank(i.severity), i.opened_at), reverse=True)
    found: dict[tuple[str, ...], list[Sample]] = {}
    for incident in ordered[:_MOST_INCIDENTS]:
        public = public_incident(incident)
        identity = (public.kind, public.severity, public.subject)
        samples = _OPEN.samples({"open": 1}, *identity)
        if incident.severity != "info":
            told = [event for event in incident.history if event.notified]
            updates = sum(event.event in ("worsened", "joined") for event in told)
            # Counts of arrivals change with every request, and each new text is a new series.
            steady = told and incident_kind(incident.kind).about == "arrivals"
            summary = told[-1].summary if steady else public.summary
            samples += _INFO.samples({"info": 1}, *identity, public.id, summary, str(updates or ""))
        found.setdefault(identity, samples)
    return [sample for samples in found.values() for sample in samples]
