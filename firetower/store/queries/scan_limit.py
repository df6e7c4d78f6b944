"""Telling a query that summaries mostly answer from one that must scan many rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_MOST_CHUNKS = 2  # of `History.blocks_at_once`: 131,072 rows of a narrow model
_limited = ContextVar("scans_limited", default=False)


class LongScanError(BaseException):
    """No `Exception`, or a check would report it as a failure of its own."""


@contextmanager
def short_scans_only() -> Iterator[None]:
    """A long scan raises before it reads a row, so that the caller can queue it apart."""
    token = _limited.set(True)
    try:
        yield
    finally:
        _limited.reset(token)


def check_scan(chunks: float) -> None:
    if chunks > _MOST_CHUNKS and _limited.get():
        raise LongScanError
