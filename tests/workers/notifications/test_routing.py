"""Who hears of what, on SQLite and PostgreSQL."""

from contextlib import ExitStack

import polars as pl
import pytest

from firetower.contract.errors import ConflictError, InvalidInputError
from firetower.store.incidents.channels import FORGET_AFTER
from firetower.tables.values.microseconds import SECOND
from firetower_workers.clock import now
from firetower_workers.notifications import delivery
from tests.support.channels import stand_in
from tests.support.installation import Registered
from tests.support.notifying import CRITICAL, OPENED, RESOLVED, Rig, ended, incident, with_events
from tests.support.servers import eventually
from tests.support.stores import DAY, Handle, stored_bytes, traffic

HOUR = 3600


class ThreeChannels(Rig):
    def __init__(self, store, monkeypatch, servers):
        self.servers = servers
        super().__init__(store, monkeypatch, **self.settings(*servers))

    def settings(self, *names):
        urls = {name: f"http://{self.servers[name].address}/" for name in names}
        return {"channels": urls, "default_channels": "ops"}

    def heard(self, after_seconds=0):
        """Since the last call."""
        self.deliver(after_seconds)
        events = {name: [m["event"] for m in own.messages] for name, own in self.servers.items()}
        for server in self.servers.values():
            server.received.clear()
        return {name: own for name, own in events.items() if own}


@pytest.fixture
def rig(store, monkeypatch):
    with ExitStack() as stack:
        servers = {name: stack.enter_context(stand_in()) for name in ("chat", "pager", "ops")}
        yield ThreeChannels(store, monkeypatch, servers)


def test_all_who_heard_of_an_incident_hear_of_its_end(rig):
    rig.notify({"critical": "pager", "warning": "chat"})
    rig.record(OPENED, CRITICAL)
    assert rig.heard() == {"chat": ["opened"], "pager": ["escalated"]}
    rig.notify("ops")
    rig.record(OPENED, RESOLVED)
    assert rig.heard() == {"chat": ["resolved"], "pager": ["resolved"]}
    rig.record(OPENED, RESOLVED)
    assert rig.heard() == {"ops": ["opened", "resolved"]}


def test_a_severity_that_is_left_out(rig):
    rig.notify({"critical": "pager"})
    rig.record(incident(id="usual"))
    assert rig.heard() == {"ops": ["opened"]}
    rig.notify({"critical": "pager", "warning": []})
    rig.record(OPENED, CRITICAL, incident(id="mild"), ended(incident(id="mild")))
    assert rig.heard() == {"pager": ["opened"]}
    assert rig.history() == [("opened", False), ("escalated", True)]
    assert rig.history("mild") == [("opened", False), ("resolved", False)]
    for id, notify, told in (("a", {"warning": "chat"}, "chat"), ("b", {}, "ops")):
        rig.notify(notify)
        rig.record(incident(id=id, severity="critical"))
        assert rig.heard() == {told: ["opened"]}


def test_an_unknown_name_is_refused_with_the_known_ones(rig):
    known = "no channel 'caht'. The channels are: chat, ops, pager."
    with pytest.raises(InvalidInputError, match=known):
        rig.notify("caht")
    with pytest.raises(InvalidInputError, match=known):
        Handle(rig.store, traffic(200, seed=0), name="new", notify={"critical": "caht"})


def test_the_default_channels_take_over_from_one_that_is_removed(rig):
    rig.notify(["chat", "pager"])
    rig.record(OPENED, CRITICAL)
    rig.restart(**rig.settings("ops"))
    rig.record(ended(CRITICAL), incident(id="later"))
    assert sorted(rig.heard()["ops"]) == ["escalated", "opened", "opened", "resolved"]
    rig.record(ended(incident(id="later")))
    assert rig.heard() == {"ops": ["resolved"]}


