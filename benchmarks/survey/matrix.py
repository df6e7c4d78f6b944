"""One timing for each feature, interface and input, on the embedded service."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rich import box
from rich.table import Table

from benchmarks.deployment import Deployment, deploy
from benchmarks.harness import Row, duration, timed
from benchmarks.survey import interfaces
from benchmarks.survey.cases import CASES, SMALL, Case
from benchmarks.survey.starts import starts


def measure(case: Case, deployment: Deployment) -> dict[str, float]:
    print(f"  {case.name}", file=sys.stderr)
    given, names = case.inputs(), ["survey"]
    works = {
        "In-process": interfaces.in_process(given),
        "Client": interfaces.client(given, deployment, names[0]),
        "Page": interfaces.pages(given, deployment, names[0]),
        "HTTP": interfaces.http(given, deployment, names[0]),
    }
    if case.by_command:
        names.append("commanded")
        works["CLI"] = interfaces.command_line(given, deployment, names[1])
    seconds = {
        f"{interface}: {feature}": timed(work).seconds
        for interface, features in works.items()
        for feature, work in features
    }
    for name in names:
        deployment.client.model(name).delete()
    return seconds


def run() -> Iterator[Row | Table]:
    yield from starts()
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    # An x-ray in the background would fall on whatever was timed next.
    with deploy("SQLite", automatic_jobs=False) as deployment:
        measure(replace(SMALL, name="Warm-up", by_command=False), deployment)
        for case in CASES:
            for work, seconds in measure(case, deployment).items():
                cells[work][case.name] = duration(seconds)
    table = Table(
        "Survey", *(f"{case.name} ({case.rows:,} rows)" for case in CASES), box=box.MARKDOWN
    )
    for work, found in cells.items():
        table.add_row(work, *(found.get(case.name, "") for case in CASES))
    yield table
