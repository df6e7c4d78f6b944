"""A SQL source's position: stretches of the cursor column, with a digest of the rows read in each.

A high-water mark alone loses a row that commits after a later one. So the database is asked for
each span's digest again, and for the rows between spans, and whatever differs is read.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from firetower.contract.errors import InvalidInputError

SPAN_ROWS = 1_000
"""Of a new span, unless ties make it longer. A late row has its whole span read again."""
MAX_SPANS = 200
"""Empirical: more make a late row cheaper, and each position and each comparison larger."""
MAX_CURSOR_LENGTH = 200
_UNMERGED = 20
"""The newest spans, where most late rows land."""

_TYPES: dict[type, Callable[[str], Any]] = {
    int: int,
    float: float,
    str: str,
    Decimal: Decimal,
    UUID: UUID,
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
}
_PARSERS = {kind.__name__: parse for kind, parse in _TYPES.items()}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Digest(NamedTuple):
    rows: int = 0
    checksum: int = 0

    def plus(self, other: "Digest") -> "Digest":
        return Digest(self.rows + other.rows, self.checksum + other.checksum)


class Span(NamedTuple):
    """Both ends are included. Only the database compares them, since it may collate as it likes."""

    first: str
    last: str
    rows: int
    checksum: int

    @property
    def digest(self) -> Digest:
        return Digest(self.rows, self.checksum)


def encode(value: Any) -> str:
    """
    >>> encode(Decimal("1.50")), decode("date:2025-03-01")
    ('Decimal:1.50', datetime.date(2025, 3, 1))
    """
    kind = next((kind for kind in _TYPES if isinstance(value, kind)), None)
    if kind is None or isinstance(value, bool) or len(text := str(value)) > MAX_CURSOR_LENGTH:
        raise InvalidInputError(
            f"The cursor column must hold times, numbers or text of up to {MAX_CURSOR_LENGTH} "
            "characters. Name another with --cursor."
        )
    return f"{kind.__name__}:{text}"


def decode(text: str) -> Any:
    kind, _, value = text.partition(":")
    return _PARSERS[kind](value)


def as_time(value: Any) -> datetime | None:
    """A time without a zone is taken for UTC. Only costs and the lag depend on that."""
    if isinstance(value, date | str) and _DATE.match(text := str(value)):
        with suppress(ValueError):
            time = datetime.fromisoformat(text)
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    return None


def is_ahead(value: Any, now: datetime) -> bool:
    return value == "infinity" or ((time := as_time(value)) is not None and time > now)


def present(spans: Sequence[Span], now: datetime) -> int:
    """How many spans come before those in the future. New rows are expected after them."""
    count = len(spans)
    while count and is_ahead(decode(spans[count - 1].first), now):
        count -= 1
    return count


def merged(spans: Sequence[Span], now: datetime) -> list[Span]:
    """At most `MAX_SPANS`, by joining the smallest neighbours."""
    kept, head = list(spans), present(spans, now)
    while len(kept) > MAX_SPANS:
        pairs = (at for at in range(len(kept) - 1) if not head - _UNMERGED <= at < head)
        at = min(pairs, key=lambda at: kept[at].rows + kept[at + 1].rows)
        left, right = kept[at : at + 2]
        kept[at : at + 2] = [Span(left.first, right.last, *left.digest.plus(right.digest))]
        head -= at < head
    return kept


class SpanBuilder:
    """Cuts rows that come in the cursor's order into spans, and never within a tie."""

    def __init__(self, now: datetime) -> None:
        self._now = now
        self._closed: list[Span] = []
        self._first: Any = None
        self._last: Any = None
        self._ahead = False
        self._rows = self._checksum = 0

    def add(self, value: Any, checksum: int) -> None:
        if not self.ties(value):
            # Future rows stand apart, or their span would take in every new row until then.
            ahead = is_ahead(value, self._now)
            if self._rows >= SPAN_ROWS or ahead != self._ahead:
                self.close()
            if not self._rows:
                self._first = value
            self._last, self._ahead = value, ahead
        self._rows += 1
        self._checksum += checksum

    def ties(self, value: Any) -> bool:
        """Whether it equals the last value, as NaN does itself in SQL."""
        return self._rows > 0 and (value == self._last or self._last != self._last)

    def close(self) -> None:
        if self._rows:
            ends = encode(self._first), encode(self._last)
            self._closed.append(Span(*ends, self._rows, self._checksum))
        self._rows = self._checksum = 0

    def take(self) -> list[Span]:
        """Those that were completed since the last call."""
        closed, self._closed = self._closed, []
        return closed
