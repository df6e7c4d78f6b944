"""The operator's channels, and a model's choice among them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from firetower.contract.fields import listed

MOST_CHANNELS = 100

NotifiedSeverity = Literal["critical", "warning"]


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
    severities = ("critical", "warning")
    if isinstance(value, Mapping) and value.keys() - severities:
        if any(names is not None for names in value.values()):
            raise ValueError("its keys are critical and warning; info is told to nobody")
        value = list(value)  # as `--notify a,b` gives them
    if isinstance(value, list | tuple):
        return dict.fromkeys(severities, value) if value else {}
    return value


ChannelNames = Annotated[
    list[Annotated[str, AfterValidator(check_channel_name)]],
    Field(max_length=MOST_CHANNELS),
    BeforeValidator(listed),
]
Notify = Annotated[dict[NotifiedSeverity, ChannelNames], BeforeValidator(_by_severity)]
