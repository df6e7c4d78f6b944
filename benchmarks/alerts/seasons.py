"""A10: the reference again in later years, and then with summer and winter swapped."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
import polars as pl

from benchmarks import datasets
from benchmarks.alerts import real_streams
from benchmarks.alerts.inputs import naming
from benchmarks.harness import Row
from firetower import Monitor
from firetower.contract.alerts.incidents import Incident

_TIME = pl.col("timestamp")
_WITHIN_DAYS = 14
_LATER_YEARS = (1, 2, 3, 4, 10, 40)
"""Multiples of the reference's length. They move a date to several other weekdays."""
_TEMPERATURES = {"beijing": "TEMP", "bike": "temp", "traffic": "temp"}


def years_of(reference: pl.DataFrame) -> int:
    span: timedelta = reference.select(_TIME.max() - _TIME.min()).item()
    return round(span / timedelta(days=365.25))


def moved(reference: pl.DataFrame, years: int) -> pl.DataFrame:
    """By whole days, so that a 29th of February leaves no gap."""
    later = _TIME + timedelta(days=round(years * 365.2425))
    return reference.drop("id", strict=False).with_columns(later)


def swapped(reference: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The reference again, until a January or July in which it skips half a year; and that row."""
    years = years_of(reference)
    table = pl.concat(moved(reference, years * turn) for turn in (1, 2, 3))
    table = table.unique("timestamp", keep="first", maintain_order=True)
    start = (
        table.filter(_TIME.min() + timedelta(days=300) < _TIME, _TIME.dt.month().is_in([1, 7]))
        .select(_TIME.min().dt.month_start())
        .item()
    )
    half = timedelta(weeks=26)
    before = table.filter(start > _TIME)
    after = table.with_columns(_TIME - half).filter(_TIME.is_between(start, start + half / 2))
    return pl.concat([before, after]), len(before)


def days_to_name(monitor: Monitor, table: pl.DataFrame, feature: str, changed: int) -> float:
    """The log is cut short day by day, since an incident keeps only a finding's latest form."""
    start = table["timestamp"][changed]
    for days in (*range(1, _WITHIN_DAYS + 1), 30, 90):
        head = table.filter(start + timedelta(days=days) > _TIME)
        if naming(monitor.replay(head), feature, changed):
            return days
    return np.inf


def _told(incidents: list[Incident]) -> str:
    return "".join(f"; {incident.kind} of {incident.subject}" for incident in incidents[:4])


def _trial(title: str, monitor: Monitor, reference: pl.DataFrame, feature: str) -> Iterator[Row]:
    years = years_of(reference)
    replays = [monitor.replay(moved(reference, years * turn)) for turn in _LATER_YEARS]
    incidents = [incident for replay in replays for incident in replay]
    yield Row(
        "A10",
        f"{title}: the reference again, at {len(replays)} later dates",
        f"{len(incidents)} incidents{_told(incidents)}",
        target="none",
        met=not incidents,
    )
    table, changed = swapped(reference)
    days = days_to_name(monitor, table, feature, changed)
    yield Row(
        "A10",
        f"{title}: summer and winter swapped",
        f"{feature} named within {days} days" if np.isfinite(days) else "not named",
        target=f"within {_WITHIN_DAYS} days",
        met=days <= _WITHIN_DAYS,
    )


def daily_weather() -> pl.DataFrame:
    """Beijing's, with nothing that tells the date."""
    days = datasets.beijing().table.group_by(_TIME.dt.truncate("1d"), maintain_order=True)
    return days.agg(pl.col("DEWP", "TEMP", "PRES", "Iws").mean(), pl.col("Is", "Ir").max())


def seasons(*, held_out: bool = False) -> Iterator[Row]:
    weather = daily_weather()
    for years in (1, 3):
        reference = weather.filter(_TIME.dt.year() < 2010 + years)
        title = f"Daily weather, {years} year{'s' * (years > 1)}"
        yield from _trial(title, Monitor(reference), reference, "TEMP")
    for name in real_streams.names(held_out=held_out):
        if name in _TEMPERATURES:
            stream = real_streams.real_stream(name)
            title = real_streams.title(name)
            yield from _trial(title, stream.monitor(), stream.reference, _TEMPERATURES[name])
