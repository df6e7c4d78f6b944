"""How far back a model's retention keeps things. Both horizons move a whole UTC day at a time."""

from typing import NamedTuple

from firetower.contract.settings.schema import Schema
from firetower.store.models.lookup import Version
from firetower.store.rollups.buckets import ALL_TIME
from firetower.tables.values.microseconds import DAY, MICROSECOND


class Horizons(NamedTuple):
    features: int
    """Rows before this time lose their raw features."""
    rows: int
    """Rows before this time, which await no label any more, go altogether."""


def day_of(time: int) -> int:
    return time - time % DAY


def horizons(version: Version, schema: Schema, now: int) -> Horizons:
    if version.retention is None:
        return Horizons(ALL_TIME.start, ALL_TIME.start)
    delay = schema.options.label_delay
    longest = max(version.retention, delay // MICROSECOND if delay else 0)
    return Horizons(day_of(now - version.retention), day_of(now - longest))
