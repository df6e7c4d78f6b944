"""The queries behind workers' turns at models. `processing.scheduler` decides with them."""

from typing import Any

from sqlalchemy import Connection, Row, or_, select, update

from firetower.store.db.tables import models, rejections, versions
from firetower.store.models.lookup import VERSIONS, Version, label_logs, prediction_logs
from firetower.store.scheduling.failures import RETRYING, may_work
from firetower.store.scheduling.leases import FREE
from firetower.store.scheduling.plugins import watched_with_other_plugins


def read_model(connection: Connection, model: str) -> Row[Any] | None:
    """Locks the row until the commit."""
    locking = select(models).filter_by(name=model).with_for_update(key_share=True)
    return connection.execute(locking).first()


def mark_due(connection: Connection, model_id: int) -> None:
    connection.execute(update(models).filter_by(id=model_id).values(due_at=0))


def raise_revision(connection: Connection, read: Version) -> bool:
    """False if the model has changed since `read`."""
    unchanged = update(models).filter_by(id=read.model_id, revision=read.revision)
    return bool(connection.execute(unchanged.values(revision=read.revision + 1)).rowcount)


def models_behind(connection: Connection, now: int, *, plugins: bool = False) -> list[str]:
    """With `plugins`, also those that were last watched with other plugins than ours."""
    waiting = or_(
        models.c.due_at <= now,
        models.c.leased_until != FREE,
        RETRYING,
        versions.c.watch_at <= now,
        versions.c.watched_rejections < rejections.c.rows,
        versions.c.published_rows < prediction_logs.c.rows,
        versions.c.published_labels < label_logs.c.rows,
        versions.c.published_settings < versions.c.settings,
        ~versions.c.explains & (versions.c.surrogate_for != versions.c.baseline),
        *([watched_with_other_plugins()] if plugins else []),
    )
    query = VERSIONS.with_only_columns(models.c.name).order_by(None).distinct()
    query = query.where(waiting, may_work(now), models.c.leased_until <= now)
    return list(connection.scalars(query))


def expire_leases(connection: Connection) -> None:
    held = update(models).where(models.c.leased_until != FREE)
    connection.execute(held.values(leased_until=FREE + 1))
