"""What pages show of a model or of all. It never waits for workers, and its cost is bounded."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache
from sqlalchemy import select

from firetower.checks.comparison import compare
from firetower.contract.alerts.incidents import Incident
from firetower.contract.models import Status, VersionState
from firetower.contract.results.comparison import Comparison
from firetower.contract.results.report import Report
from firetower.store.db.database import Database
from firetower.store.db.tables import detector_states, incidents, versions
from firetower.store.log.segments import last_blocks, newest_time, oldest_time
from firetower.store.models.lookup import VERSIONS, find_versions
from firetower.store.queries.history import History, Span, times_of
from firetower.store.queries.reports import pairs, range_report
from firetower.store.queries.results import Queries, status_of
from firetower.store.retention.archive import archived_extent, snapped
from firetower.store.rollups.buckets import ALL_TIME, span_of
from firetower.tables.values.microseconds import MINUTE

T = TypeVar("T")

TREND_CHECKS = ("performance", "estimated_performance", "concept_drift", "metrics")
_FEWEST_PERIODS, _MOST_PERIODS = 3, 12
_SHORTEST_END_PERIOD = 0.1
_PAIRED_BLOCKS = 4
_CACHED_FEATURES = 20_000
_REPORT_OVERHEAD = 50  # what the rest of a report weighs

_bounded_report = partial(range_report, most_reread=250_000)


@dataclass(frozen=True)
class Health:
    model: str
    version: str
    state: VersionState
    default: bool
    status: Status
    last_prediction_at: int | None
    open_incidents: list[Incident]


class Overviews:
    def __init__(self, database: Database, queries: Queries) -> None:
        self._database, self._queries = database, queries
        self._cache: LRUCache[Hashable, tuple[Any, int]] = LRUCache(
            _CACHED_FEATURES, lambda sized: min(sized[1], _CACHED_FEATURES)
        )
        self._lock = threading.Lock()

    def health(self) -> list[Health]:
        """Of every version."""
        query = VERSIONS.outerjoin(detector_states, detector_states.c.version_id == versions.c.id)
        unresolved = select(incidents).where(incidents.c.resolved_at.is_(None))
        opened = defaultdict(list)
        with self._database.read() as connection:
            found = connection.execute(query.add_columns(detector_states.c.statuses)).all()
            for row in connection.execute(unresolved):
                opened[row.version_id].append(Incident.model_validate_json(row.body))
        return [
            Health(
                *(version.model, version.name, version.state, version.is_default),
                status_of(version, version.statuses),
                version.last_prediction_at,
                opened[version.id],
            )
            for version in found
        ]

    def versions(self, model: str) -> dict[str, VersionState]:
        with self._database.read() as connection:
            return {version.name: version.state for version in find_versions(connection, model)}

    def extent(self, model: str, version: str | None) -> Span | None:
        """From the first event time to just after the last; None before any prediction."""
        with self._queries.history(model, version) as history:
            return _extent(history)

    def report(
        self, model: str, version: str | None, start: int | None, end: int | None, *, now: int
    ) -> Report:
        """With distributions."""
        with self._queries.history(model, version) as history:

            def compute() -> Report:
                baseline = history.baseline
                return _bounded_report([history], baseline, start, end, now=now, distributions=True)

            return self._cached(history, ("report", start, end), now, compute)

    def trend(
        self, model: str, version: str | None, start: int | None, end: int | None, *, now: int
    ) -> list[Report]:
        """Reports of `TREND_CHECKS` on calendar periods, which the stored buckets fit."""
        with self._queries.history(model, version) as history:

            def period(span: Span) -> Report:
                return _bounded_report(
                    [history], history.baseline, *span, now=now, checks=TREND_CHECKS
                )

            def compute() -> list[Report]:
                asked, logged = span_of(start, end), _extent(history) or (0, 0)
                first, stop = max(asked[0], logged[0]), min(asked[1], logged[1])
                edges = np.clip(_calendar(first, stop), *asked).tolist() if first < stop else []
                edges = sorted({snapped([history], at, forward=at > first) for at in edges})
                return [period(span) for span in pairwise(edges)]

            return self._cached(history, ("trend", start, end), now, compute)

    def compare_latest(
        self, model: str, a: str, b: str, start: int | None, end: int | None, *, now: int
    ) -> Comparison:
        """On the last few thousand rows of `a` from the time in which both versions served."""
        with self._queries.history(model, a) as first:
            connection, own = first.connection, first.version
            second = first.other_version(b)
            since, until = span_of(start, end)
            until = min(until, (_extent(second) or (0, 0))[1])
            blocks = last_blocks(
                connection, own.id, since, until, before=own.joined, most=_PAIRED_BLOCKS
            )
            chunks = [first.blocks(sorted(blocks))] if blocks else []
            chunks = [r.filter((times_of(r) >= since) & (times_of(r) < until)) for r in chunks]
            aligned = pairs(first, second, filter(len, chunks))
            return compare(first.baseline, second.baseline, aligned, names=(a, b), now=now)

    def _cached(self, history: History, what: Hashable, now: int, compute: Callable[[], T]) -> T:
        """A result is valid until the version's cursors move or, with `label_delay`, the clock."""
        version, schema = history.version, history.schema
        clock = now // MINUTE if schema.options.label_delay else None
        progress = (version.joined, version.label_changes, version.removals)
        key = (what, version.id, version.settings, progress, clock)
        with self._lock:
            sized = self._cache.get(key)
        if sized is None:
            sized = compute(), len(schema.features) + _REPORT_OVERHEAD
            with self._lock:
                self._cache[key] = sized
        result: T = sized[0]
        return result


def _extent(history: History) -> Span | None:
    first = oldest_time(history.connection, history.version.id)
    last = newest_time(history.connection, [history.version.id], ALL_TIME.end)
    kept = None if first is None or last is None else (first, last + 1)
    if not (spans := [span for span in (kept, archived_extent(history)) if span]):
        return None
    return min(start for start, _ in spans), max(end for _, end in spans)


def _calendar(start: int, end: int) -> list[int]:
    """The edges of periods that cover a span, in the coarsest unit that gives a few."""
    for unit in "YMDhm":
        first, last = np.array([start, end - 1], "datetime64[us]").astype(f"datetime64[{unit}]")
        if (count := int((last - first).astype(int)) + 1) >= _FEWEST_PERIODS:
            break
    step = -(-count // _MOST_PERIODS)
    edges = first + np.arange(0, count + step, step).astype(f"timedelta64[{unit}]")
    found: list[int] = edges.astype("datetime64[us]").astype(np.int64).tolist()
    # A sliver at either end joins its neighbour, or its wide interval would set the chart's scale.
    least = (found[1] - found[0]) * _SHORTEST_END_PERIOD
    return [found[0], *(at for at in found[1:-1] if start + least <= at <= end - least), found[-1]]
