import hashlib
import hmac
import json

import pytest

from firetower.tables.values.microseconds import SECOND
from tests.support.notifying import OPENED, RESOLVED, Rig, with_events
from tests.support.stores import DAY, NOW, open_store, traffic


class WebhookRig(Rig):
    def deliver(self, after_seconds=0):
        super().deliver(after_seconds)
        return [message.get("event", "minimal") for message in self.server.messages]


@pytest.fixture
def rig(tmp_path, monkeypatch, hook):
    with open_store(f"sqlite:///{tmp_path}/firetower.db") as store:
        settings = {"webhook_url": hook.url, "webhook_secret": "sesame"}
        made = WebhookRig(store, monkeypatch, rows=2000, **settings)
        made.server = hook
        yield made


@pytest.mark.slow
def test_a_broken_feature_in_live_traffic_reaches_the_receiver(rig):
    rig.model.log(traffic(1500, seed=1).with_columns(income=None))
    rig.model.work()
    assert "opened" in rig.deliver()
    assert any("income" in json.loads(body)["text"] for _, body in rig.server.received)


def test_a_message_is_signed_and_keeps_users_text_as_text(rig):
    rig.record(OPENED)
    rig.deliver()
    ((headers, body),) = rig.server.received
    signed = headers["Firetower-Timestamp"].encode() + b"." + body
    assert headers["Firetower-Signature"] == (
        "sha256=" + hmac.new(b"sesame", signed, hashlib.sha256).hexdigest()
    )
    assert json.loads(body)["text"] == (
        "[warning] m 1: data quality. carrier has the new category &lt;!channel&gt;.\n"
        "<https://firetower.example/models/m/incidents/abc>"
    )


def test_only_changes_of_urgency_are_news(rig):
    mild = OPENED.model_copy(update={"severity": "info"})
    grave = OPENED.model_copy(update={"severity": "critical"})
    history = RESOLVED.model_copy(update={"id": "backfilled"})
    rig.record(
        history, mild, OPENED, OPENED.model_copy(update={"summary": "More."}), grave, RESOLVED
    )
    assert rig.deliver() == ["opened", "escalated", "resolved"]


def test_retries_honour_retry_after_and_keep_the_order(rig):
    rig.server.statuses += [429]
    rig.record(OPENED, RESOLVED)
    assert rig.deliver() == rig.deliver(after_seconds=39) == ["opened"]
    assert rig.deliver(after_seconds=1) == ["opened", "opened", "resolved"]
    assert len({json.loads(body)["id"] for _, body in rig.server.received}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_refused_body_is_sent_again_in_a_minimal_form(rig, status):
    rig.server.statuses += [status, 503, status]
    rig.record(OPENED)
    assert rig.deliver() == ["opened", "minimal"]
    assert rig.deliver(after_seconds=40) == rig.deliver(600) == ["opened", "minimal"] * 2
    assert json.loads(rig.server.received[-1][1]) == {
        "text": "[warning] m 1: data quality.\n<https://firetower.example/models/m/incidents/abc>"
    }


def test_a_message_that_is_never_accepted_is_an_error_and_holds_up_no_other(rig, caplog):
    rig.server.statuses += [400, 400, 500]
    rig.record(OPENED, RESOLVED)
    assert rig.deliver() == ["opened", "minimal", "resolved"]
    assert [record.incident for record in caplog.records if record.levelname == "ERROR"] == ["abc"]
    assert rig.deliver(after_seconds=DAY // SECOND + 1) == ["opened", "minimal", "resolved"]


@pytest.mark.parametrize(("severity", "sent"), [("warning", False), ("critical", True)])
def test_only_a_critical_worsening_overrides_an_acknowledgement(rig, severity, sent):
    rig.record(with_events(("opened", severity)))
    rig.store.incidents.acknowledge("m", "abc", now=NOW)
    worse = with_events(("opened", severity), ("worsened", severity))
    rig.record(worse, worse)
    assert rig.deliver() == ["opened", "escalated"][: 1 + sent]
    stored = rig.store.incidents.get("m", "abc")
    assert stored.acknowledged != sent
    assert [(event.event, event.notified) for event in stored.history] == [
        ("opened", True),
        ("acknowledged", False),
        ("worsened", sent),
    ]
    message = json.loads(rig.server.received[-1][1])
    assert message["change"] == ("worsened" if sent else "opened")
    assert message["incident"]["history"] == message["incident"]["examples"] == []


MUTED = OPENED.evidence | {"resolved_because": "its feature was muted"}


@pytest.mark.parametrize(
    ("end", "words"),
    [
        (RESOLVED, "It is over. At its worst: carrier has"),
        (RESOLVED.model_copy(update={"evidence": MUTED}), "because its feature was muted. At its"),
        (OPENED.model_copy(update={"severity": "info"}), "It is still open, but only for"),
    ],
)
def test_the_last_message_says_what_ended_the_incident(rig, end, words):
    rig.record(OPENED, end)
    assert rig.deliver() == ["opened", "resolved"]
    assert words in json.loads(rig.server.received[-1][1])["text"]


@pytest.mark.parametrize("refusal", [None, "the server answered HTTP 400"])
def test_a_worker_that_returns_late_does_not_count_a_message_again(rig, refusal):
    rig.record(OPENED)
    stale = rig.store.outbox.claim(now=NOW, until=NOW + SECOND)
    assert rig.deliver(after_seconds=2) == ["opened"]
    rig.store.outbox.finish(stale, now=rig.now, refusal=refusal)
    health = rig.health("webhook")
    assert (health.state, health.delivered, health.given_up) == ("working", 1, 0)
