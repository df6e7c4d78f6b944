"""What a message says, in plain text. Each kind of channel escapes it in its own way."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from firetower.contract.alerts.incidents import Severity
from firetower.contract.settings.rules import KIND as RULE

if TYPE_CHECKING:
    from firetower.store.incidents.outbox import Notification

_NEWS = {
    "worsened": ", now worse",
    "joined": ", with a new cause",
    "announced": ", still open after maintenance",
    "remedy": ", what would help",
    "retrain_advised": " advised",
}


@dataclass(frozen=True)
class Message:
    event: Literal["opened", "escalated", "resolved", "remedy", "retrain_advised", "test"]
    severity: Severity
    key: str
    """The same for all messages about one incident."""
    headline: str
    """It holds no text of users' but the names of the model and the version."""
    subject: str
    body: str
    link: str | None
    fields: dict[str, Any]
    """For programs, behind a webhook."""


class DeliveryError(Exception):
    """Its text is shown to users, so it holds nothing of an address or of a reply's body."""

    def __init__(self, reason: str, *, refused: bool = False, retry_after: int = 0) -> None:
        super().__init__(reason)
        self.refused = refused
        """The receiver objects to this message, so sending the same again is no use."""
        self.retry_after = retry_after

    @classmethod
    def of_status(cls, status: int, retry_after: int = 0) -> "DeliveryError":
        hint = ": check the channel's URL" if status in (401, 403, 404, 410) else ""
        reason = f"the server answered HTTP {status}{hint}"
        return cls(reason, refused=status in (400, 413, 422), retry_after=retry_after)

    @classmethod
    def of_error(cls, error: BaseException) -> "DeliveryError":
        return cls(f"the server could not be reached, or did not answer ({type(error).__name__})")


def incident_message(notification: "Notification", public_url: str | None) -> Message:
    # It loads Polars: not before a fork.
    from firetower.alerting.incidents.disclosure import public_incident

    incident, event = public_incident(notification.incident), notification.event
    told = (each.event for each in reversed(notification.incident.history) if each.notified)
    advises = event in ("remedy", "retrain_advised")
    change: str = event if advises else next(told, event)
    state = "advice" if advises else "resolved" if event == "resolved" else incident.severity
    what = incident.kind.replace("_", " ") + ("" if event == "resolved" else _NEWS.get(change, ""))
    # A rule's summary has its figure, but a team knows the rule by its name.
    name = f"{incident.subject}: " if incident.kind == RULE else ""
    page = f"incidents/{quote(incident.id)}"
    body = name + _ending(notification) + incident.summary
    if (advice := incident.advice) and advice.action and event != "resolved":
        body = f"{advice.summary} {body}" if advises else f"{body} {advice.summary}"
        if event == "retrain_advised":
            body = advice.summary
            page = f"remedies?version={quote(incident.version or '')}&job={advice.job}"
    link = public_url and f"{public_url}/models/{incident.model}/{page}"
    return Message(
        event=event,
        severity=incident.severity,
        key=f"firetower/{incident.id}/{incident.model}/{incident.version}",
        headline=f"[{state}] {incident.model} {incident.version}: {what}.",
        subject=incident.subject,
        body=body,
        link=link,
        fields={"id": notification.id, "change": change, "incident": incident.to_dict()},
    )


def trial_message(channel: str, number: int, public_url: str | None) -> Message:
    return Message(
        event="test",
        severity="info",
        key=f"firetower/test/{channel}/{number}",
        headline="[test] A test message from Firetower.",
        subject="",
        body=f"The channel {channel} works. Nothing is wrong.",
        link=public_url,
        fields={},
    )


def _ending(notification: "Notification") -> str:
    """A summary is in the present tense, and a fault that was muted has not been mended."""
    incident = notification.incident
    if notification.event != "resolved":
        return ""
    if incident.resolved_at is None:
        return "It is still open, but only for information: "
    because = incident.evidence.get("resolved_because")
    return (f"It ended because {because}." if because else "It is over.") + " At its worst: "
