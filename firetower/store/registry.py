"""Registering models, and the life of their versions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from itertools import groupby
from typing import Any, Literal

import polars as pl
from sqlalchemy import Connection, delete, exc, insert, select, update
from xxhash import xxh3_128

from firetower.checks.registration import build_baseline
from firetower.contract.errors import ConflictError, InvalidInputError
from firetower.contract.models import ModelInfo, VersionInfo, VersionState
from firetower.contract.options import Options
from firetower.contract.schema import Schema
from firetower.store.backlog import note_rewind
from firetower.store.buckets import span_of
from firetower.store.catalog import (
    VERSIONS,
    Catalog,
    Version,
    find_version,
    find_versions,
    lock_model,
)
from firetower.store.database import Database
from firetower.store.history import History
from firetower.store.log.frames import encode_frame
from firetower.store.log.state import Log, create_log
from firetower.store.names import check_name
from firetower.store.sampling import sample_rows
from firetower.store.tables import baselines, definitions, logs, models, versions
from firetower.store.xrays import queue_xray
from firetower.tables.infer import edit_schema
from firetower.tables.instants import MICROSECOND, from_micros
from firetower.tables.parse import lacks_distinct_ids
from firetower.tables.reader import to_arrow_bytes
from firetower.tables.rows import Rows
from firetower.trees.export import ExportedModel

_FEWEST_ADOPTED_ROWS = 100
_MOST_ADOPTED_VALUES = 50_000_000


class Registry:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database, self._catalog = database, catalog

    def register(
        self,
        model: str,
        version: str | None,
        options: Options,
        reference: pl.DataFrame,
        exported: ExportedModel | None,
        *,
        now: int,
    ) -> VersionInfo:
        """Registering the same content again changes nothing, so a deploy script may rerun."""
        check_name("model", model)
        if version is not None:
            check_name("version", version)
        baseline, warnings = build_baseline(reference, options, exported)
        digest = xxh3_128(options.model_dump_json(exclude_defaults=True).encode())
        digest.update(to_arrow_bytes(reference.rechunk()))
        definition = {
            "warnings": warnings,
            "schema": baseline.schema.model_dump_json(),
            "forest": baseline.forest.to_bytes() if baseline.forest else None,
        }
        digest.update(exported.to_bytes() if exported else b"")
        stored_reference = _baseline_record(baseline.reference, 1, now)
        stored_reference["numbered"] = lacks_distinct_ids(reference, baseline.schema)
        self.create_model(model)
        with self._database.write() as connection:
            model_id = lock_model(connection, model)
            known = list(connection.execute(VERSIONS.where(models.c.id == model_id)))
            name = _name_of(version, digest.hexdigest(), known)
            if all(other.name != name for other in known):
                version_id = create_log(
                    connection, tombstones=Log.read(connection, model_id).tombstones
                )
                connection.execute(
                    insert(versions).values(
                        id=version_id,
                        model_id=model_id,
                        name=name,
                        state="shadow" if options.shadow else "active",
                        registered_at=now,
                        digest=digest.hexdigest(),
                        explains=baseline.forest is not None,
                        baseline=1,
                        settings=1,
                        shadow_spans=[[0, None]] if options.shadow else [],
                    )
                )
                connection.execute(insert(definitions).values(version_id=version_id, **definition))
                connection.execute(
                    insert(baselines).values(version_id=version_id, **stored_reference)
                )
                queue_xray(connection, version_id, 1, now=now)
                if not known:
                    _set_model(connection, model_id, default_version_id=version_id)
        return self.info(model, name)

    def models(self) -> list[ModelInfo]:
        with self._database.read() as connection:
            found = sorted(connection.execute(VERSIONS), key=lambda version: version.model)
        grouped = ((name, list(own)) for name, own in groupby(found, lambda v: v.model))
        return [
            ModelInfo(
                name=name,
                default_version=next(version.name for version in own if version.is_default),
                versions={version.name: version.state for version in own},
            )
            for name, own in grouped
        ]

    def info(self, model: str, version: str | None) -> VersionInfo:
        with self._database.read() as connection:
            found = find_version(connection, model, version)
            details = connection.execute(
                select(definitions.c.warnings, baselines.c.rows).where(
                    definitions.c.version_id == found.id,
                    baselines.c.version_id == definitions.c.version_id,
                    baselines.c.number == found.baseline,
                )
            ).one()
            return VersionInfo(
                model=model,
                version=found.name,
                state=found.state,
                default=found.is_default,
                registered_at=from_micros(found.registered_at),
                baseline=found.baseline,
                reference_rows=details.rows,
                explains=found.explains,
                warnings=details.warnings,
                columns=self._catalog.schema(connection, found),
            )

    def promote(self, model: str, version: str | None) -> VersionInfo:
        """Make a version the default. The one that it replaces retires."""
        with self._changing(model, version) as (connection, found):
            if not found.is_default:
                _set_state(connection, find_version(connection, model, None), "retired")
                _set_model(connection, found.model_id, default_version_id=found.id)
            _set_state(connection, found, "active")
        return self.info(model, found.name)

    def set_state(
        self, model: str, version: str | None, state: Literal["shadow", "retired"]
    ) -> VersionInfo:
        with self._changing(model, version) as (connection, found):
            if found.is_default and len(find_versions(connection, model)) > 1:
                raise ConflictError(
                    f"Version {found.name} is the default. Promote another version first."
                )
            _set_state(connection, found, state)
        return self.info(model, found.name)

    def edit(self, model: str, version: str | None, changes: Mapping[str, Any]) -> VersionInfo:
        """Settings apply to all history: workers recompute the summaries that they affect."""
        with self._changing(model, version) as (connection, found):
            baseline = self._catalog.baseline(connection, found)
            schema = edit_schema(baseline.schema, baseline.reference, changes)
            if found.rows:
                _keep_observed(baseline.schema, schema)
            stored = update(definitions).where(definitions.c.version_id == found.id)
            connection.execute(stored.values(schema=schema.model_dump_json()))
            _set_version(connection, found)
        return self.info(model, found.name)

    def set_retention(self, model: str, retention: timedelta | None) -> None:
        """For every version, later ones included. Workers drop what is older."""
        with self._changing(model, None) as (connection, found):
            _set_model(connection, found.model_id, retention=retention and retention // MICROSECOND)
            for version in find_versions(connection, model):
                _set_version(connection, version)

    def adopt_baseline(
        self, model: str, version: str | None, *, start: int | None, end: int | None, now: int
    ) -> VersionInfo:
        """Make a logged period the reference. Reports can still ask for an earlier baseline."""
        with self._database.read() as connection:
            found = find_version(connection, model, version)
            history = History(connection, self._catalog, found)
            most = _MOST_ADOPTED_VALUES // max(len(history.schema.features), 50)
            reference = sample_rows(history, span_of(start, end), most)
        if reference is None or len(reference) < _FEWEST_ADOPTED_ROWS:
            raise InvalidInputError(
                f"Workers have {len(reference or ())} predictions of that period, and a baseline "
                f"needs {_FEWEST_ADOPTED_ROWS}. Choose a longer one, or wait for the backlog."
            )
        record = _baseline_record(reference, 0, now)
        with self._changing(model, found.name) as (connection, current):
            if current.id != found.id:
                raise ConflictError(f"Version {found.name} was replaced meanwhile. Try again.")
            if current.tombstones != found.tombstones or current.erased != found.erased:
                raise ConflictError("Rows were erased meanwhile. Try again.")
            record["number"] = current.baseline + 1
            connection.execute(insert(baselines).values(version_id=found.id, **record))
            _set_version(connection, current, baseline=record["number"])
            queue_xray(connection, found.id, current.settings + 1, now=now)
        return self.info(model, found.name)

    def delete(self, model: str, version: str | None) -> None:
        """Delete a version, or the whole model with its labels, and all that was derived."""
        with self._changing(model, version) as (connection, found):
            every = find_versions(connection, model)
            doomed = [found.id]
            if version is None or len(every) == 1:
                doomed = [other.id for other in every] + [found.model_id]
            elif found.is_default:
                raise ConflictError(
                    f"Version {found.name} is the default. Promote another version first."
                )
            else:
                # Joining the labels again changes no outcome, and counts the unmatched afresh.
                note_rewind(connection, found)
                _set_model(connection, found.model_id, joined_labels=0, unmatched_labels=0)
                survivors = update(versions).where(versions.c.model_id == found.model_id)
                connection.execute(survivors.values(published_labels=0))
            connection.execute(delete(logs).where(logs.c.id.in_(doomed)))

    @contextmanager
    def _changing(self, model: str, version: str | None) -> Iterator[tuple[Connection, Version]]:
        with self._database.write() as connection:
            lock_model(connection, model)
            yield connection, find_version(connection, model, version)

    def create_model(self, model: str) -> None:
        """Until it has a version, nothing lists or finds it."""
        try:
            with self._database.write() as connection:
                if connection.scalar(select(models.c.id).where(models.c.name == model)) is None:
                    connection.execute(insert(models).values(id=create_log(connection), name=model))
        except exc.IntegrityError:
            pass  # another replica was first


def _keep_observed(old: Schema, new: Schema) -> None:
    """A payment that was declined must not become an approved one that nobody complained of."""
    from_scores = not (new.decisions or new.options.prediction)
    hidden = from_scores and new.prediction in old.label_if and new.prediction in new.label_if
    if hidden and new.default_label is not None and new.threshold != old.threshold:
        raise ConflictError(
            "label_if goes by decisions that follow from the threshold, so another threshold would "
            "give default_label to past rows that had no outcome. Register a new version with it."
        )


def _name_of(wanted: str | None, digest: str, known: list[Version]) -> str:
    digests = {version.name: version.digest for version in known}
    if wanted is None:
        repeats = (name for name, other in reversed(digests.items()) if other == digest)
        numbers = (int(name) for name in digests if name.isdecimal())
        return next(repeats, str(max(numbers, default=0) + 1))
    if digests.get(wanted, digest) != digest:
        raise ConflictError(
            f"Version {wanted} is registered with other options, reference or trees. "
            "Register a new version, or edit this one's settings."
        )
    return wanted


def _baseline_record(reference: Rows, number: int, now: int) -> dict[str, Any]:
    return {
        "number": number,
        "adopted_at": now,
        "numbered": False,
        "rows": len(reference),
        "facts": encode_frame(reference.facts),
        "features": encode_frame(reference.features),
    }


def _set_state(connection: Connection, version: Version, state: VersionState) -> None:
    spans = [list(span) for span in version.shadow_spans]
    in_shadow = bool(spans) and spans[-1][1] is None
    position = Log.read(connection, version.id, lock=True).rows
    if state == "shadow" and not in_shadow:
        spans.append([position, None])
    elif state == "active" and in_shadow:
        spans[-1][1] = position
    _set_version(connection, version, state=state, shadow_spans=spans)


def _set_version(connection: Connection, version: Version, **values: Any) -> None:
    change = update(versions).where(versions.c.id == version.id)
    connection.execute(change.values(settings=version.settings + 1, **values))


def _set_model(connection: Connection, model_id: int, **values: Any) -> None:
    connection.execute(update(models).where(models.c.id == model_id).values(values))
