"""Messages that wait, in a queue for each channel. They commit with their incident."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select, update

from firetower.alerting.incidents.history import MessageEvent
from firetower.contract.alerts.channels import WEBHOOK
from firetower.contract.alerts.incidents import Incident
from firetower.store.db.database import Database
from firetower.store.db.tables.alerts import channels, notifications
from firetower.store.incidents.channels import note_attempt
from firetower.store.scheduling.leases import Lease
from firetower.store.scheduling.retries import NOTIFICATION_RETRIES

_ADVICE = ("remedy", "retrain_advised")
_CONTENT = ("version_id", "channel", "event", "incident", "created_at")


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
            # If the lease lapsed, another worker may have finished and counted it.
            if connection.execute(delete(notifications).filter_by(id=message.id)).rowcount:
                note_attempt(connection, message.channel, refusal, **values, **delivered)

    def make_way(self) -> None:
        """Advice that keeps failing goes behind its channel's alerts.

        A receiver may know only the events of incidents, and answer any other with an error.
        """
        of_advice = notifications.c.event.in_(_ADVICE)
        failing = select(notifications).where(of_advice, notifications.c.attempts > 1)
        with self._database.read() as connection:
            found = connection.execute(failing).all()
        for row in found:
            behind = (notifications.c.channel == row.channel, notifications.c.id > row.id)
            with self._database.write() as connection:
                later = connection.execute(
                    select(notifications).where(*behind).order_by("id")
                ).all()
                alerts = [each for each in later if each.event not in _ADVICE]
                news = {_incident_id(each) for each in alerts}
                for each in (row, *(e for e in later if e.event in _ADVICE)) if alerts else ():
                    gone = connection.execute(delete(notifications).filter_by(id=each.id)).rowcount
                    # A later message about its incident has the remedy, or is the end.
                    if gone and _incident_id(each) not in news:
                        kept = {name: each._mapping[name] for name in _CONTENT}
                        connection.execute(insert(notifications).values(kept))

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


def _incident_id(message: Row[Any]) -> str:
    return Incident.model_validate_json(message.incident).id
