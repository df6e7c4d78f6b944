"""An edit of settings in two steps, so that a dry run can take the first alone."""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, select, update

from firetower.checks.baseline import Baseline
from firetower.checks.registry import check_severities, check_tolerances
from firetower.checks.rules.validation import checked_edit
from firetower.contract.errors import ConflictError
from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import Schema
from firetower.contract.settings_file.writing import plain, plain_options
from firetower.store.audit.recording import record, record_change
from firetower.store.db.tables.registry import definitions, models, versions
from firetower.store.incidents.channels import check_notify
from firetower.store.log.segments import newest_time
from firetower.store.log.state import Log
from firetower.store.models.lookup import Version, find_versions, retention_of
from firetower.store.rollups.buckets import ALL_TIME
from firetower.tables.schema.edit_history import (
    for_all_history,
    from_now_on,
    refuse_invented_outcomes,
)
from firetower.tables.schema.editing import edit_schema
from firetower.tables.values.microseconds import MICROSECOND


def edited_schema(
    connection: Connection,
    version: Version,
    baseline: Baseline,
    changes: Mapping[str, Any],
    *,
    correct: bool,
) -> Schema:
    """Validates the edit, and writes nothing. With `correct`, it holds for all history."""
    old = baseline.schema
    schema = edit_schema(old, baseline.reference, changes)
    check_notify(connection, schema.options.notify, old.options.notify)
    new = _newly_named(old.options, schema.options)
    check_tolerances(new)
    check_severities(new)
    if correct:
        if version.rows:
            refuse_invented_outcomes(old, schema, changes)
        schema = for_all_history(old, schema, changes)
    else:
        from_now_on(old, schema, rows=version.rows, until=0, now=0)  # refuses one edit too many
    checked_edit(baseline, schema)
    return schema


def refuse_stale(
    options: Options, changes: Mapping[str, Any], seen: Mapping[str, Any] | None
) -> None:
    """Two edits of different options both hold. Of the same option, the second is refused."""
    if seen is None:
        return
    present = plain_options(options)
    if stale := [name for name in changes if present.get(name) != seen.get(name)]:
        raise ConflictError(
            f"Someone else has changed {', '.join(stale)} meanwhile, so nothing was saved."
        )


def store_schema(
    connection: Connection, version: Version, schema: Schema, past: Schema | None, now: int | None
) -> None:
    """The rows logged so far keep the settings of `past`, if it is given."""
    _record_edit(connection, version, schema, corrects=past is None)
    if past is not None:
        schema = _from_now_on(connection, version, past, schema, now)
    stored = update(definitions).where(definitions.c.version_id == version.id)
    connection.execute(stored.values(schema=schema.model_dump_json()))
    set_version(connection, version)


def store_retention(connection: Connection, model: str, retention: timedelta | None) -> None:
    every = find_versions(connection, model)
    before, after = ({"retention": plain(own)} for own in (retention_of(every[0]), retention))
    record_change(connection, "set_retention", model, None, before, after)
    set_model(connection, every[0].model_id, retention=retention and retention // MICROSECOND)
    for version in every:
        set_version(connection, version, expiry_error=None)


def set_version(connection: Connection, version: Version, **values: Any) -> None:
    change = update(versions).where(versions.c.id == version.id)
    connection.execute(change.values(settings=version.settings + 1, **values))


def set_model(connection: Connection, model_id: int, **values: Any) -> None:
    connection.execute(update(models).where(models.c.id == model_id).values(values))


def _record_edit(connection: Connection, version: Version, new: Schema, *, corrects: bool) -> None:
    stored = select(definitions.c.schema).where(definitions.c.version_id == version.id)
    old = Schema.model_validate_json(connection.execute(stored).scalar_one())
    before, after = (plain(own.options.model_dump()) for own in (old, new))
    details: dict[str, Any] = {"correct_history": True} if corrects else {}
    names = version.model, version.name
    if before != after:
        record_change(connection, "edit_settings", *names, before, after, **details)
    elif corrects and old != new:  # today's settings now hold for earlier rows too
        record(connection, "edit_settings", *names, after=details)


def _newly_named(old: Options, new: Options) -> Options:
    """An entry that stays as it was may name the kind of a plugin that has been removed."""
    tolerances = {k: v for k, v in new.tolerances.items() if old.tolerances.get(k) != v}
    severities = {k: v for k, v in new.severities.items() if old.severities.get(k) != v}
    return new.model_copy(update={"tolerances": tolerances, "severities": severities})


def _from_now_on(
    connection: Connection, version: Version, old: Schema, new: Schema, now: int | None
) -> Schema:
    # The lock puts each request wholly before or after the edit.
    rows = Log.read(connection, version.id, lock=True).rows
    now = time.time_ns() // 1000 if now is None else now
    newest = newest_time(connection, [version.id], ALL_TIME.end)
    newest = (version.expired_until or 0) if newest is None else newest
    # A sender whose clock is ahead must not keep the edit from the others' next rows.
    return from_now_on(old, new, rows=rows, until=min(newest, now), now=now)
