"""Reading results. Each answer comes from one snapshot."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
from sqlalchemy import select

from firetower.checks.baseline import Baseline
from firetower.checks.compare import compare
from firetower.checks.declarations import Totals
from firetower.checks.distributions import with_distributions
from firetower.checks.registry import assess
from firetower.checks.series import Sample
from firetower.contract.comparison import Comparison
from firetower.contract.errors import NotFoundError
from firetower.contract.models import EVERY_VERSION, Status, VersionState
from firetower.contract.report import Report
from firetower.store.buckets import span_of
from firetower.store.catalog import VERSIONS, Catalog, Version, find_version, find_versions
from firetower.store.database import Database
from firetower.store.derive.publishing import decode_samples
from firetower.store.history import History
from firetower.store.log.segments import newest_time
from firetower.store.reports import pairs, served_summaries, version_summaries
from firetower.store.setbacks import set_aside_until
from firetower.store.tables import follows, publications, versions, watches
from firetower.tables.decisions import where_mask, where_warnings
from firetower.tables.rows import Rows

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Published:
    """All that /metrics says of a version."""

    model: str
    version: str
    state: VersionState
    default: bool
    status: Status
    samples: list[Sample]
    published_at: int | None
    window_end: int | None
    label_window_end: int | None
    last_prediction_at: int | None
    last_label_at: int | None


class Queries:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database, self._catalog = database, catalog

    @contextmanager
    def history(self, model: str, version: str | None) -> Iterator[History]:
        with self._database.read() as connection:
            yield History(connection, self._catalog, find_version(connection, model, version))

    def status(self, model: str, version: str | None) -> Status:
        with self._database.read() as connection:
            if version != EVERY_VERSION:
                found = find_version(connection, model, version)
                stored = select(watches.c.statuses).where(watches.c.version_id == found.id)
                failure = select(follows.c.error).where(follows.c.model_id == found.model_id)
                status = status_of(found, connection.scalar(stored))
                return status.model_copy(update={"follow_error": connection.scalar(failure)})
            every = [status_of(found) for found in find_versions(connection, model)]
        added = ("predictions", "explained", "backlog")
        return every[0].model_copy(
            update={name: sum(getattr(status, name) for status in every) for name in added}
        )

    def report(
        self,
        model: str,
        version: str | None,
        *,
        start: int | None = None,
        end: int | None = None,
        where: Mapping[str, Any] | None = None,
        baseline: int | None = None,
        now: int,
        patience: float = 0,
        distributions: bool = False,
    ) -> Report:
        """Waits up to `patience` seconds for workers to reach what was stored before the call."""
        span, where, every = span_of(start, end), where or {}, version == EVERY_VERSION
        self.await_workers(model, patience)
        with self.history(model, None if every else version) as history:
            connection = history.connection
            against = self._catalog.baseline(connection, history.version, baseline)
            if where:
                where_mask(history.no_rows(), history.schema, where)  # refuses a bad filter
            found = find_versions(connection, model) if every else [history.version]
            if every:
                histories = [History(connection, self._catalog, other) for other in found]
                summaries = served_summaries(histories, against, span, where, now)
            else:
                summaries = version_summaries(history, against, span, where, now)
            newest = newest_time(connection, [other.id for other in found], span[1])
        backlog = sum(other.rows - other.joined for other in found)
        backlog += found[0].label_rows - found[0].joined_labels
        report = assess(against, summaries, start=start, end=end, now=now, newest=newest)
        if distributions:
            report = with_distributions(report, against, Totals(summaries))
        return report.model_copy(
            update={"warnings": where_warnings(against.schema, where), "backlog": backlog}
        )

    def compare(
        self,
        model: str,
        a: str,
        b: str,
        *,
        start: int | None = None,
        end: int | None = None,
        now: int,
        patience: float = 0,
    ) -> Comparison:
        self.await_workers(model, patience)
        with self.history(model, a) as first:
            other = find_version(first.connection, model, b)
            second = History(first.connection, self._catalog, other)
            aligned = pairs(first, second, first.within([span_of(start, end)]))
            return compare(first.baseline, second.baseline, aligned, names=(a, b), now=now)

    def prediction(
        self, model: str, version: str | None, id: str, *, labelled: bool = False
    ) -> tuple[Baseline, Rows]:
        """With no version named, the default's prediction, or else the newest version's."""
        with self.history(model, version) as history:
            ids = pl.Series([id])
            rows = history.with_ids(ids, before=history.version.rows)
            if rows is None and version is None:
                for other in reversed(find_versions(history.connection, model)):
                    history = History(history.connection, self._catalog, other)
                    if (rows := history.with_ids(ids, before=other.rows)) is not None:
                        break
            if rows is None:
                raise NotFoundError(f"Model {model!r} has logged no prediction {id[:200]!r}.")
            return history.baseline, history.labelled(rows) if labelled else rows

    def published(self) -> list[Published]:
        query = (
            VERSIONS.outerjoin(publications, publications.c.version_id == versions.c.id)
            .outerjoin(watches, watches.c.version_id == versions.c.id)
            .add_columns(
                publications.c.window_end,
                publications.c.label_window_end,
                publications.c.samples,
                watches.c.samples.label("detector_samples"),
            )
        )
        with self._database.read() as connection:
            found = connection.execute(query).all()
        return [
            Published(
                model=version.model,
                version=version.name,
                state=version.state,
                default=version.is_default,
                status=status_of(version),
                samples=decode_samples(version.detector_samples) + decode_samples(version.samples),
                published_at=version.published_at or None,
                window_end=version.window_end,
                label_window_end=version.label_window_end,
                last_prediction_at=version.last_prediction_at,
                last_label_at=version.last_label_at,
            )
            for version in found
            if version.samples is not None or version.state != "retired"
        ]

    def await_workers(self, model: str, patience: float) -> None:
        deadline = time.monotonic() + patience
        goals: dict[int, Version] = {}
        while time.monotonic() < deadline:
            with self._database.read() as connection:
                found = find_versions(connection, model)
            goals = goals or {version.id: version for version in found}
            if found[0].error or all(
                version.joined >= goal.rows and version.joined_labels >= goal.label_rows
                for version in found
                if (goal := goals.get(version.id))
            ):
                return
            time.sleep(_POLL_SECONDS)


def status_of(version: Version, detectors: dict[str, Any] | None = None) -> Status:
    backlog = version.rows - version.published_rows + version.label_rows - version.published_labels
    return Status(
        predictions=version.rows,
        labels=version.labelled_ids,
        unmatched_labels=version.unmatched_labels,
        explained=version.joined if version.explains else 0,
        backlog=backlog or int(version.published_settings < version.settings),
        error=version.error,
        set_aside_until=set_aside_until(version.failures, version.retry_at),
        detectors=detectors or {},
    )
