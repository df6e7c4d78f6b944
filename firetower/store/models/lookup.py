"""Finding versions, and loading what defines them."""

import threading
from datetime import timedelta
from typing import Any

from cachetools import LRUCache
from sqlalchemy import Connection, Row, Select, bindparam, case, func, select, update

from firetower.checks.baseline import Baseline
from firetower.checks.evaluation import label_horizon
from firetower.contract.errors import NotFoundError
from firetower.contract.settings.schema import Schema
from firetower.store.db.tables.feeds import rejections
from firetower.store.db.tables.registry import baselines, definitions, models, versions
from firetower.store.db.tables.storage import logs
from firetower.store.log.frames import decode_frame
from firetower.store.log.index import IdIndex
from firetower.store.models.names import check_name
from firetower.store.retention.tombstones import Tombstones
from firetower.tables.past_settings import in_period
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import MICROSECOND
from firetower.trees.forest import Forest

# A row of `VERSIONS`: a version's columns with those of its model and of both logs.
Version = Row[Any]

RECENT_VERSIONS = 20

_BASELINE_CACHE_BYTES = 2 << 30
# Empirical: a reference and its unpacked trees, with what checks and kernels prepare from them.
_PREPARED_FACTOR, _TREES_FACTOR = 4, 3
_PREPARED_BYTES = 2 << 20

prediction_logs, label_logs = logs.alias("prediction_logs"), logs.alias("label_logs")
# No label has reached a dormant version, so its figures reflect all that are joined.
PUBLISHED_LABELS = case(
    (versions.c.dormant_for.is_(None), versions.c.published_labels), else_=models.c.joined_labels
)
VERSIONS: Select[Any] = (
    select(
        *(column for column in versions.c if column is not versions.c.published_labels),
        PUBLISHED_LABELS.label("published_labels"),
        (versions.c.id == models.c.default_version_id).label("is_default"),
        models.c.name.label("model"),
        models.c.revision,
        models.c.joined_labels,
        models.c.unmatched_labels,
        models.c.orphans_until,
        models.c.label_clock,
        models.c.retention,
        models.c.expired_for.label("labels_expired_for"),
        models.c.swept_labels,
        models.c.retired_index,
        prediction_logs.c.rows,
        prediction_logs.c.indexed,
        prediction_logs.c.runs,
        prediction_logs.c.erased,
        prediction_logs.c.expired,
        prediction_logs.c.expired_until,
        prediction_logs.c.tombstones,
        prediction_logs.c.rewound_from,
        label_logs.c.rewound_from.label("labels_rewound_from"),
        prediction_logs.c.appended_at.label("last_prediction_at"),
        label_logs.c.rows.label("label_rows"),
        label_logs.c.runs.label("label_runs"),
        label_logs.c.ids.label("labelled_ids"),
        label_logs.c.erased.label("erased_labels"),
        label_logs.c.expired.label("expired_labels"),
        label_logs.c.appended_at.label("last_label_at"),
        func.coalesce(rejections.c.rows, 0).label("rejected_rows"),
        rejections.c.counts.label("rejection_counts"),
    )
    .join_from(versions, models, versions.c.model_id == models.c.id)
    .join(prediction_logs, prediction_logs.c.id == versions.c.id)
    .join(label_logs, label_logs.c.id == models.c.id)
    .outerjoin(rejections, rejections.c.version_id == versions.c.id)
    .order_by(versions.c.id)
)
_OF_MODEL = VERSIONS.where(models.c.name == bindparam("model"))
_DEFAULT = _OF_MODEL.where(versions.c.id == models.c.default_version_id)
_NAMED = _OF_MODEL.where(versions.c.name == bindparam("version"))
_BY_ID = VERSIONS.where(versions.c.id == bindparam("id"))
_IN_USE = _OF_MODEL.where(versions.c.state != "retired")
_newest = versions.alias("newest")
_NEWEST = (
    select(_newest.c.id)
    .where(_newest.c.model_id == bindparam("model_id"))
    .order_by(_newest.c.id.desc())
    .limit(RECENT_VERSIONS)
)
_RECENT = _OF_MODEL.where((versions.c.state != "retired") | versions.c.id.in_(_NEWEST))
_BEHIND = _OF_MODEL.where(
    (versions.c.joined < prediction_logs.c.rows)
    | (
        (models.c.joined_labels < label_logs.c.rows)
        & versions.c.error.is_(None)
        & (versions.c.dormant_for.is_(None) | (versions.c.id == models.c.default_version_id))
    )
)


def versions_behind(connection: Connection, model: str) -> list[Version]:
    """Those with predictions or labels that workers have yet to join."""
    check_name("model", model)
    return list(connection.execute(_BEHIND, {"model": model}))


def versions_in_use(connection: Connection, model: str) -> list[Version]:
    """Those that are not retired, oldest first."""
    return list(connection.execute(_IN_USE, {"model": model}))


def awaiting_successor(connection: Connection, model: str) -> list[Version]:
    """The retired ones whose incidents no serving version has taken over."""
    query = _OF_MODEL.where(versions.c.state == "retired", ~versions.c.succeeded)
    return list(connection.execute(query, {"model": model}))


