"""Sending notifications of incidents to the operator's webhook, in a form that Slack accepts."""

import hashlib
import hmac
import html
import logging
import time
from typing import TYPE_CHECKING
from urllib.parse import quote

import httpx
import orjson

from firetower.tables.values.microseconds import DAY, SECOND
from firetower_workers.app import Workers
from firetower_workers.clock import now
from firetower_workers.settings import Settings

if TYPE_CHECKING:
    from firetower.store.incidents.outbox import Notification

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5
_CLAIM_SECONDS = 30
_TURN_SECONDS = 2
GIVE_UP_AFTER = DAY
# The receiver objects to the body, so sending the same again is no use.
_BODY_REFUSED = (400, 413, 422)


def deliver(workers: Workers) -> None:
    """Send what is due, in order. A message may arrive twice, with the same id."""
    outbox, settings = workers.store.outbox, workers.settings
    if (dropped := outbox.discard(before=now() - GIVE_UP_AFTER)) and settings.webhook_url:
        log.error("webhook messages given up after a day", extra={"messages": dropped})
    deadline = time.monotonic() + _TURN_SECONDS
    while settings.webhook_url and time.monotonic() < deadline:
        notification = outbox.claim(now=now(), until=now() + _CLAIM_SECONDS * SECOND)
        if notification is None:
            return
        asked = _send(notification, settings.webhook_url.get_secret_value(), settings)
        if asked is not None:
            outbox.retry(notification, now=now(), asked_seconds=asked)
            return
        outbox.remove(notification.id)


def _send(notification: "Notification", url: str, settings: Settings) -> int | None:
    """Returns None unless there should be another attempt, and then the wait that is asked for."""
    for form in (message, minimal_message):
        try:
            status, retry_after = _post(form(notification, settings.link_base()), url, settings)
        except httpx.HTTPError as error:
            # Its message may hold the URL, which for Slack is the secret.
            log.warning("webhook unreachable", extra={"reason": type(error).__name__})
            return 0
        if 200 <= status < 300:
            return None
        log.warning(
            "webhook refused a message", extra={"status": status, "notification": notification.id}
        )
        if status not in _BODY_REFUSED:
            return retry_after
    # It must not hold up those behind it.
    log.error(
        "webhook message given up",
        extra={"incident": notification.incident.id, "event": notification.event},
    )
    return None


def _post(content: dict[str, object], url: str, settings: Settings) -> tuple[int, int]:
    """The reply's status, and the seconds that it asks to wait."""
    body = orjson.dumps(content)
    sent_at = str(now() // SECOND)
    headers = {"Content-Type": "application/json", "Firetower-Timestamp": sent_at}
    if settings.webhook_secret:
        key = settings.webhook_secret.get_secret_value().encode()
        signature = hmac.new(key, f"{sent_at}.".encode() + body, hashlib.sha256)
        headers["Firetower-Signature"] = f"sha256={signature.hexdigest()}"
    # Streamed, so that the reply's body is never read.
    with httpx.stream(
        "POST", url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS
    ) as reply:
        asked = reply.headers.get("Retry-After", "")
        return reply.status_code, int(asked[:9]) if asked.isdecimal() else 0


def message(notification: "Notification", public_url: str | None) -> dict[str, object]:
    from firetower.alerting.incidents.disclosure import (
        public_incident,  # it loads Polars: not before a fork
    )

    incident, link = public_incident(notification.incident), _link(notification, public_url)
    return {
        "text": _text(f"{_headline(notification)} {_ending(notification)}{incident.summary}", link),
        "mrkdwn": False,
        "id": notification.id,
        "event": notification.event,
        "change": _change(notification),
        "url": link,
        "incident": incident.to_dict(),
    }


def minimal_message(notification: "Notification", public_url: str | None) -> dict[str, object]:
    """For a receiver that limits a message's size, or refuses fields that it does not know."""
    return {"text": _text(_headline(notification), _link(notification, public_url))}


def _change(notification: "Notification") -> str:
    """The event of its history that called for the message."""
    told = (each.event for each in reversed(notification.incident.history) if each.notified)
    return next(told, notification.event)


def _headline(notification: "Notification") -> str:
    incident = notification.incident
    state = "resolved" if notification.event == "resolved" else incident.severity
    news = {"worsened": ", now worse", "joined": ", with a new cause"}.get(
        _change(notification), ""
    )
    return (
        f"[{state}] {incident.model} {incident.version}: {incident.kind.replace('_', ' ')}{news}."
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


def _link(notification: "Notification", public_url: str | None) -> str | None:
    incident = notification.incident
    return public_url and f"{public_url}/models/{incident.model}/incidents/{quote(incident.id)}"


def _text(line: str, link: str | None) -> str:
    # Slack reads <...> as a link or a mention, and a summary holds users' category names.
    return html.escape(line, quote=False) + (f"\n<{link}>" if link else "")
