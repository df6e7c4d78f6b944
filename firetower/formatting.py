"""Numbers, times and lists as people read them: in incidents, pages and the terminal alike."""

from collections.abc import Sequence
from datetime import timedelta

from firetower.contract.results.base import MetricEstimate
from firetower.tables.values.microseconds import DAY, HOUR, MINUTE, from_micros

_LONGEST_TEXT = 60
BRIEF = 3
"""Significant digits in tables and tiles. A sentence that compares two figures has one more."""


def percent(share: float) -> str:
    """Enough digits to tell a small share from none, and a large one from all.

    >>> [percent(share) for share in (0, 0.00312, 0.048, 0.2249, 0.9991)]
    ['0%', '0.31%', '4.8%', '22%', '99.9%']
    """
    if abs(share) < 0.0995:
        return f"{float(f'{100 * share:.2g}'):g}%"
    return f"{100 * share:.1f}%" if 0.99 < share < 0.9995 else f"{share:.0%}"


def number(value: float, digits: int = BRIEF + 1) -> str:
    """Significant digits, but no exponent where the whole number can be read.

    >>> [number(value) for value in (0.012345, 38.61, 189664.2, -0.0)], number(5500.0, 2)
    (['0.01235', '38.61', '189,664', '0'], '5,500')
    """
    rounded = f"{value + 0:,.{digits}g}"
    return f"{value:,.0f}" if "e+" in rounded and abs(value) < 1e15 else rounded


def signed(value: float, digits: int = BRIEF) -> str:
    return "+" * (value > 0) + number(value, digits)


def value_text(value: float | str | None) -> str:
    """A feature's value. It may be a year or a code, so its thousands are not marked."""
    if value is None:
        return "missing"
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_TEXT else value[: _LONGEST_TEXT - 1] + "…"
    return number(value, 6).replace(",", "")


def moment(time: int) -> str:
    when = from_micros(time)
    return f"{when.day} {when:%B %Y %H:%M} UTC"


def date_text(time: int) -> str:
    when = from_micros(time)
    return f"{when.day} {when:%B %Y}"


def duration(span: float) -> str:
    units = (("days", DAY), ("hours", HOUR), ("minutes", MINUTE))
    for unit, size in units:
        if span >= 2 * size:
            return f"{round(span / size, 1):g} {unit}"
    return f"{60 * span / MINUTE:.0f} seconds"


def days(length: timedelta) -> str:
    """
    >>> days(timedelta(days=90)), days(timedelta(days=1)), days(timedelta(hours=36))
    ('90 days', '1 day', '1.5 days')
    """
    count = length / timedelta(days=1)
    return f"{number(count, 6)} day{'s' * (count != 1)}"


def text(value: str) -> str:
    return repr(value if len(value) <= _LONGEST_TEXT else value[:_LONGEST_TEXT] + "…")


def some(names: Sequence[str], most: int = 3) -> str:
    """
    >>> some(["a", "b", "c", "d", "e"])
    'a; b; c and 2 more'
    """
    more = len(names) - most
    return "; ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def left_out_of(metric: MetricEstimate) -> str:
    """
    >>> left_out_of(MetricEstimate(value=1, rows_without_value=1200))
    '1,200 without a value'
    """
    counts = {
        "without a value": metric.rows_without_value,
        "past the retention or of another definition": metric.rows_left_out,
    }
    return ", ".join(f"{rows:,} {why}" for why, rows in counts.items() if rows)
