"""Features that must leave the reference behind: dates, counters and identifiers."""

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.periods import Calendar, calendar
from firetower.checks.summaries import Floats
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
_FEWEST_ROWS = 100
_MOSTLY = 0.8


def moving_features(baseline: Baseline) -> dict[int, str]:
    """What each such feature is, by its index."""
    days = baseline.prepared(calendar)
    dates = baseline.reference.facts["time"].cast(pl.Datetime("us")).dt
    parts = {part: getattr(dates, part)().to_numpy() for part in _CALENDAR} if days.periods else {}
    columns = zip(baseline.schema.features, baseline.reference.features.get_columns(), strict=True)
    reasons = (_reason(column, values, days, parts) for column, values in columns)
    return {index: reason for index, reason in enumerate(reasons) if reason}


def _reason(
    column: Column, values: pl.Series, days: Calendar, parts: dict[str, Floats]
) -> str | None:
    if column.temporal:
        return "a date"
    present = values.drop_nulls()
    distinct = present.n_unique()
    array = values.to_numpy() if column.kind == "numeric" else None
    for part, (names, cycle) in _CALENDAR.items():
        # Zones put a few rows on another day, and a constant equals the month by chance.
        follows = (
            array is not None
            and part in parts
            and (distinct > 1 or part == "year")
            and np.mean(array == parts[part]) > _MOSTLY
        )
        if follows or column.name.strip().lower() in names:
            return (
                "part of a date, whose cycle the reference does not cover"
                if distinct < cycle
                else None
            )
    if len(present) < _FEWEST_ROWS:
        return None
    if array is None:
        if present.str.contains(r"^\d{4}-\d\d(-\d\d|$)").all():
            return "a date"
        if present.is_unique().sum() > _MOSTLY * len(present):
            return "an identifier"
    elif reason := _count_or_clock(array[np.isfinite(array)], distinct):
        return reason
    return "a value that moves on with time" if days.periods and _moves_on(values, days) else None


def _count_or_clock(values: Floats, distinct: int) -> str | None:
    if distinct < 2 or not len(values):
        return None
    low, high = values.min(), values.max()
    if any(1e9 * unit <= low and high <= min(1.3 * low, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)):
        return "a time"
    if np.any(values != np.round(values)):
        return None
    if 19_000_101 <= low <= high <= 21_991_231 and np.all(values // 100 % 100 <= 12):
        return "a date"
    # Whole numbers drawn at random from so narrow a range would repeat.
    return "a counter" if distinct == len(values) and high - low <= len(values) ** 2 / 20 else None


def _moves_on(values: pl.Series, days: Calendar) -> bool:
    """Whether each third of the reference lies mostly beyond the thirds before it."""
    order = np.concatenate(days.periods)
    thirds = [values.gather(rows).drop_nulls() for rows in np.array_split(order, 3)]
    if not all(map(len, thirds)):
        return False
    if values.dtype == pl.String:
        early, middle, late = (third.alias("") for third in thirds)
        return all(
            new.is_in(old.unique().implode()).sum() < (1 - _MOSTLY) * len(new)
            for old, new in ((early, middle), (pl.concat([early, middle]), late))
        )
    a, b, c = (np.quantile(t.to_numpy(), [1 - _MOSTLY, _MOSTLY], method="lower") for t in thirds)
    return bool((a[1] < b[0] and b[1] < c[0]) or (a[0] > b[1] and b[0] > c[1]))
