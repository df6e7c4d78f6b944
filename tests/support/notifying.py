"""Incidents made by hand, and a worker that delivers their messages by a clock that tests move."""

import threading
from datetime import UTC, datetime

from firetower.contract.alerts.incidents import Incident, IncidentEvent
from firetower.contract.alerts.maintenance import NewWindow
from firetower.store.incidents.records import record_incidents
from firetower.store.models.lookup import find_version
from firetower.tables.values.microseconds import SECOND
from firetower_workers.app import Workers
from firetower_workers.notifications import delivery
from firetower_workers.settings import Settings
from tests.support.stores import NOW, Handle, traffic


def incident(text="carrier has the new category <!channel>.", subject="carrier", **fields):
    finding = {"subject": subject, "summary": text, "public_summary": text}
    usual = {"id": "abc", "model": "m", "version": "1", "kind": "data_quality"}
    return Incident(
        **usual | {"severity": "warning", "resolved_at": None} | fields,
        subject=subject,
        opened_at=datetime(2026, 1, 1, tzinfo=UTC),
        summary=text,
        evidence={"findings": [finding]},
    )


def ended(opened):
    return opened.model_copy(update={"resolved_at": opened.opened_at})


OPENED, CRITICAL = incident(), incident(severity="critical")
RESOLVED = ended(OPENED)


def with_events(*events):
    shared = {"at": OPENED.opened_at, "summary": "Id 7.", "notified": True}
    history = [
        IncidentEvent(event=name, severity=severity, row=row, **shared)
        for row, (name, severity) in enumerate(events)
    ]
    fields = {"history": history, "severity": history[-1].severity, "examples": ["7"]}
    return OPENED.model_copy(update=fields)


class Rig:
    def __init__(self, store, monkeypatch, *, rows=200, **settings):
        self.store, self.now = store, NOW
        for module in ("notifications.delivery", "leases"):
            monkeypatch.setattr(f"firetower_workers.{module}.now", lambda: self.now)
        self.restart(**settings)
        self.model = Handle(store, traffic(rows, seed=0))

    def restart(self, **settings):
        settings = Settings(public_url="https://firetower.example", **settings)
        self.workers = Workers(settings, self.store)
        delivery.declare_channels(self.workers)

    def notify(self, notify):
        self.store.registry.edit("m", None, {"notify": notify})

    def record(self, *incidents):
        for each in incidents:
            with self.store.database.write() as connection:
                version = find_version(connection, each.model, each.version)
                record_incidents(connection, version.id, [each], now=self.now)

    def deliver(self, after_seconds=0):
        self.now += after_seconds * SECOND
        delivery.deliver(self.workers)
        for thread in threading.enumerate():
            if thread.name == delivery.THREADS:
                thread.join()

    def maintain(self, duration="1h", **scope):
        new = NewWindow.parse({"duration": duration, **scope})
        return self.store.maintenance.create(new, by="ada", now=self.now)

    def health(self, name):
        return next(each for each in self.store.channels.health() if each.name == name)

    def history(self, id="abc"):
        return [(each.event, each.notified) for each in self.store.incidents.get("m", id).history]