def test_a_rerouted_message_never_follows_its_incidents_end(rig):
    rig.notify(["chat", "ops"])
    rig.servers["chat"].statuses += [503]
    rig.record(OPENED, RESOLVED)
    assert rig.heard() == {"chat": ["opened"], "ops": ["opened", "resolved"]}
    rig.restart(**rig.settings("ops"))
    assert rig.heard(HOUR) == {}
    assert rig.store.outbox.due(rig.now) == []


def test_who_takes_over_an_opening_takes_over_its_end(rig):
    rig.notify("chat")
    rig.record(CRITICAL, incident(severity="info"))
    defaults = {"default_channels": {"critical": "pager", "warning": "ops"}}
    rig.restart(**rig.settings("ops", "pager") | defaults)
    assert rig.heard()["pager"] == ["opened", "resolved"]


def test_a_removed_channel_blocks_no_other_edit(rig):
    rig.notify("chat")
    rig.restart(**rig.settings("ops"))
    rig.store.registry.edit("m", None, {"notify": ["chat", "ops"], "muted": ["age"]})
    rig.record(OPENED)
    assert rig.heard() == {"ops": ["opened"]}


def test_a_channel_outlives_workers_that_lack_it_for_a_while(rig):
    def left(now):
        rig.store.channels.declare({}, now=now)
        return len(rig.store.channels.health())

    assert [left(rig.now + FORGET_AFTER - SECOND), left(rig.now + FORGET_AFTER)] == [3, 0]


def test_messages_wait_for_a_first_channel(rig):
    rig.restart()
    rig.record(OPENED, RESOLVED)
    assert rig.heard() == {}
    rig.restart(**rig.settings("ops"))
    assert rig.heard(HOUR) == {"ops": ["opened", "resolved"]}


def test_a_channel_that_hangs_delays_neither_the_others_nor_the_worker(rig):
    pager, chat = rig.servers["pager"], rig.servers["chat"]
    rig.notify(["chat", "pager"])
    chat.answering.clear()
    for count, change in enumerate((OPENED, CRITICAL, RESOLVED), start=1):
        rig.record(change)
        eventually(lambda n=count: delivery.deliver(rig.workers) or len(pager.received) == n)
    assert (rig.health("chat").backlog, len(chat.received) <= 1) == (3, True)
    chat.answering.set()
    assert rig.heard() == dict.fromkeys(("chat", "pager"), ["opened", "escalated", "resolved"])  # noqa: RUF024


def test_an_attempt_that_never_ends_is_a_failure(rig, monkeypatch):
    monkeypatch.setattr(delivery, "ATTEMPT_SECONDS", 0.05)
    monkeypatch.setattr(delivery, "_CLAIM_SECONDS", 1)
    rig.servers["ops"].answering.clear()
    rig.record(OPENED)
    rig.deliver()
    assert "did not finish" in rig.health("ops").error
    rig.servers["ops"].answering.set()
    eventually(lambda: rig.health("ops").delivered)


