"""What else is at work while the fault trial runs: pulls, channels and remedies."""

import html
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from firetower import Client
from firetower.sources.sql.source import SqlSource
from firetower.store.log.labels import read_labels
from firetower.store.log.segments import read_seqs
from tests.support.channels import StandIn
from tests.support.pulls import put
from tests.support.servers import eventually
from tests.support.service import succeeded
from tests.support.traffic import traffic

_ADVICE = ("remedy", "retrain_advised")


def _scored(rows, seed):
    """Every decision is 1, so the accuracy is the mean label."""
    return traffic(rows, seed).select("id", "amount", "label", score=0.75)


class Pulls:
    """Two pulls that follow their sources into a model of their own, for `rounds` additions.

    One reads predictions without ids from a folder. Each new file moves the one before it aside,
    as a log's rotation does. The other reads a SQL table, with labels for rows logged at the start.
    """

    MODEL, ROUND_ROWS = "pulled", 50

    def __init__(self, api, folder, rounds, interval):
        self._api, self._lake = api, folder / "lake"
        self._amounts, self._labels, self._rounds = [], [], 0
        self._logged = _scored(self.ROUND_ROWS * (rounds + 1), 1_000)
        api.register(self.MODEL, _scored(200, 0).drop("id"), notify={"critical": [], "warning": []})
        api.log(self.MODEL, self._logged.drop("label"))
        self._lake.mkdir()
        self._table = sqlite3.connect(folder / "outcomes.db")
        self._table.execute("PRAGMA journal_mode = WAL")  # so that the pull holds up no write
        self._table.execute("CREATE TABLE outcomes (id INTEGER PRIMARY KEY, label INTEGER)")
        self.add_rows()
        self._client, self._stop = Client(api.url, api.token), threading.Event()
        self._pool, pull = ThreadPoolExecutor(2), self._client.model(self.MODEL).pull
        outcomes = SqlSource(f"sqlite:///{folder}/outcomes.db", table="outcomes")
        following = {"follow": True, "interval": interval, "stop": self._stop}
        self._pulls = [
            self._pool.submit(pull, self._lake, **following),
            self._pool.submit(pull, outcomes, labels=True, **following),
        ]

    def add_rows(self):
        self._add_file()
        self._add_labels()
        self._rounds += 1

    def _add_file(self):
        rows = _scored(self.ROUND_ROWS, self._rounds).select("amount", "score")
        newest = self._lake / "newest.parquet"
        if self._rounds:
            newest.rename(newest.with_stem(f"{self._rounds:06}"))
        put(self._lake.parent / newest.name, rows).rename(newest)
        self._amounts += rows["amount"].to_list()

    def _add_labels(self):
        """One is invalid, and one corrects the round before, whose neighbours then come again."""
        rows = self._logged.slice(self._rounds * self.ROUND_ROWS, self.ROUND_ROWS)
        (bad_id, _), *valid = rows.select("id", "label").rows()
        corrections = [(id, 1 - label) for id, label in self._labels[-1:]]
        with self._table:
            written = [(bad_id, 7), *corrections, *valid]
            self._table.executemany("REPLACE INTO outcomes VALUES (?, ?)", written)
        self._labels += corrections + valid

    def caught_up(self):
        for pull in self._pulls:
            assert not pull.done(), pull.exception()
        replies = [self._api.call("GET", self.MODEL, route) for route in ("/pulls", "/status")]
        if any(reply.status_code == 503 for reply in replies):
            return False
        found, status = map(succeeded, replies)
        stored = sum(pull["rows"] for pull in found["pulls"])
        return stored >= len(self._amounts) + len(self._labels) and not status["backlog"]

    def assert_each_row_came_once(self, store):
        with store.queries.history(self.MODEL, None) as history:
            version, connection = history.version, history.connection
            rows = read_seqs(connection, version.id, np.arange(version.rows), blocks_at_once=64)
            labels = read_labels(connection, version.model_id, np.arange(version.label_rows))
        amounts = [*self._logged["amount"], *self._amounts]
        assert np.allclose(np.sort(rows.features["amount"]), np.sort(amounts))
        assert sorted(labels.select(pl.col("id", "label").cast(int)).rows()) == sorted(self._labels)
        pulls = {pull.log: (pull.rows, pull.passed_over) for pull in store.pulls.list(self.MODEL)}
        assert pulls == {
            "predictions": (len(self._amounts), {}),
            "labels": (len(self._labels), {"row": self._rounds}),
        }
        latest, report = list(dict(self._labels).values()), self._api.report(self.MODEL)
        assert (report["rows"], report["labelled_rows"]) == (len(amounts), len(latest))
        assert report["performance"]["accuracy"]["value"] == pytest.approx(np.mean(latest))

    def close(self):
        self._stop.set()
        self._pool.shutdown()
        self._client.close()
        self._table.close()


class Channels(NamedTuple):
    """Stand-ins for a webhook, and for Slack, whose messages go through Apprise."""

    webhook: StandIn
    slack: StandIn

    def settings(self):
        return {
            "webhook_url": f"http://{self.webhook.address}",
            "channels": json.dumps({"slack": f"slack+http://{self.slack.address}/hook"}),
            "default_channels": "webhook, slack",
        }

    def refuse_the_next_message(self):
        """Never twice in a row: with a refusal for each fault, the pause would double for good."""
        for server in self:
            server.retry_after = "0"
            latest = [body for _, body in server.received[-1:]]
            if not server.statuses and latest == server.accepted[-1:]:
                server.statuses.append(503)

    def assert_each_message_came(self, store, model):
        """A refused one must come again. Any may come twice, but under one id, and counts once."""
        incidents = store.incidents.page(model, limit=10_000)[0]
        due = sorted((own.id, e.event) for own in incidents for e in own.history if e.notified)
        assert due

        eventually(lambda: not any(channel.backlog for channel in store.channels.health()))
        health = {channel.name: channel for channel in store.channels.health()}
        hooked = [json.loads(body) for body in self.webhook.accepted]
        alerts = {
            (m["id"], m["incident"]["id"], m["change"]): _line(m["text"])
            for m in hooked
            if m["change"] not in _ADVICE
        }
        # An incident that opens and escalates within one step has one message for both.
        both = {
            (m["incident"]["id"], "opened")
            for m in hooked
            if (m["event"], m["change"]) == ("opened", "escalated")
        }
        assert sorted([*both, *(key[1:] for key in alerts)]) == due

        # Slack's messages have no id, so they are told by their words.
        posts = (json.loads(body)["attachments"][0] for body in self.slack.accepted)
        lines = {
            "webhook": [_line(message["text"]) for message in hooked],
            "slack": [_line(f"{post['title']} {post['text']}") for post in posts],
        }
        for name, server in self._asdict().items():
            assert len(server.accepted) < len(server.received)
            told = [line for line in lines[name] if not line.startswith("[advice]")]
            assert list(dict.fromkeys(told)) == list(dict.fromkeys(alerts.values()))
            advice = len(lines[name]) - len(told)
            assert len(alerts) <= health[name].delivered <= len(alerts) + advice
            assert not health[name].given_up


def _line(text):
    """Without the link."""
    return html.unescape(text).partition("\n")[0]


def finished_remedies(api, model, job):
    """None if its process was killed so often that it was given up."""

    def finished():
        found = api.get(model, f"/jobs/{job}")
        return found["state"] in ("done", "failed") and found

    if error := eventually(finished, seconds=600).get("error"):
        assert error.startswith("Its process died 3 times")
        return None
    return api.get(model, f"/remedies/{job}")
