"""Posting a message as signed JSON, in a form that Slack accepts too."""

import hashlib
import hmac
import html

import httpx
import orjson
from pydantic import SecretStr

from firetower.tables.values.microseconds import SECOND
from firetower_workers.clock import now
from firetower_workers.notifications.messages import DeliveryError, Message

_TIMEOUT_SECONDS = 5


def is_valid(url: str) -> bool:
    try:
        return bool(httpx.URL(url).host)
    except (httpx.InvalidURL, ValueError):
        return False


def send(url: str, message: Message, secret: SecretStr | None, *, minimal: bool) -> None:
    """`minimal` is for a receiver that limits the size, or refuses fields that it does not know."""
    body = orjson.dumps(_content(message, minimal))
    sent_at = str(now() // SECOND)
    headers = {"Content-Type": "application/json", "Firetower-Timestamp": sent_at}
    if secret:
        key = secret.get_secret_value().encode()
        signature = hmac.new(key, f"{sent_at}.".encode() + body, hashlib.sha256)
        headers["Firetower-Signature"] = f"sha256={signature.hexdigest()}"
    try:
        # Streamed, so that the reply's body is never read.
        with httpx.stream(
            "POST", url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS
        ) as reply:
            asked = reply.headers.get("Retry-After", "")
    except httpx.HTTPError as error:
        raise DeliveryError.of_error(error) from None
    if not reply.is_success:
        raise DeliveryError.of_status(reply.status_code, int(asked[:9]) if asked.isdecimal() else 0)


def _slack_text(line: str, link: str | None) -> str:
    # Slack reads <...> as a link or a mention, and a summary holds users' category names.
    return html.escape(line, quote=False) + (f"\n<{link}>" if link else "")


def _content(message: Message, minimal: bool) -> dict[str, object]:
    if minimal:
        return {"text": _slack_text(message.headline, message.link)}
    return {
        "text": _slack_text(f"{message.headline} {message.body}", message.link),
        "mrkdwn": False,
        "event": message.event,
        "url": message.link,
        **message.fields,
    }
