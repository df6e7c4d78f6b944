"""The operator's channels, and a model's choice among them."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from firetower.contract.results.base import Result
from firetower.contract.settings.fields import listed

MOST_CHANNELS = 100
WEBHOOK = "webhook"
"""The name of the channel that FIRETOWER_WEBHOOK_URL makes."""

NotifiedSeverity = Literal["critical", "warning"]
NOTIFIED_SEVERITIES: tuple[NotifiedSeverity, ...] = ("critical", "warning")


def check_channel_name(name: str) -> str:
    # The refusal leaves the text out, since an address holds a secret.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError(
            "a channel's name has up to 64 letters, digits, dots, hyphens and underscores. "
            "Addresses belong in the operator's FIRETOWER_CHANNELS"
        )
    return name


def _by_severity(value: Any) -> Any:
    """
    >>> _by_severity("team")
    {'critical': ['team'], 'warning': ['team']}
    """
    value = listed(value)
    if isinstance(value, Mapping) and value.keys() - NOTIFIED_SEVERITIES:
        if any(names is not None for names in value.values()):
            raise ValueError("its keys are critical and warning; info is told to nobody")
        value = list(value)  # as `--notify a,b` gives them
    if isinstance(value, list | tuple):
        return dict.fromkeys(NOTIFIED_SEVERITIES, value) if value else {}
    return value


ChannelNames = Annotated[
    list[Annotated[str, AfterValidator(check_channel_name)]],
    Field(max_length=MOST_CHANNELS),
    BeforeValidator(listed),
]
_BySeverity = dict[NotifiedSeverity, ChannelNames]
Notify = Annotated[
    _BySeverity, BeforeValidator(_by_severity, json_schema_input_type=_BySeverity | ChannelNames)
]


def chosen(notify: Notify, severity: NotifiedSeverity, defaults: list[str]) -> list[str]:
    """Only an empty list silences a severity.

    Whoever hears of warnings wants to hear of worse, but not the other way round.

    >>> chosen({"warning": ["chat"]}, "critical", ["ops"])
    ['chat']
    >>> chosen({"critical": ["pager"]}, "warning", ["ops", "pager"])
    ['ops']
    """
    if severity in notify:
        return notify[severity]
    if severity == "critical":
        return notify.get("warning") or defaults
    return [name for name in defaults if name not in notify.get("critical", ())]


def names_in(notify: Notify) -> set[str]:
    return {name for names in notify.values() for name in names}


class Channel(Result):
    """A channel's health. Its address stays in the workers' settings."""

    name: str
    kind: str
    """`slack`, `teams`, `email`, `pagerduty`, `webhook`, or the scheme of another Apprise URL."""
    default_for: list[NotifiedSeverity]
    """What it hears of models without `notify`."""
    state: Literal["untried", "working", "failing"]
    """By the last attempt."""
    error: str | None
    """Why that failed."""
    backlog: int
    oldest_message_at: datetime | None
    last_delivered_at: datetime | None
    delivered: int
    failures: int
    """Attempts that failed."""
    given_up: int


class ChannelTest(Result):
    channel: str
    delivered: bool
    """Whether the channel's server accepted the message."""
    error: str | None
