"""Durations, as pandas, Python and ISO 8601 spell them. They are numbers of seconds."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np
from numpy.typing import NDArray

from firetower.contract.settings.schema import Column

SECONDS_PER_DAY = 86_400

_COUNT, _SECONDS = r"\d{1,12}", r"(?P<S>\d{1,12}(?:\.\d{1,9})?)"
_CLOCK = rf"(?P<H>{_COUNT}):(?P<M>\d\d):{_SECONDS}"
_DAYS = rf"(?P<D>-?{_COUNT})"
_ISO_TIME = rf"T(?=\d)(?:(?P<H>{_COUNT})H)?(?:(?P<M>{_COUNT})M)?(?:{_SECONDS}S)?"
_CERTAIN = [
    re.compile(rf"{_DAYS} days?,? \+?{_CLOCK}", re.ASCII),
    re.compile(rf"(?P<minus>-)?P(?:{_DAYS}D)?{_ISO_TIME}", re.ASCII),
]
# In a column of plain numbers, "3 days" may well mean 3.
_SHORT = [
    re.compile(rf"{_DAYS} days?", re.ASCII),
    re.compile(rf"(?P<minus>-)?P{_DAYS}D", re.ASCII),
    re.compile(rf"(?P<minus>-)?{_CLOCK}", re.ASCII),
]
_UNITS = {"D": SECONDS_PER_DAY, "H": 3_600, "M": 60, "S": 1}


def read_duration(text: str, *, short: bool = True) -> float:
    """To the microsecond. NaN if it is none.

    >>> [read_duration(text) for text in ("-1 days +23:59:57", "P0DT0H1M30.5S", "30:00:00")]
    [-3.0, 90.5, 108000.0]
    """
    for pattern in _CERTAIN + _SHORT if short else _CERTAIN:
        if match := pattern.fullmatch(text):
            parts = match.groupdict()
            seconds = sum(Decimal(parts.get(unit) or 0) * size for unit, size in _UNITS.items())
            return int(seconds * 10**6) / (-1e6 if parts.get("minus") else 1e6)
    return math.nan


def duration_column(name: str, seconds: NDArray[np.float64]) -> Column:
    """With what tells the unit of a plain number, from the reference's durations."""
    sizes = _sizes(seconds)
    # Without any, nothing tells units apart.
    typical, bound = 1.0, 1e15
    if len(sizes):
        typical = math.exp(np.log(sizes).mean())
        bound = max(typical * math.sqrt(1000), float(np.quantile(sizes, 0.99)))
    return Column(name=name, kind="numeric", duration_bound=bound, typical_duration=typical)


def _sizes(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.abs(values[np.isfinite(values) & (values != 0)]))


@dataclass
class Magnitude:
    """The geometric mean of plain numbers in a column of durations, which tells their unit.

    Seconds give way to another unit halfway to it, by ratio.
    """

    count: int = 0
    _logs: float = 0.0

    def add(self, values: NDArray[np.float64]) -> Self:
        sizes = _sizes(values)
        self.count, self._logs = self.count + len(sizes), self._logs + float(np.log(sizes).sum())
        return self

    def _excess(self, column: Column) -> float:
        return self._logs / self.count - math.log(column.typical_duration or 1) if self.count else 0

    def in_days(self, column: Column) -> bool:
        return self._excess(column) < -math.log(SECONDS_PER_DAY) / 2

    def in_milliseconds(self, column: Column) -> bool:
        """A few values may come from a long tail of seconds, less so the more they are."""
        tail = math.log((column.duration_bound or 1) / (column.typical_duration or 1))
        return self._excess(column) > max(math.log(1000) / 2, tail / math.sqrt(self.count or 1))


def unit_warning(unit: str) -> str:
    return (
        f"has no unit, and is read as {unit}. pandas writes durations to JSON as milliseconds and "
        "to Excel as days. To leave no doubt, write them like PT90S, or seconds as floats in JSON."
    )
