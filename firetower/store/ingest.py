"""Appending predictions and labels. When a call returns, what it accepted is on disk."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from cachetools import LRUCache
from numpy.typing import NDArray
from sqlalchemy import Connection

from firetower.contract.errors import (
    ConflictError,
    FiretowerError,
    InvalidInputError,
    NotFoundError,
    OverloadedError,
)
from firetower.contract.models import Receipt
from firetower.contract.schema import Schema
from firetower.store import backlog
from firetower.store.admission import admitted, erased_warnings
from firetower.store.catalog import Catalog, Version, find_version, find_versions
from firetower.store.database import Database
from firetower.store.history import History
from firetower.store.labels import find_labels
from firetower.store.log.index import id_keys
from firetower.store.log.state import Log
from firetower.store.repeats import new_labels, new_predictions
from firetower.tables.parse import Parsed, parse_labels, parse_predictions, parse_records
from firetower.tables.reader import read_bytes
from firetower.tables.rows import Rows


class _OutdatedError(Exception):
    """The version has changed since it was looked up."""


class _WarnedTogetherError(Exception):
    """Requests that share a commit got a warning which does not say whose it is."""


class Ingest:
    """With `max_backlog`, a call is refused once that many rows wait for the workers."""

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database, self._catalog = database, catalog
        self._targets: LRUCache[tuple[str, str | None], tuple[Version, Schema]] = LRUCache(4096)
        self._lock = threading.Lock()

    def predictions(
        self,
        model: str,
        version: str | None,
        body: bytes,
        *,
        now: int,
        max_bytes: int,
        max_backlog: int | None = None,
    ) -> Receipt:
        found, schema = self._find(model, version)
        backlog.check_predictions(found, max_backlog)
        table = read_bytes(body, schema=schema, max_bytes=max_bytes)
        parsed = parse_predictions(table, schema, now=now, live=True)
        fresh, label_warnings = self._store(found, schema, parsed, now)
        accepted = int(fresh.sum())
        return Receipt(
            accepted=accepted,
            duplicates=len(parsed.rows) - accepted,
            warnings=parsed.warnings + label_warnings + _state_warnings(found),
            ids=parsed.rows.facts["id"].to_list() if parsed.generated_ids else None,
        )

    def records(
        self,
        model: str,
        version: str | None,
        requests: Sequence[list[dict[str, Any]]],
        *,
        now: int,
        max_backlog: int | None = None,
    ) -> list[Receipt | FiretowerError]:
        """Many small requests in one commit. Each gets the answer that it would get alone."""
        # Looking the version up would be a third of the work, so the last answer is tried first.
        with self._lock:
            remembered = self._targets.pop((model, version), None)
        found, schema = remembered or self._find(model, version)
        if not remembered:
            try:
                backlog.check_predictions(found, max_backlog)
            except OverloadedError as refusal:
                return [OverloadedError(*refusal.args) for _ in requests]

        def still_holds(log: Log) -> bool:
            waiting = log.rows - backlog.predictions_reached(found)
            return log.settings == found.settings and (max_backlog is None or waiting < max_backlog)

        again = partial(self.records, model, version, now=now, max_backlog=max_backlog)
        parsed, outcomes = parse_records(requests, schema, now=now)
        try:
            if remembered and not len(parsed.rows):
                raise _OutdatedError  # perhaps, and nothing else would tell
            verify, shared = still_holds if remembered else None, len(requests) > 1
            stored, label_warnings = self._store(found, schema, parsed, now, verify, shared=shared)
        except (_OutdatedError, NotFoundError):
            return again(requests)
        except (ConflictError, _WarnedTogetherError) as error:
            if isinstance(error, ConflictError) and len(requests) == 1:
                return [error]
            half = len(requests) // 2
            return again(requests[:half]) + again(requests[half:])
        with self._lock:
            self._targets[model, version] = found, schema
        replies: list[Receipt | FiretowerError] = []
        start, fresh, last_warnings = 0, stored.tolist(), label_warnings + _state_warnings(found)
        for outcome in outcomes:
            if isinstance(outcome, FiretowerError):
                replies.append(outcome)
                continue
            count, warnings, generated_ids = outcome
            accepted = sum(fresh[start : start + count])
            replies.append(
                Receipt(
                    accepted=accepted,
                    duplicates=count - accepted,
                    warnings=warnings + last_warnings,
                    ids=parsed.rows.facts["id"].slice(start, count).to_list()
                    if generated_ids
                    else None,
                )
            )
            start += count
        return replies

    def labels(
        self,
        model: str,
        version: str | None,
        body: bytes,
        *,
        now: int,
        max_bytes: int,
        max_backlog: int | None = None,
    ) -> Receipt:
        found, schema = self._find(model, version)
        backlog.check_labels(found, max_backlog)
        table = read_bytes(body, schema=schema, max_bytes=max_bytes)
        try:
            parsed = parse_labels(table, schema, now=now, live=True)
        except InvalidInputError:
            # Labels belong to the model: a class that this version dropped is still one.
            for other in self._other_schemas(found, schema):
                try:
                    parsed = parse_labels(table, other, now=now, live=True)
                    break
                except InvalidInputError:
                    continue
            else:
                raise
        with self._database.write() as connection:
            accepted, warnings = self._append_labels(connection, found, parsed.labels, now)
        return Receipt(
            accepted=accepted,
            duplicates=parsed.labels.height - accepted,
            warnings=parsed.warnings + warnings,
        )

    def _find(self, model: str, version: str | None) -> tuple[Version, Schema]:
        with self._database.read() as connection:
            found = find_version(connection, model, version)
            return found, self._catalog.schema(connection, found)

    def _other_schemas(self, version: Version, schema: Schema) -> list[Schema]:
        with self._database.read() as connection:
            found = find_versions(connection, version.model)
            schemas = [self._catalog.schema(connection, other) for other in found]
        distinct = {(other.id, other.label, other.classes): other for other in schemas}
        del distinct[schema.id, schema.label, schema.classes]
        return list(distinct.values())[::-1]

    def _store(
        self,
        version: Version,
        schema: Schema,
        parsed: Parsed,
        now: int,
        verify: Callable[[Log], bool] | None = None,
        *,
        shared: bool = False,
    ) -> tuple[NDArray[np.bool_], list[str]]:
        """Returns which rows were new, and warnings about the labels that came with them."""
        rows = parsed.rows
        if not len(rows):
            return np.empty(0, np.bool_), []
        if version.explains and not rows.facts["logged"].all():
            with self._database.read() as connection:
                baseline = self._catalog.baseline(connection, version)
            rows = baseline.scored(rows)
        keys, index = id_keys(rows.facts["id"]), self._catalog.index
        with self._database.write() as connection:
            log = Log.read(connection, version.id, lock=True)
            if verify and not verify(log):
                raise _OutdatedError
            history = History(connection, self._catalog, version)
            wanted, warnings = admitted(history, log, rows, keys, now)
            labels = parsed.labels
            if warnings:
                rows, keys = rows.filter(wanted), keys[wanted]
                labels = labels.filter(labels["id"].is_in(rows.facts["id"].implode()))
            known = index.find(connection, log, keys)
            stored = history.stored(known) if len(known) else None
            fresh = new_predictions(rows, keys, stored, schema)
            if count := int(fresh.sum()):
                index.append(
                    connection, log, rows.filter(fresh), keys[fresh], new_ids=count, now=now
                )
            warnings += self._append_labels(connection, version, labels, now)[1]
            if warnings and shared:
                raise _WarnedTogetherError
        index.committed(log, keys[fresh])
        wanted[wanted] = fresh
        return wanted, warnings

    def _append_labels(
        self, connection: Connection, version: Version, labels: pl.DataFrame, now: int
    ) -> tuple[int, list[str]]:
        if labels.is_empty():
            return 0, []
        index, log = self._catalog.index, Log.read(connection, version.model_id, lock=True)
        keys = id_keys(labels["id"])
        erased = self._catalog.tombstones.among(connection, version.model_id, log, keys)
        stored = find_labels(connection, index, log, keys[~erased], before=log.rows)
        fresh, accepted, warnings = new_labels(labels.filter(~erased), stored)
        warnings += erased_warnings(erased)
        if fresh.height:
            rows = Rows(fresh.rename({"labelled_at": "time"}), pl.DataFrame())
            new_ids = int(fresh["first"].sum())
            index.append(connection, log, rows, id_keys(fresh["id"]), new_ids=new_ids, now=now)
        return accepted, warnings


def _state_warnings(version: Version) -> list[str]:
    # Refusing would lose the requests that were under way, or spooled, when it was retired.
    if version.state != "retired":
        return []
    return [f"Version {version.name} is retired. Its predictions are stored, and raise no alert."]
