"""S7: one-row JSON requests from 64 connections, each on disk before its reply."""

import subprocess
import sys
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.deployment import DATABASES, Deployment, deploy
from benchmarks.harness import ROOT, Row, Timing, in_turn, memories
from benchmarks.resources import peak
from benchmarks.traffic import traffic
from tests.support.servers import NotInstalledError, Process, free_port, program
from tests.support.service import ADMIN_TOKEN, answers

SECONDS = 5
CONNECTIONS = 64


class EmptyRoute(Process):
    def __init__(self, folder: Path) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.empty_route:app"]
        options = ["--port", port, "--no-access-log", "--no-server-header"]
        super().__init__([*command, *options], folder / "empty.log", cwd=ROOT)

    def ready(self) -> bool:
        return answers(f"{self.url}/openapi.json")


def load(url: str, rows: Path) -> Timing:
    """Seconds a request, and how many were answered."""
    script = Path(__file__).with_suffix(".lua")
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}", "--timeout=60", "-s", script]
    arguments = [rows, uuid.uuid4().hex[:16], ADMIN_TOKEN]
    output = subprocess.check_output([program("wrk"), *options, url, "--", *arguments], text=True)
    answered, micros, failed = map(int, output.splitlines()[-1].split())
    assert not failed, output
    return Timing(micros / 1e6 / answered, answered)


def measure(deployment: Deployment) -> list[Timing]:
    """The workers keep up meanwhile, and finish before the empty route has its turn."""
    traffic().warm_up(deployment.client)
    model = traffic().register(deployment.client, "flights")
    rows = deployment.folder / "rows.jsonl"
    traffic().rows(0, 20_000).drop("id", "timestamp").write_ndjson(rows)

    def ours() -> Timing:
        before = model.status().predictions
        timing = load(f"{deployment.client.url}/api/v1/models/flights/predictions", rows)
        assert 0 <= model.wait().predictions - before - timing.result <= CONNECTIONS
        return timing

    with EmptyRoute(deployment.folder) as empty:
        timings = in_turn(ours, lambda: load(empty.url, rows), repeats=3)
        peaks = deployment.peak_memory(), peak(empty.process.pid)
    return [replace(timing, memory=size) for timing, size in zip(timings, peaks, strict=True)]


def run() -> Iterator[Row]:
    try:
        program("wrk")
    except NotInstalledError as absent:
        yield Row("S7", str(absent), "not run")
        return
    for database in DATABASES:
        with deploy(database) as deployment:
            timings = measure(deployment)
        ours, empty = (1 / timing.seconds for timing in timings)
        yield Row(
            "S7",
            f"One-row JSON requests, {CONNECTIONS} connections, {database}",
            f"{ours:,.0f}/s",
            f"An empty FastAPI route: {empty:,.0f}/s",
            ours / empty,
            "at least 0.5×",
            ours >= empty / 2,
            memories(*timings),
        )
