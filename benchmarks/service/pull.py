"""P1: pulling a folder of Parquet files, against `log` of the same rows from memory."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from unittest.mock import patch

import polars as pl

from benchmarks.deployment import deploy
from benchmarks.harness import Row, Timing, duration, faster, weighed
from benchmarks.traffic import traffic
from firetower.client.model import Model
from firetower.tables.locations.parts import Part

ROWS = int(os.environ.get("FIRETOWER_BENCH_ROWS", 5_000_000))
FILE_ROWS = 100_000
ROUNDS = 3


def run() -> Iterator[Row]:
    table = pl.concat(traffic().requests(0, ROWS), rechunk=True)
    # Without workers, and so without a limit on the backlog, only the ingest is timed.
    with deploy("PostgreSQL", workers=0, max_backlog_rows=10**9) as deployment:
        folder, client = deployment.folder / "lake", deployment.client
        for number, rows in enumerate(table.iter_slices(FILE_ROWS)):
            path = folder / f"day={number // 5}" / f"part-{number}.parquet"
            rows.write_parquet(path, mkdir=True)
            os.utime(path, (time.time() - 3600,) * 2)
        ways: dict[str, Callable[[Model], int]] = {
            "log": lambda model: model.log(table, ids=False).accepted,
            "pull": lambda model: model.pull(folder).accepted,
        }
        timings: dict[str, list[Timing]] = {name: [] for name in ways}
        cpu: dict[str, list[float]] = {name: [] for name in ways}

        def cpu_seconds() -> float:
            return time.process_time() + sum(deployment.cpu_seconds().values())

        for number in range(ROUNDS):
            for name, way in ways.items():
                model = traffic().register(client, name)
                before = cpu_seconds()
                timings[name].append(weighed(lambda way=way, model=model: way(model)))
                cpu[name].append(cpu_seconds() - before)
                assert timings[name][-1].result == ROWS
                if number < ROUNDS - 1:
                    client.model(name).delete()
        with patch.object(Part, "open", autospec=True, side_effect=Part.open) as opened:
            repeat = weighed(lambda: model.pull(folder))

    theirs, ours = (sorted(timings[name], key=lambda t: t.seconds)[ROUNDS // 2] for name in ways)
    work = f"{ROWS:,} rows from Parquet files of {FILE_ROWS:,}, PostgreSQL"
    yield faster("P1", work, ours, ("log from memory", theirs), 0.8)
    theirs, ours = (Timing(statistics.median(cpu[name]), None) for name in ways)
    yield faster("P1", "The same in CPU time, of all processes", ours, ("log", theirs), None)
    rows = repeat.result.accepted + repeat.result.duplicates
    found = f"{duration(repeat.seconds)}, {opened.call_count} files opened, {rows} rows"
    yield Row("P1", "Again, with nothing new", found, target="no rows", met=not opened.call_count)
