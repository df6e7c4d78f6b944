"""Notifications that wait for the webhook. Each commits with its incident, so none is lost."""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from firetower.alerting.incidents.history import MessageEvent
from firetower.contract.incidents import Incident
from firetower.store.db.database import Database
from firetower.store.db.tables import notifications
from firetower.store.scheduling.leases import Lease
from firetower.store.scheduling.retries import NOTIFICATION_RETRIES


@dataclass(frozen=True)
class Notification:
    id: int
    event: MessageEvent
    incident: Incident
    created_at: int
    attempts: int
    """Before this one."""
    lease: Lease


def queue_message(
    connection: Connection, version_id: int, event: MessageEvent, incident: Incident, now: int
) -> None:
    values = {"event": event, "incident": incident.model_dump_json(), "created_at": now}
    connection.execute(insert(notifications).values(version_id=version_id, **values))


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def claim(self, *, now: int, until: int) -> Notification | None:
        """The oldest, if it is due. Nobody gets a later one meanwhile, which keeps their order."""
        with self._database.read() as connection:
            oldest = connection.execute(select(notifications).order_by("id").limit(1)).first()
        if oldest is None or oldest.next_attempt_at > now:
            return None
        lease = Lease("notifications", oldest.id, until - now)
        with self._database.write() as connection:
            if not lease.claim(connection, now=now, attempts=oldest.attempts + 1):
                return None
        incident = Incident.model_validate_json(oldest.incident)
        return Notification(
            oldest.id, oldest.event, incident, oldest.created_at, oldest.attempts, lease
        )

    def retry(self, failed: Notification, *, now: int, asked_seconds: int) -> None:
        backoff = NOTIFICATION_RETRIES.backoff(failed.attempts + 1, asked_seconds=asked_seconds)
        with self._database.write() as connection:
            failed.lease.release(connection, now + backoff)

    def remove(self, id: int) -> None:
        with self._database.write() as connection:
            connection.execute(delete(notifications).where(notifications.c.id == id))

    def discard(self, *, before: int) -> int:
        old = notifications.c.created_at < before
        with self._database.read() as connection:
            if connection.execute(select(notifications.c.id).where(old).limit(1)).first() is None:
                return 0
        with self._database.write() as connection:
            return connection.execute(delete(notifications).where(old)).rowcount
