"""What Slack, Teams, a mail server and PagerDuty receive."""

import html
import json
import logging
import re

import pytest
from markdown_it import MarkdownIt

from tests.support.channels import SECRET, mail_server
from tests.support.notifying import CRITICAL, OPENED, RESOLVED, Rig, ended, incident
from tests.support.stores import open_store

LINK = "https://firetower.example/models/m/incidents/abc"
ODD = "<!channel> <at>ada</at> [x](http://a.example) *b* <b>c</b> &amp; `d` {{DATE(0)}} süd"


@pytest.fixture
def rig_of(tmp_path, monkeypatch):
    with open_store(f"sqlite:///{tmp_path}/firetower.db") as store:
        yield lambda url: Rig(store, monkeypatch, channels={"it": url})


def addresses_in(message):
    return set(re.findall(r"https?://[\w.]+", json.dumps(message)))


@pytest.mark.parametrize("query", ["", "?format=markdown"])
def test_slack_gets_text_without_mentions_or_remote_images(rig_of, slack, query):
    rig = rig_of(slack.url + query)
    rig.record(incident(ODD))
    rig.deliver()
    (message,) = slack.messages
    (attachment,) = message["attachments"]
    assert message["mrkdwn"] is False
    assert attachment["title"] == "[warning] m 1: data quality."
    assert not {"<", ">"} & set(attachment["text"])
    assert html.unescape(attachment["text"]) == f"{ODD}\n{LINK}"
    assert addresses_in(message) == {"http://a.example", "https://firetower.example"}


def test_a_rules_message_names_the_rule(rig_of, slack):
    rig = rig_of(slack.url)
    rig.record(incident("Recall is 0.", "Recall <!here>", kind="rule"))
    rig.deliver()
    text = slack.messages[0]["attachments"][0]["text"]
    assert text.startswith("Recall &lt;!here&gt;: Recall is 0.")


def test_teams_renders_users_text_as_it_is_and_one_link(rig_of, teams):
    rig = rig_of(teams.url)
    rig.record(incident(ODD))
    rig.deliver()
    card = teams.messages[0]["attachments"][0]["content"]
    assert "entities" not in card["msteams"]
    assert [block["type"] for block in card["body"]] == ["TextBlock"] * 2
    assert card["body"][1]["wrap"]
    parsed = MarkdownIt().parse(card["body"][1]["text"])
    text, link = (token.children for token in parsed if token.children)
    assert [(part.type, part.content) for part in text] == [("text", ODD)]
    assert link[0].attrs == {"href": LINK}


@pytest.mark.parametrize("query", ["", "&format=html"])
def test_a_mail_is_plain_text_and_its_headers_are_ours(rig_of, smtp, query):
    rig = rig_of(smtp.url + query)
    rig.record(incident(ODD + "\r\n.\r\nQUIT", "süd\r\nBcc: x@example.com =?utf-8?q?=0A?="))
    rig.deliver()
    (mail,) = smtp.messages
    assert (smtp.recipients, mail["Bcc"]) == (["team@example.com"], None)
    assert mail["Subject"] == (
        "[warning] m 1: data quality (süd Bcc: x@example.com = ?utf-8?q?=0A?=)"
    )
    assert mail.get_content_type() == "text/plain"
    assert mail.get_content().splitlines() == [ODD, ".", "QUIT", "", LINK]


def test_a_mail_server_gets_the_password_only_over_verified_tls(rig_of, tls, monkeypatch):
    with mail_server(tls) as smtp:
        rig = rig_of(smtp.url.replace(f":{SECRET}@", ":wrong@"))
        rig.record(OPENED)
        rig.deliver()
        assert rig.health("it").error.endswith("535: check the user and password")
        rig.restart(channels={"it": smtp.url})
        with monkeypatch.context() as patch:
            patch.delenv("SSL_CERT_FILE")
            rig.deliver(after_seconds=1)
        assert "SSLCertVerificationError" in rig.health("it").error
        rig.deliver(after_seconds=2)
    assert (len(smtp.messages), rig.health("it").state) == (1, "working")


def test_pagerdutys_incident_follows_ours(rig_of, pagerduty):
    rig = rig_of(pagerduty.url + "?dedup=fixed&action=trigger")
    rig.record(OPENED, incident("ü" * 2000, id="other"), CRITICAL, ended(CRITICAL))
    rig.deliver()
    first, other, second, last = events = pagerduty.messages
    assert [event["event_action"] for event in events] == ["trigger"] * 3 + ["resolve"]
    assert first["dedup_key"] == second["dedup_key"] == last["dedup_key"] != other["dedup_key"]
    assert [event["payload"]["severity"] for event in (first, second)] == ["warning", "critical"]
    assert 1000 < len(other["payload"]["summary"].encode()) <= 1024
    assert first["links"] == [{"href": LINK}]
    assert addresses_in(events) == {"https://firetower.example"}


def test_another_of_apprises_services_gets_no_mention(rig_of, hook):
    rig = rig_of(f"json://{hook.address}/")
    rig.record(incident("@everyone <!here>"))
    rig.deliver()
    text = hook.messages[0]["message"]
    assert text.replace("\u200b", "") == f"@everyone <!here>\n{LINK}"
    assert not re.search("@e|<!", text)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["slack", "teams", "pagerduty", "hook"])
def test_a_failure_is_retried_and_told_without_the_address(rig_of, request, caplog, kind):
    caplog.set_level(logging.DEBUG, "firetower_workers")
    server = request.getfixturevalue(kind)
    rig = rig_of(server.url)
    server.statuses += [404, 429]
    rig.record(OPENED, RESOLVED)
    rig.deliver()
    assert rig.health("it").error == "the server answered HTTP 404: check the channel's URL"
    rig.deliver(after_seconds=40)
    rig.deliver(after_seconds=29)
    assert (len(server.messages), rig.health("it").backlog) == (2, 2)
    rig.deliver(after_seconds=11)
    health = rig.health("it")
    assert (health.state, health.backlog, health.failures, health.delivered) == ("working", 0, 2, 2)
    assert caplog.records
    assert SECRET not in str([vars(record) for record in caplog.records])


@pytest.mark.parametrize("kind", ["slack", "hook"])
def test_a_redirect_is_no_delivery(rig_of, request, kind):
    server = request.getfixturevalue(kind)
    server.statuses += [307]
    rig = rig_of(server.url)
    rig.record(OPENED)
    rig.deliver()
    assert (len(server.received), rig.health("it").error) == (1, "the server answered HTTP 307")


def test_a_message_that_slack_refuses_is_shortened_and_then_given_up(rig_of, slack):
    rig = rig_of(slack.url)
    slack.statuses += [400, 400]
    rig.record(OPENED, RESOLVED)
    rig.deliver()
    assert ["carrier" in json.dumps(each) for each in slack.messages] == [True, False, True]
    assert (rig.health("it").given_up, rig.health("it").delivered) == (1, 1)


def test_a_mail_server_that_is_busy_is_tried_again_and_one_that_objects_is_not(rig_of, smtp):
    rig = rig_of(smtp.url)
    smtp.replies += ["451 Later", "554 Spam", "554 Spam"]
    rig.record(OPENED, RESOLVED)
    rig.deliver()
    assert rig.health("it").error == "the mail server answered 451"
    rig.deliver(after_seconds=1)
    assert [mail["Subject"] for mail in smtp.messages] == ["[resolved] m 1: data quality (carrier)"]
    assert rig.health("it").given_up == 1
