"""Reading results. Each answer comes from one snapshot."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import case, null, or_, select

from firetower.checks.base import Sample
from firetower.checks.comparison.differences import compare
from firetower.contract.errors import NotFoundError
from firetower.contract.models import EVERY_VERSION, Status, VersionState
from firetower.contract.results.comparison import Comparison
from firetower.contract.results.curves import NO_CURVES, Curves
from firetower.contract.results.report import Report
from firetower.store.db.database import Database
from firetower.store.db.tables.alerts import detector_states
from firetower.store.db.tables.derived import publications
from firetower.store.db.tables.feeds import mlflow_aliases
from firetower.store.db.tables.registry import versions
from firetower.store.ingest.backpressure import predictions_reached
from firetower.store.ingest.rejections import rejected_rows
from firetower.store.models.lookup import (
    VERSIONS,
    Catalog,
    Version,
    find_version,
    find_versions,
    retention_of,
    versions_behind,
    versions_in_use,
)
from firetower.store.queries.history import History
from firetower.store.queries.lookup import Prediction, find_prediction
from firetower.store.queries.newer_traffic import newer_traffic_warnings
from firetower.store.queries.reports import pairs, range_report
from firetower.store.rollups.buckets import span_of
from firetower.store.rollups.exposition import Lines, decode_lines
from firetower.store.rollups.series import decode_samples
from firetower.store.scheduling.failures import set_aside_until
from firetower.store.scheduling.plugins import plugin_mismatches
from firetower.tables.decisions import where_mask
from firetower.tables.values.microseconds import from_micros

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
    lines: Lines = field(default_factory=dict)
    """Further samples, already rendered."""


class Queries:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self.database, self._catalog = database, catalog

    @contextmanager
    def history(self, model: str, version: str | None) -> Iterator[History]:
        with self.database.read() as connection:
            yield History(connection, self._catalog, find_version(connection, model, version))

    @contextmanager
    def reopened(self, version: Version) -> Iterator[History]:
        """In a new transaction, for the next piece of an export."""
        with self.history(version.model, version.name) as history:
            if history.version.id != version.id:
                raise NotFoundError("The version was deleted during its export.")
            yield history

    def status(self, model: str, version: str | None) -> Status:
        with self.database.read() as connection:
            if version != EVERY_VERSION:
                found = find_version(connection, model, version)
                stored = select(detector_states.c.statuses).filter_by(version_id=found.id)
                failure = select(mlflow_aliases.c.error).filter_by(model_id=found.model_id)
                status = status_of(found, connection.scalar(stored))
                # Whoever waits for the workers waits for their verdict on refusals, too.
                backlog = status.backlog or int(found.watched_rejections < found.rejected_rows)
                more = {"follow_error": connection.scalar(failure), "backlog": backlog}
                return status.model_copy(update=more)
            versions_found = find_versions(connection, model)
        every = [status_of(found) for found in versions_found]
        added = ("predictions", "explained", "backlog")
        return every[0].model_copy(
            update={name: sum(getattr(status, name) for status in every) for name in added}
            | {"rejected": rejected_rows(*versions_found)}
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
        curves: Curves = NO_CURVES,
    ) -> Report:
        """Waits up to `patience` seconds for workers to reach what was stored before the call."""
        every = version == EVERY_VERSION
        self.await_workers(model, patience)
        with self.history(model, None if every else version) as history:
            against = self._catalog.baseline(history.connection, history.version, baseline)
            if where:
                where_mask(history.no_rows(), history.schema, where)  # refuses a bad filter
            histories = history.every_version() if every else [history]
            report = range_report(
                histories,
                against,
                start,
                end,
                now=now,
                where=where,
                served_only=every,
                distributions=distributions,
                curves=curves,
            )
            rivals = versions_in_use(history.connection, model) if version is None else []
            warnings = report.warnings + newer_traffic_warnings(history.version, rivals)
        found = [own.version for own in histories]
        backlog = sum(other.rows - other.joined for other in found)
        backlog += found[0].label_rows - found[0].joined_labels
        late = (
            f"Workers have yet to process {backlog:,} predictions and labels, which are left out."
        )
        warnings += [late] if backlog else []
        return report.model_copy(update={"warnings": warnings, "backlog": backlog})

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
            second = first.other_version(b)
            aligned = pairs(first, second, first.within([span_of(start, end)]))
            found = compare(first.baseline, second.baseline, aligned, names=(a, b), now=now)
        gone = [h.version.expired_until for h in (first, second) if h.version.expired_until]
        if gone and span_of(start, end)[0] < max(gone):
            left_out = (
                f"Retention has dropped the rows from before {from_micros(max(gone)):%Y-%m-%d}."
            )
            return found.model_copy(update={"warnings": [*found.warnings, left_out]})
        return found

    def prediction(
        self, model: str, version: str | None, id: str, *, labelled: bool = False
    ) -> Prediction:
        """With no version named, that of the version which served the id."""
        with self.history(model, version) as asked:
            return find_prediction(asked, id, any_version=not version, labelled=labelled)

    def published(self, *, rendered: bool = False) -> list[Published]:
        """With `rendered`, the checks' samples come as `lines` where workers have stored those."""
        stored = publications.c
        samples = case((stored.lines.is_(None), stored.samples)) if rendered else stored.samples
        query = (
            VERSIONS.outerjoin(publications, publications.c.version_id == versions.c.id)
            .outerjoin(detector_states, detector_states.c.version_id == versions.c.id)
            .add_columns(
                stored.window_end,
                stored.label_window_end,
                samples.label("samples"),
                (stored.lines if rendered else null()).label("lines"),
                detector_states.c.samples.label("detector_samples"),
            )
            .where(or_(stored.version_id.is_not(None), versions.c.state != "retired"))
        )
        with self.database.read() as connection:
            found = connection.execute(query).all()
        return [
            Published(
                model=version.model,
                version=version.name,
                state=version.state,
                default=version.is_default,
                status=status_of(version).model_copy(update=_totals(version)),
                samples=decode_samples(version.detector_samples) + decode_samples(version.samples),
                published_at=version.published_at or None,
                window_end=version.window_end,
                label_window_end=version.label_window_end,
                last_prediction_at=version.last_prediction_at,
                last_label_at=version.last_label_at,
                lines=decode_lines(version.lines),
            )
            for version in found
        ]

    def await_workers(self, model: str, patience: float) -> None:
        deadline = time.monotonic() + patience
        goals: dict[int, Version] = {}
        while time.monotonic() < deadline:
            with self.database.read() as connection:
                found = versions_behind(connection, model)
            goals = goals or {version.id: version for version in found}
            if all(
                version.joined >= goal.rows and version.joined_labels >= goal.label_rows
                for version in found
                if (goal := goals.get(version.id)) and not version.error
            ):
                return
            time.sleep(_POLL_SECONDS)


def _explains(version: Version) -> bool:
    return bool(version.explains or version.fidelity)


def _totals(version: Version) -> dict[str, int]:
    """With the erased, since Prometheus takes a counter that falls for one that began again."""
    explained = predictions_reached(version) if _explains(version) else 0
    return {"predictions": version.rows, "labels": version.labelled_ids, "explained": explained}


def status_of(version: Version, detectors: dict[str, Any] | None = None) -> Status:
    backlog = version.rows - version.published_rows + version.label_rows - version.published_labels
    return Status(
        predictions=version.rows - version.erased,
        labels=version.labelled_ids - version.erased_labels,
        unmatched_labels=version.unmatched_labels,
        explained=min(version.joined, version.rows - version.erased) if _explains(version) else 0,
        backlog=backlog or int(version.published_settings < version.settings),
        rejected=rejected_rows(version),
        error=version.error or version.expiry_error,
        set_aside_until=set_aside_until(version.failures, version.retry_at),
        retention=retention_of(version),
        detectors=plugin_mismatches(version) | detectors if detectors else {},
    )
