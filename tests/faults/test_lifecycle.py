"""A worker's and a service's life as processes: probes, logs and an orderly end."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from types import SimpleNamespace

import httpx
import polars as pl
import psycopg
import pytest
import redis

from tests.support import loans
from tests.support.server_fixtures import require
from tests.support.servers import Redis, eventually, postgres_server
from tests.support.service import ADMIN_TOKEN, ServiceProcess, WorkerProcess, environment

SECRETS = ("hunter2", "hunter3", "hunter4", "hunter5", ADMIN_TOKEN)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    require("initdb", "postgres", "redis-server")
    folder = tmp_path_factory.mktemp("lifecycle")
    with ExitStack() as stack:
        postgres = stack.enter_context(postgres_server())
        broker = Redis(folder)
        broker.command += ["--requirepass", "hunter3"]
        stack.enter_context(broker)
        # Bound and not listening: it refuses connections, and nobody else can take the port.
        deaf = stack.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        settings = {
            "database_url": postgres.url().replace("@", ":hunter2@"),
            "redis_url": broker.url.replace("//", "//:hunter3@"),
            "webhook_url": f"http://127.0.0.1:{deaf.getsockname()[1]}/hooks/hunter4",
            "webhook_secret": "hunter5",
            "sweep_seconds": 0.2,
            "automatic_jobs": False,
            "log_level": "debug",
        }
        service, worker = ServiceProcess(folder, **settings), WorkerProcess(folder, **settings)
        for process in (service, worker):
            stack.enter_context(process.start(wait=False))
        for process in (service, worker):
            process.wait_until_ready()
        # The scores go by the region, or its faults would be worth no message.
        score = (pl.col("score") + (pl.col("region") == "north")) / 2
        service.api.register("m", loans.reference().with_columns(score), **loans.OPTIONS)
        service.api.wait("m", seconds=300)
        client = stack.enter_context(redis.Redis.from_url(settings["redis_url"]))
        yield SimpleNamespace(
            api=service.api,
            service=service,
            worker=worker,
            postgres=postgres,
            broker=broker,
            redis=client,
        )


def test_the_probe_fails_for_a_worker_that_lives_and_sends_but_takes_no_task(rig):
    file = rig.worker.liveness_file

    def probe():
        command = [sys.executable, "-m", "firetower_workers.liveness"]
        return subprocess.run(command, env=environment(liveness_file=file)).returncode

    def sweeps_sent():
        return rig.redis.info("commandstats")["cmdstat_lpush"]["calls"]

    def untouched_for_a_few_beats():
        os.utime(file, (0, 0))
        sent = sweeps_sent()
        eventually(lambda: sweeps_sent() > sent + 3)
        return file.stat().st_mtime == 0

    assert probe() == 0
    rig.redis.execute_command("ACL SETUSER default -brpop")
    try:
        eventually(lambda: untouched_for_a_few_beats() and probe() == 1)
    finally:
        rig.redis.execute_command("ACL SETUSER default +brpop")
    eventually(lambda: file.stat().st_mtime > 0)
    assert probe() == 0


def test_no_path_logs_a_value_an_id_or_a_secret(rig):
    api, http = rig.api, rig.api.http
    broken = loans.loans(1500, first=0).with_columns(region="marker-" + pl.col("region"))
    api.log("m", broken)
    eventually(lambda: "message not delivered" in rig.worker.output(), seconds=300)
    told = [each for each in api.get("m", "/incidents")["incidents"] if each["severity"] != "info"]
    assert any("marker" in each["summary"] for each in told)
    api.log("m", {"id": "marker-1", "income": "marker-2", "score": 0.5})
    refused = [
        api.call("POST", "m", "/predictions", table={"id": "marker-1", "income": 1, "score": 0.5}),
        api.call("POST", "m", "/labels", table={"id": "marker-1", "label": "marker-3"}),
        api.call("POST", "m", "/predictions", table=b"{marker-4"),
        api.call("GET", "m", "/explanations/marker-5"),
        api.call("GET", "m", "/report", where="marker-6=marker-7"),
        http.get("/marker-8", headers={"Authorization": "Bearer marker-9"}),
        http.post(
            "/api/v1/models/m/labels",
            content=b"--marker-10\r\nmarker 11\r\n",
            headers={"Content-Type": "multipart/form-data; boundary=marker-10"},
        ),
    ]
    assert [reply.is_client_error for reply in refused] == [True] * len(refused)
    with socket.create_connection(("127.0.0.1", rig.service.port)) as raw:
        raw.sendall(b"marker-12 /marker-13 marker-14\r\n\r\n")
        assert b" 400 " in raw.recv(100)

    rig.postgres.stop()
    assert api.call("POST", "m", "/predictions", table={"income": "marker-15"}).status_code == 503
    eventually(lambda: "The database is unavailable" in rig.worker.output())
    rig.postgres.start()
    rig.broker.kill()
    api.log("m", loans.loans(1000, first=2000))
    eventually(lambda: "cannot reach Redis" in rig.service.output())
    eventually(lambda: "Cannot connect" in rig.worker.output())
    rig.broker.start()
    eventually(lambda: not api.get("m", "/status")["backlog"])

    for process in (rig.service, rig.worker):
        text = process.output()
        assert all("message" in json.loads(line) for line in text.split("\n")[:-1])
        assert not [secret for secret in ("marker", "loan-", *SECRETS) if secret in text]


def test_sigterm_under_load_loses_nothing_and_leaves_no_lease(rig):
    acknowledged, numbers, over = [], count(10), threading.Event()
    before = rig.api.get("m", "/status")["predictions"]

    def send(rows):
        with suppress(httpx.TransportError):
            while not over.is_set():
                table = loans.loans(rows, first=1000 * next(numbers)).drop("timestamp")
                rig.api.log("m", loans.records(table) if rows == 1 else table)
                acknowledged.append(rows)

    def leases():
        with psycopg.connect(rig.postgres.url()) as connection:
            return connection.execute("SELECT 1 FROM models WHERE leased_until > 0").fetchall()

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send, rows) for rows in (1, 1, 1000)]
        try:
            eventually(lambda: acknowledged.count(1000) > 2 and leases())
            assert (rig.worker.stop(), rig.service.stop()) == (0, 0)
        finally:
            over.set()
    for sender in senders:
        sender.result()
    assert leases() == []

    rig.worker.start(wait=False)
    rig.service.start()
    # No more than was acknowledged, either: a request that had begun got its reply.
    assert rig.api.report("m")["rows"] == before + sum(acknowledged)