def recent_versions(connection: Connection, of: Version) -> list[Version]:
    """Those of its model that are in use or among the newest, oldest first."""
    return list(connection.execute(_RECENT, {"model": of.model, "model_id": of.model_id}))


def settings_of_versions(connection: Connection, model: str) -> list[Version]:
    """Only their `settings` and `retention`, which is quick however many there are."""
    query = _OF_MODEL.with_only_columns(versions.c.settings, models.c.retention)
    return list(connection.execute(query, {"model": model}))


def version_by_id(connection: Connection, version_id: int) -> Version | None:
    return connection.execute(_BY_ID, {"id": version_id}).first()


def find_versions(connection: Connection, model: str) -> list[Version]:
    """A model's versions, oldest first. A model always has one."""
    check_name("model", model)
    found = list(connection.execute(_OF_MODEL, {"model": model}))
    if not found:
        raise NotFoundError(f"There is no model named {model!r}. Register it first.")
    return found


def find_version(connection: Connection, model: str, version: str | None) -> Version:
    check_name("model", model)
    if version is None:
        found = connection.execute(_DEFAULT, {"model": model}).first()
    else:
        check_name("version", version)
        found = connection.execute(_NAMED, {"model": model, "version": version}).first()
    if found is None:
        known = ", ".join(
            other.name for other in find_versions(connection, model)[-RECENT_VERSIONS:]
        )
        raise NotFoundError(f"Model {model!r} has no version {version!r}. It has: {known}.")
    return found


def retention_of(version: Version) -> timedelta | None:
    return None if version.retention is None else int(version.retention) * MICROSECOND


def lock_model(connection: Connection, model: str) -> int:
    """Take turns with other changes, and void whatever step a worker has under way."""
    check_name("model", model)
    bump = update(models).where(models.c.name == model).values(revision=models.c.revision + 1)
    model_id = connection.scalar(bump.returning(models.c.id))
    return int(find_versions(connection, model)[0].model_id if model_id is None else model_id)


class Catalog:
    """What a process remembers between transactions. Each key names something immutable."""

    def __init__(self) -> None:
        self.index = IdIndex()
        self.tombstones = Tombstones()
        self._schemas: LRUCache[tuple[int, int], Schema] = LRUCache(2048)
        self._baselines: LRUCache[tuple[int, int, int, int], tuple[Baseline, int]] = LRUCache(
            _BASELINE_CACHE_BYTES, lambda sized: min(sized[1], _BASELINE_CACHE_BYTES)
        )
        self._lock = threading.Lock()

    def schema(self, connection: Connection, version: Version) -> Schema:
        key = (version.id, version.settings)
        with self._lock:
            schema = self._schemas.get(key)
        if schema is None:
            stored = select(definitions.c.schema).where(definitions.c.version_id == version.id)
            text = connection.scalar(stored)
            if text is None:
                raise NotFoundError(f"Version {version.name} has just been deleted.")
            schema = Schema.model_validate_json(text)
            with self._lock:
                self._schemas[key] = schema
        return schema

    def baseline(
        self, connection: Connection, version: Version, number: int | None = None
    ) -> Baseline:
        number = version.baseline if number is None else number
        key = (version.id, version.settings, version.surrogate_for, number)
        with self._lock:
            sized = self._baselines.get(key)
        if sized is None:
            sized = self._load(connection, version, number)
            with self._lock:
                for outdated in [k for k in self._baselines if k[0] == key[0] and k[:3] < key[:3]]:
                    del self._baselines[outdated]
                self._baselines[key] = sized
        return sized[0]

    def _load(self, connection: Connection, version: Version, number: int) -> tuple[Baseline, int]:
        if not 1 <= number <= version.baseline:
            raise NotFoundError(
                f"Version {version.name} has no baseline {number}; its last is {version.baseline}."
            )
        schema = self.schema(connection, version)
        stored = connection.execute(
            select(baselines, definitions.c.forest)
            .join_from(baselines, definitions, baselines.c.version_id == definitions.c.version_id)
            .where(baselines.c.version_id == version.id, baselines.c.number == number)
        ).first()
        if stored is None:
            raise NotFoundError(f"Version {version.name} has just been deleted.")
        reference = Rows(decode_frame(stored.facts), decode_frame(stored.features))
        packed = stored.forest or stored.surrogate or b""
        trees = Forest.from_bytes(packed) if packed else None
        forest, surrogate = (None, trees) if trees and trees.fidelity else (trees, None)
        size = reference.facts.estimated_size() + reference.features.estimated_size()
        size = _PREPARED_FACTOR * size + _PREPARED_BYTES
        if trees:
            size += _TREES_FACTOR * sum(array.nbytes for array in trees.arrays().values())
        # A period adopted before its labels were complete must not pass for one without positives.
        today = in_period(schema, len(schema.past))
        horizon = label_horizon(today, stored.adopted_at) if number > 1 else None
        loaded = Baseline(
            schema,
            reference,
            forest,
            labelled_before=horizon,
            origin=stored.origin,
            surrogate=surrogate,
        )
        loaded.awaits_surrogate = number == version.baseline != version.surrogate_for
        return loaded, int(size)
