"""What it costs to start: imports, the CLI's help, and a new service's first results."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from unittest import mock

from benchmarks.deployment import deploy
from benchmarks.harness import Row, duration, in_turn
from benchmarks.survey.cases import SMALL, Inputs
from benchmarks.survey.interfaces import run
from tests.support.service import FIRETOWER

_STATEMENTS = (
    "pass",
    "import firetower",
    "from firetower import Client",
    "from firetower import Monitor",
)


def new_service(given: Inputs) -> str:
    started, marks = time.perf_counter(), []

    def mark(reached: str) -> None:
        marks.append(f"{reached} {duration(time.perf_counter() - started)}")

    with deploy("SQLite", automatic_jobs=False) as deployment:
        mark("Ready after")
        model = deployment.client.register("first", given.reference, given.estimator)
        mark("registered")
        model.log(given.log.join(given.labels, "id"))
        model.wait(3600)
        model.report()
        mark("reported")
        model.explain(given.log["id"][0])
        mark("explained")
    return ", ".join(marks)


def starts() -> Iterator[Row]:
    commands = {f"python -c '{code}'": [sys.executable, "-c", code] for code in _STATEMENTS}
    commands["firetower --help"] = [*FIRETOWER, "--help"]
    timings = in_turn(*(partial(run, command) for command in commands.values()), repeats=1)
    for name, timing in zip(commands, timings, strict=True):
        yield Row("survey", name, duration(timing.seconds))
    given = SMALL.inputs()
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        for state in ("an empty", "a warm"):
            yield Row("survey", f"A new service with {state} Numba cache", new_service(given))
