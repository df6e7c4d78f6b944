"""L1: what logging adds to a request, with the background logger and with a POST of its own."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Row, Timing, duration, faster
from firetower import Client
from tests.support.service import ServiceProcess

FEATURES = [f"x{number}" for number in range(20)]
REQUESTS = 10_000
REQUESTS_A_SECOND = 2_000


def rows(count: int) -> list[dict[str, float]]:
    values = np.random.default_rng(count).random((count, len(FEATURES) + 1)).tolist()
    return [dict(zip([*FEATURES, "score"], row, strict=True)) for row in values]


def paced(log: Callable[[Any], object], count: int) -> np.ndarray:
    """The time that each call takes at a steady rate, waits for the interpreter included."""
    seconds = []
    for row in rows(count):
        started = time.perf_counter()
        log(row)
        seconds.append(time.perf_counter() - started)
        time.sleep(max(1 / REQUESTS_A_SECOND - seconds[-1], 0))
    return np.array(seconds[count // 10 :])  # The first tenth is the warm-up.


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, ServiceProcess(Path(folder)) as service:
        model = Client(service.url, service.api.token).register("logger", rows(1_000))
        direct = paced(lambda row: service.api.log("logger", row), REQUESTS // 10)
        with closing(model.logger(spool_folder=folder)) as logger:
            others_before = time.process_time() - time.thread_time()
            up = paced(logger.log, REQUESTS)
            assert logger.flush()
            sending = time.process_time() - time.thread_time() - others_before
            service.kill()
            down = paced(logger.log, REQUESTS)
            service.start()
            assert logger.flush(120)
        assert model.status().predictions == 2 * REQUESTS + REQUESTS // 10

    for name, percentile in (("median", 50), ("99th percentile", 99)):
        peer = "one POST a request", Timing(float(np.percentile(direct, percentile)), None)
        for state, seconds in (("up", up), ("down", down)):
            work = f"Time in log(), {len(FEATURES)} features, service {state}, {name}"
            yield faster(
                "L1", work, Timing(float(np.percentile(seconds, percentile)), None), peer, None
            )
    yield Row("L1", "CPU time of the logger's thread, a row", duration(sending / REQUESTS))
