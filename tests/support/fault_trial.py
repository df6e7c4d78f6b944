"""Traffic that goes on through faults, and what must hold once they are over."""

import json
import os
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from functools import cache
from itertools import cycle
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl

from firetower.contract.results.report import Report
from firetower.store import Store
from firetower.store.log.labels import read_labels
from firetower.store.log.segments import read_seqs
from tests.support.bystanders import Pulls, finished_remedies
from tests.support.servers import eventually
from tests.support.service import body_of, succeeded
from tests.support.stores import Handle, assert_same_report, open_store
from tests.support.traffic import ROW, changed, forest, traffic

FULL = os.environ.get("FIRETOWER_TEST_FAULTS") == "full"
ROWS, BATCH_ROWS = (1_000_000, 4_000) if FULL else (24_000, 1_000)
# The full run keeps the defaults, since its times are the ones that operators would see.
SETTINGS = {} if FULL else {"lease_seconds": 2, "sweep_seconds": 0.5, "automatic_jobs": False}
RESUME_SECONDS = 60
MODEL = "loans"
RULE = {"name": "incomes come", "metric": "drift.income.missing_share", "above": 0.2}
OPTIONS = {"groups": ["sex"], "rules": [RULE]}
_SINGLE_ROWS = 3


class Request(NamedTuple):
    route: str
    table: pl.DataFrame

    @property
    def body(self):
        """Small ones go as JSON, and so through the shared commit."""
        return body_of(self.table.to_dicts() if len(self.table) <= _SINGLE_ROWS else self.table)


def reference():
    return traffic(4_000, 999).drop("timestamp")


