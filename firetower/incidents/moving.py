"""Features that must leave the reference behind: dates, counters and identifiers."""

import re

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.periods import calendar
from firetower.checks.summaries import Floats, Integers
from firetower.contract.schema import Column

# For each part of a date: the names that it goes by, and the values in a whole cycle.
_CALENDAR = {
    "year": (("year", "yr"), np.inf),
    "quarter": (("quarter", "season"), 4),
    "month": (("month", "mnth"), 12),
    "week": (("week", "weekofyear", "week_of_year"), 52),
    "ordinal_day": (("dayofyear", "day_of_year", "doy"), 365),
    "day": (("day", "dayofmonth", "day_of_month", "dom"), 31),
}
_DATE = re.compile(r"^\d{4}-\d\d(-\d\d|$)")
_FEWEST_ROWS = 100
_MOSTLY = 0.8


def moving_features(baseline: Baseline) -> dict[int, str]:
    """What each such feature is, by its index."""
    days = baseline.prepared(calendar)
    parts: dict[str, Floats] = {}
    thirds: list[Integers] = []
    if days.periods:
        dates = baseline.reference.facts["time"].cast(pl.Datetime("us")).dt
        parts = {part: getattr(dates, part)().to_numpy() for part in _CALENDAR}
        thirds = np.array_split(np.concatenate(days.periods), 3)
    columns = zip(baseline.schema.features, baseline.reference.features.get_columns(), strict=True)
    reasons = (_reason(column, values, thirds, parts) for column, values in columns)
    return {index: reason for index, reason in enumerate(reasons) if reason}


def _reason(
    column: Column, values: pl.Series, thirds: list[Integers], parts: dict[str, Floats]
) -> str | None:
    if column.temporal:
        return "a date"
    numeric = column.kind == "numeric"
    values = values.alias("")  # or Polars would read a name such as `^a$` as a pattern
    array = values.to_numpy() if numeric else values.hash().to_numpy()
    present = np.isfinite(array) if numeric else values.is_not_null().to_numpy()
    distinct, counts = np.unique(array[present], return_counts=True)
    for part, (names, cycle) in _CALENDAR.items():
        # Zones put a few rows on another day, and a constant equals the month by chance.
        follows = (
            numeric
            and part in parts
            and (part == "year") + len(distinct) > 1
            and len(distinct) <= 366
            and np.mean(array == parts[part]) > _MOSTLY
        )
        if follows or column.name.strip().lower() in names:
            return "part of a date, whose cycle is not over" if len(distinct) < cycle else None
    rows = int(present.sum())
    if rows < _FEWEST_ROWS:
        return None
    if numeric:
        if reason := _count_or_clock(distinct, rows):
            return reason
    elif _DATE.match(values[int(present.argmax())]) and values.str.contains(_DATE.pattern).all():
        return "a date"
    elif (counts == 1).sum() > _MOSTLY * rows:
        return "an identifier"
    spans = [array[third[present[third]]] for third in thirds]
    if spans and all(map(len, spans)) and (_climbs if numeric else _is_renewed)(*spans):
        return "a value that moves on with time"
    return None


def _count_or_clock(distinct: Floats, rows: int) -> str | None:
    if len(distinct) < 2:
        return None
    low, high = distinct[0], distinct[-1]
    if any(1e9 * unit <= low and high <= min(1.3 * low, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)):
        return "a time"
    if np.any(distinct != np.round(distinct)):
        return None
    if 19_000_101 <= low <= high <= 21_991_231 and np.all(distinct // 100 % 100 <= 12):
        return "a date"
    # Whole numbers drawn at random from so narrow a range would repeat.
    return "a counter" if len(distinct) == rows and high - low <= rows**2 / 20 else None


def _climbs(*thirds: Floats) -> bool:
    """Whether each third of the reference lies mostly beyond the one before it, up or down."""
    a, b, c = (
        np.sort(third)[[int((1 - _MOSTLY) * len(third)), int(_MOSTLY * len(third))]]
        for third in thirds
    )
    return bool((a[1] < b[0] and b[1] < c[0]) or (a[0] > b[1] and b[0] > c[1]))


def _is_renewed(*thirds: Floats) -> bool:
    """Whether each third mostly has categories that those before it had not."""
    return all(
        np.isin(thirds[later], np.concatenate(thirds[:later])).mean() < 1 - _MOSTLY
        for later in (1, 2)
    )
