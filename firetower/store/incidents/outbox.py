"""Messages that wait, in a queue for each channel. They commit with their incident."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select, update

from firetower.alerting.incidents.history import MessageEvent
from firetower.contract.channels import WEBHOOK
from firetower.contract.incidents import Incident
from firetower.store.db.database import Database
from firetower.store.db.tables import channels, notifications
from firetower.store.incidents.channels import note_attempt
from firetower.store.scheduling.leases import Lease
from firetower.store.scheduling.retries import NOTIFICATION_RETRIES


@dataclass(frozen=True)
class Notification:
    id: int
    channel: str
    event: MessageEvent
    incident: Incident
    created_at: int
    attempts: int
    """Before this one."""
    lease: Lease


def queue_message(
    connection: Connection,
    version_id: int | None,
    event: MessageEvent,
    incident: Incident,
    to: Iterable[str],
    now: int,
) -> None:
    values = {"event": event, "incident": incident.model_dump_json(), "created_at": now}
    for channel in sorted(set(to)):
        connection.execute(
            insert(notifications).values(version_id=version_id, channel=channel, **values)
        )


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def due(self, now: int) -> list[str]:
        """The channels whose oldest message can be claimed."""
        oldest = select(func.min(notifications.c.id)).group_by(notifications.c.channel)
        ready = (notifications.c.id.in_(oldest), notifications.c.next_attempt_at <= now)
        with self._database.read() as connection:
            return list(connection.scalars(select(notifications.c.channel).where(*ready)))

    def claim(self, channel: str = WEBHOOK, *, now: int, until: int) -> Notification | None:
        """The oldest, if it is due. Nobody gets a later one meanwhile, which keeps their order."""
        first = select(notifications).filter_by(channel=channel).order_by("id").limit(1)
        with self._database.read() as connection:
            oldest = connection.execute(first).first()
        if oldest is None or oldest.next_attempt_at > now:
            return None
        lease = Lease("notifications", oldest.id, until - now)
        with self._database.write() as connection:
            if not lease.claim(connection, now=now, attempts=oldest.attempts + 1):
                return None
        incident = Incident.model_validate_json(oldest.incident)
        return Notification(
            oldest.id, channel, oldest.event, incident, oldest.created_at, oldest.attempts, lease
        )

    def retry(self, failed: Notification, error: str, *, now: int, asked_seconds: int = 0) -> None:
        backoff = NOTIFICATION_RETRIES.backoff(failed.attempts + 1, asked_seconds=asked_seconds)
        with self._database.write() as connection:
            if failed.lease.release(connection, now + backoff):
                note_attempt(connection, failed.channel, error, failures=channels.c.failures + 1)

    def finish(self, message: Notification, *, now: int, refusal: str | None = None) -> None:
        """It was delivered, or is given up since the channel will never take it."""
        counted = ("delivered",) if refusal is None else ("failures", "given_up")
        values = {name: channels.c[name] + 1 for name in counted}
        delivered = {} if refusal else {"delivered_at": now}
        with self._database.write() as connection:
            connection.execute(delete(notifications).filter_by(id=message.id))
            note_attempt(connection, message.channel, refusal, **values, **delivered)

    def remove(self, id: int) -> None:
        with self._database.write() as connection:
            connection.execute(delete(notifications).filter_by(id=id))

    def discard(self, *, before: int) -> Counter[str]:
        """Give up old messages. Returns how many each channel has lost."""
        old = notifications.c.created_at < before
        with self._database.read() as connection:
            if connection.execute(select(notifications.c.id).where(old).limit(1)).first() is None:
                return Counter()
        with self._database.write() as connection:
            dropped = delete(notifications).where(old).returning(notifications.c.channel)
            lost = Counter(connection.scalars(dropped))
            for name, count in sorted(lost.items()):
                change = update(channels).filter_by(name=name)
                connection.execute(change.values(given_up=channels.c.given_up + count))
        return lost
