"""Keeping a source's credentials out of messages."""

from collections.abc import Iterable


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """The longest goes first, since it may contain another.

    >>> without_secrets("Denied for open sesame", ["open", "open sesame", ""])
    'Denied for ***'
    """
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