def test_what_a_channel_fails_to_take_for_a_day_is_counted(rig):
    rig.servers["ops"].accepting = 503
    rig.record(OPENED, RESOLVED)
    assert rig.heard() == {"ops": ["opened"]}
    assert rig.heard(DAY // SECOND + 1) == {}
    assert (rig.health("ops").given_up, rig.health("ops").backlog) == (2, 0)


def test_deleting_a_model_ends_its_incidents_and_keeps_nothing_private(rig):
    rig.now = now()  # a deletion goes by the real clock
    finding = {
        "subject": "carrier",
        "summary": "Row p-4711 is odd.",
        "public_summary": "It is odd.",
    }
    private = OPENED.model_copy(
        update={"evidence": {"findings": [finding]}, "examples": ["p-4711"]}
    )
    over = private.model_copy(update={"id": "over"})
    rig.record(private, over)
    rig.heard()
    rig.record(ended(over))
    Registered(rig.store, "m", "1").log(traffic(1, seed=1).with_columns(id=pl.lit("p-4711")))
    rig.maintain(model="m", note="p-4711")
    rig.store.registry.delete("m", None)
    assert b"p-4711" not in stored_bytes(rig.store)
    rig.deliver()
    assert [message["text"].splitlines()[0] for message in rig.servers["ops"].messages] == [
        f"[resolved] m 1: data quality. {why} At its worst: It is odd."
        for why in ("It is over.", "It ended because the version was deleted.")
    ]


def test_a_window_holds_back_news_until_its_end_but_no_end_of_what_was_told(rig):
    earlier, brief = incident(id="earlier"), incident(id="brief")
    rig.record(earlier)
    rig.maintain()
    rig.record(OPENED, brief, CRITICAL, ended(brief), ended(earlier))
    assert rig.heard(HOUR - 1) == {"ops": ["opened", "resolved"]}
    assert rig.history("brief") == [("opened", False), ("resolved", False)]
    rig.deliver(1)
    (message,) = rig.servers["ops"].messages
    assert message["text"].startswith("[critical] m 1: data quality, still open after maintenance.")
    rig.record(CRITICAL, ended(CRITICAL))
    assert rig.heard(1) == {"ops": ["opened", "resolved"]}
    assert rig.history() == [
        *(("opened", False), ("escalated", False), ("announced", True), ("resolved", True))
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ([CRITICAL], {"ops": ["escalated"]}),
        ([CRITICAL, OPENED], {}),
        ([with_events(("opened", "warning"), ("worsened", "warning"))], {"ops": ["escalated"]}),
    ],
)
def test_only_news_that_lasts_is_told_after_overlapping_windows(rig, changes, told):
    rig.record(with_events(("opened", "warning")))
    rig.heard()
    first, _ = rig.maintain("2h"), rig.maintain("1h", model="m")
    rig.record(*changes)
    assert rig.heard(HOUR) == {}
    rig.store.maintenance.end(first.id, by="bo", now=rig.now)
    assert rig.heard() == told
    assert rig.heard(HOUR) == {}


def test_a_window_covers_only_its_scope_and_its_time(rig):
    for name, version in (("m", "2"), ("other", "1")):
        Handle(rig.store, traffic(200, seed=0), name=name, version=version)
    rig.maintain(model="m", version="1", kinds="data_quality", subject="carrier")
    rig.maintain(start=rig.now // SECOND + HOUR)
    joined = incident(id="joined")
    joined.evidence["findings"] += incident(subject="income").evidence["findings"]
    apart = {"version": "2", "model": "other", "kind": "parity", "subject": "income"}
    rig.record(OPENED, joined, *(incident(id=key, **{key: apart[key]}) for key in apart))
    rig.deliver()
    told = {message["incident"]["id"] for message in rig.servers["ops"].messages}
    assert told == {"joined", *apart}


def test_erasure_reaches_windows_and_every_channels_queue(rig):
    rig.notify(["chat", "ops"])
    rig.model.log(traffic(1, seed=1).with_columns(id=pl.lit("ada-17"), region=pl.lit("Atlantis")))
    rig.model.work()
    rig.record(incident("It is odd for id 'ada-17'.", examples=["ada-17"]))
    rig.maintain(model="m", subject="region = Atlantis", note="Ticket 5: ada-17 moved to Atlantis")
    rig.maintain(note="For ada-17")
    assert b"ada-17" in stored_bytes(rig.store)
    rig.store.erasures.erase("m", ["ada-17"], now=rig.now)
    stored = stored_bytes(rig.store)
    assert (b"ada-17" in stored, b"Atlantis" in stored) == (False, False)
    assert {window.note for window in rig.store.maintenance.windows(now=rig.now)} == {
        "For (erased)",
        "Ticket 5: (erased) moved to (erased)",
    }


def test_only_windows_that_have_not_ended_count_towards_their_limit(rig, monkeypatch):
    monkeypatch.setattr("firetower.store.incidents.maintenance.MOST_WINDOWS", 2)
    rig.maintain("1h")
    rig.maintain("90d")
    with pytest.raises(ConflictError, match="2 windows are active or scheduled"):
        rig.maintain()
    rig.now += HOUR * SECOND
    assert rig.maintain().state == "active"
