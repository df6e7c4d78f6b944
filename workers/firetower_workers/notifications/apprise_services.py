"""Slack, Teams, e-mail, PagerDuty and Apprise's other services. Import this only when needed.

A service's own `notify` makes one attempt, with timeouts, and leaves retries to the outbox. It
returns only whether it worked, and logs why not, along with addresses. So Apprise's records never
reach our log, and only a status or an exception's type is taken from them.
"""

import logging
import re
import smtplib
import sys
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType
from apprise.conversion import convert_between

from firetower_workers.notifications import webhook
from firetower_workers.notifications.addresses import kind_of
from firetower_workers.notifications.messages import DeliveryError, Message

# Apprise does not pass on `Retry-After`.
_THROTTLED_SECONDS = 30
_LONGEST_SUBJECT = 200
_LONGEST_PAGERDUTY_KEY = 255
_TYPES = {"critical": NotifyType.FAILURE, "warning": NotifyType.WARNING, "info": NotifyType.INFO}

_failures: ContextVar[list[DeliveryError]] = ContextVar("failures")


def _note_failure(record: logging.LogRecord) -> bool:
    """A filter that lets nothing through, so that no handler sees an address."""
    status = re.search(r"error=(\d{3})\b", str(record.msg))
    if status and record.levelno >= logging.WARNING:
        pause = _THROTTLED_SECONDS if status[1] == "429" else 0
        _failures.get([]).append(DeliveryError.of_status(int(status[1]), pause))
    elif isinstance(error := sys.exception(), OSError):  # those of requests and smtplib too
        _failures.get([]).append(_failure(error))
    return False


_logger = logging.getLogger("apprise")
_logger.setLevel(logging.DEBUG)  # at which it tells of a mail server's refusal
_logger.addFilter(_note_failure)


def is_valid(url: str) -> bool:
    try:
        service = _service(url)
    except Exception:  # a service's parser may raise anything, and quote the address
        return False
    return service is not None and (kind_of(url) != "email" or bool(service.targets))


def send(url: str, message: Message, *, minimal: bool) -> None:
    """`minimal` leaves out users' text, for a receiver that has refused it."""
    if minimal:
        message = replace(message, subject="", body="The incident's page has the details.")
    service, kind = _service(url), kind_of(url)
    title, body = _worded(message, kind, service)
    type_ = NotifyType.SUCCESS if message.event == "resolved" else _TYPES[message.severity]
    if kind == "pagerduty":
        service.dedup, service.click = message.key[:_LONGEST_PAGERDUTY_KEY], message.link
        service.source = "Firetower" if service.source == "Apprise" else service.source
        service.action = "map"  # a success resolves, and all else triggers
    _notify(service, title, body, type_)
    if kind == "pagerduty" and message.event == "test":
        _notify(service, title, body, NotifyType.SUCCESS)


def _service(url: str) -> Any:
    # Without the masks, messages would have their readers fetch icons from Apprise's repository.
    asset = AppriseAsset(
        app_id="Firetower",
        app_desc="Firetower",
        app_url="",
        image_url_mask="",
        image_url_logo="",
        interpret_emojis=False,
        http_redirects=False,  # a login page would answer 200
    )
    if url.lower().startswith("slack+"):
        return _slack_at(url[len("slack+") :], asset)
    # Text is escaped for the format that a service has by itself.
    return Apprise.instantiate(re.sub(r"(?i)(?<=[?&])format=[^&]*&?", "", url), asset=asset)


def _slack_at(url: str, asset: AppriseAsset) -> Any:
    """Slack's message for another host: a gateway, or a chat server that takes Slack's webhooks."""
    if not webhook.is_valid(url):
        return None
    service: Any = Apprise.instantiate("slack://T/B/X", asset=asset)
    # Apprise appends those three tokens, which as a fragment are not sent.
    service.webhook_url = url.partition("#")[0] + "#"
    return service


def _worded(message: Message, kind: str, service: Any) -> tuple[str, str]:
    """The title and the body, with users' text escaped."""
    headline, body, link = message.headline, message.body, message.link
    if kind == "slack":  # Apprise escapes plain text for it
        return headline, body + (f"\n{link}" if link else "")
    if kind == "pagerduty":
        return "", f"{headline} {body}".encode()[: service.body_maxlen].decode(errors="ignore")
    if kind == "email":
        about = "".join(c if c.isprintable() else " " for c in message.subject[:_LONGEST_SUBJECT])
        # Mail programs decode whatever in a header begins with =?.
        subject = f"{headline.removesuffix('.')} ({about})".replace("=?", "= ?")
        return subject if about else headline, body + (f"\n\n{link}" if link else "")
    markup = service.resolve_format(NotifyFormat.TEXT)
    if kind == "teams":
        headline, body = _escaped(headline, markup), _escaped(body, markup)
        return headline, body + (f"\n\n[Open in Firetower]({link})" if link else "")
    # Chat services have mentions, such as @everyone and <!here>, that no escaping stops.
    body = re.sub("[@<]", "\\g<0>\N{ZERO WIDTH SPACE}", body) + (f"\n{link}" if link else "")
    return headline, _escaped(body, markup)


def _escaped(text: str, markup: NotifyFormat) -> str:
    return str(convert_between(NotifyFormat.TEXT, markup, text))  # type: ignore[no-untyped-call]


def _notify(service: Any, title: str, body: str, type_: NotifyType) -> None:
    failures: list[DeliveryError] = []
    _failures.set(failures)
    markup = service.resolve_format(NotifyFormat.TEXT)
    # With both of these, Apprise looks for no markup or mentions in the text.
    ready = {"body_format": markup, "body_passthrough": False}
    if not service.notify(title=title, body=body, notify_type=type_, **ready):
        raise failures[-1] if failures else DeliveryError("the server did not accept the message")


def _failure(error: OSError) -> DeliveryError:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return DeliveryError("the mail server refused the recipients")
    if isinstance(error, smtplib.SMTPResponseException):
        hint = ": check the user and password" if error.smtp_code in (530, 534, 535) else ""
        refused = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
        return DeliveryError(f"the mail server answered {error.smtp_code}{hint}", refused=refused)
    return DeliveryError.of_error(error)