@cache
def requests():
    """A feature breaks for a while, and later the outcomes change.

    A third of the labels precede their predictions. Some of those are wrong, and are corrected
    with the rest, a batch later.
    """
    table = traffic(ROWS, 1, seconds=1)
    table = changed(table, ROWS // 5, ROWS // 3, income=None)
    table = changed(table, ROWS // 2, label=pl.col("label") * (pl.col("plan") < 3))
    made, late = [], None
    for batch in table.iter_slices(BATCH_ROWS):
        labels = batch.select("id", "label", labelled_at=pl.col("timestamp") + 60)
        early, wrong = ROW % 3 == 0, ROW % 60 == 0
        mistaken = labels.filter(wrong).with_columns(
            label=1 - pl.col("label"), labelled_at=pl.col("labelled_at") - 30
        )
        predictions = batch.drop("label")
        made += [
            Request("labels", pl.concat([mistaken, labels.filter(early & ~wrong)])),
            Request("predictions", predictions[:_SINGLE_ROWS]),
            Request("predictions", predictions[_SINGLE_ROWS:]),
            *([] if late is None else [Request("labels", late)]),
        ]
        late = pl.concat([labels.filter(wrong), labels.filter(~early)])
    return [*made, Request("labels", late)]


def sent(route):
    return pl.concat(request.table for request in requests() if request.route == route)


def undisturbed(folder):
    """The report and the incidents of the same requests, in a store that nothing happens to."""
    with open_store(f"sqlite:///{folder}/undisturbed.db") as store:
        model = Handle(store, reference(), forest(), name=MODEL, **OPTIONS)
        now = time.time_ns() // 1000
        for request in requests():
            (model.log if request.route == "predictions" else model.label)(request.table, now)
        return model.work(now).report(now), _incidents(store)


def _incidents(store):
    found, _ = store.incidents.page(MODEL, limit=10_000)
    incidents = sorted((incident.to_dict() for incident in found), key=lambda each: each["id"])
    for incident in incidents:
        for from_a_job in ("advice", "evidently_report"):
            incident.pop(from_a_job, None)
        for event in incident["history"]:
            # What is over by the time that a worker reads it calls for no message.
            del event["notified"]
    return incidents


class Sender:
    """Sends the requests in order. It repeats one until it is acknowledged, and never after."""

    def __init__(self, apis):
        self.acknowledged = self.allowed = 0
        self.refusals = Counter()
        self._apis = cycle(apis)
        self._error, self._stopped = None, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def has_sent(self, count):
        if self._error:
            raise self._error
        return self.acknowledged >= count

    def close(self):
        self._stopped.set()

    def _run(self):
        try:
            while not self._stopped.is_set():
                if self.acknowledged < self.allowed and self._send(requests()[self.acknowledged]):
                    self.acknowledged += 1
                else:
                    self._stopped.wait(0.05)
        except BaseException as error:
            self._error = error

    def _send(self, request):
        with suppress(httpx.TransportError):
            reply = next(self._apis).call("POST", MODEL, f"/{request.route}", table=request.body)
            if reply.status_code != 503:
                receipt = succeeded(reply)
                # Whole or not at all, also where the first attempt's reply was lost.
                assert {receipt["accepted"], receipt["duplicates"]} == {0, len(request.table)}
                return True
            assert reply.headers["retry-after"]
            self.refusals[reply.json()["detail"]] += 1
        return False


class Ordeal:
    """Gives each fault a share of the traffic, and waits for that share to be worked through."""

    def __init__(self, apis, faults, channels, folder):
        self._apis, self._channels, self._jobs = apis, channels, {}
        apis[0].register(MODEL, reference(), forest(), **OPTIONS)
        self.sender = Sender(apis)
        self._pulls = Pulls(apis[0], folder, faults, interval=1 if FULL else 0.25)
        shares = np.linspace(0, len(requests()), faults + 2).round().astype(int).tolist()
        self._shares = iter(shares[1:])
        self._resumed = defaultdict(list)
        self.sender.allowed = next(self._shares)
        eventually(self.caught_up, seconds=600)

    def close(self):
        self.sender.close()
        self._pulls.close()

    def ask_for_remedies(self):
        """The faults that follow strike the job."""
        api = self._apis[0]
        job = succeeded(api.call("POST", MODEL, "/remedies", json={}))["id"]
        self._jobs.setdefault(job, api.get(MODEL, "/status")["labels"])

    def suffer(self, kind, fault, healthy=lambda: True):
        """`fault(send)` calls `send()` to let traffic flow, and returns when it has been undone.

        It gives the moment from which the work has a minute to resume.
        """
        goal = next(self._shares)
        self._channels.refuse_the_next_message()  # so that the fault may strike a retry

        def send():
            self.sender.allowed = goal
            self._pulls.add_rows()

        struck = fault(send)
        undone = time.monotonic()
        eventually(lambda: self.caught_up() and healthy(), seconds=10 * RESUME_SECONDS)
        # The machine of a short run may be too busy even to start a process within that minute.
        self._resumed[kind].append(time.monotonic() - (struck if FULL else undone))
        print(f"{kind}: {self._resumed[kind][-1]:.1f} s", flush=True)

    def caught_up(self):
        if not self.sender.has_sent(self.sender.allowed):
            return False
        for api in self._apis:
            reply = api.call("GET", MODEL, "/status")
            if reply.status_code == 503 or succeeded(reply)["backlog"] or "error" in reply.json():
                return False
        return self._pulls.caught_up()

    def assert_nothing_is_amiss(self, database_url, expected):
        assert self.sender.acknowledged == len(requests())
        report, incidents = expected
        assert {"data_quality", "concept_drift", "rule"} <= {own["kind"] for own in incidents}
        self._assert_remedies_were_tried()
        with closing(Store(database_url)) as store:
            with store.queries.history(MODEL, None) as history:
                version, connection = history.version, history.connection
                rows = read_seqs(connection, version.id, np.arange(version.rows), blocks_at_once=64)
                labels = read_labels(connection, version.model_id, np.arange(version.label_rows))
            assert rows.facts["id"].equals(sent("predictions")["id"].cast(pl.String))
            assert np.allclose(rows.features["amount"], sent("predictions")["amount"])
            pairs = sent("labels").select(pl.col("id", "label").cast(pl.String))
            assert (
                labels.select("id", "label").sort("id", "label").equals(pairs.sort("id", "label"))
            )
            assert _incidents(store) == incidents
            self._pulls.assert_each_row_came_once(store)
            self._channels.assert_each_message_came(store, MODEL)
            if FULL:
                eventually(lambda: store.remedies.latest(MODEL, None), seconds=600)
        for api in self._apis:
            assert_same_report(Report.model_validate_json(json.dumps(api.report(MODEL))), report)
            status = api.get(MODEL, "/status")
            counts = [status[name] for name in ("predictions", "explained", "labels")]
            assert (counts, status["unmatched_labels"]) == ([ROWS] * 3, 0)
        assert max(map(max, self._resumed.values())) < RESUME_SECONDS

    def _assert_remedies_were_tried(self):
        """Each on at least the labels that were stored when it was asked for."""
        found = {job: finished_remedies(self._apis[0], MODEL, job) for job in self._jobs}
        assert any(found.values())
        for job, own in found.items():
            if own:
                assert {"keep", "recalibrate", "retrain"} <= {o["action"] for o in own["options"]}
                assert self._jobs[job] <= own["labelled_rows"] <= ROWS

    def summary(self):
        lines = [f"{ROWS:,} predictions, {len(sent('labels')):,} labels"]
        lines += [
            f"{len(seconds):3} × {kind}: caught up after at most {max(seconds):.1f} s"
            for kind, seconds in self._resumed.items()
        ]
        every = [second for seconds in self._resumed.values() for second in seconds]
        return "\n".join(["", *lines, f"{len(every):3} faults, the longest {max(every):.1f} s"])
