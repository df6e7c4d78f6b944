"""S8: one prediction's explanation over HTTP, against merely predicting that row."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

from benchmarks.deployment import DATABASES, Deployment, deploy
from benchmarks.harness import Row, faster, in_turn
from benchmarks.traffic import ROWS, ids, send, traffic

LOOKUPS = 300


def look_up(deployment: Deployment, number: int) -> Any:
    return json.loads(deployment.get(f"/api/v1/models/flights/explanations/{ids([number])[0]}"))


def measure(database: str) -> Row:
    source = traffic()
    encoder, forest = source.pipeline
    # No id is asked for twice, so that no cache can answer.
    numbers = np.random.default_rng(0).choice(ROWS, LOOKUPS + 1, replace=False).tolist()
    rows = [encoder.transform(source.rows(n, n + 1)[source.features].to_pandas()) for n in numbers]
    with deploy(database) as deployment:
        model = source.register(deployment.client, "flights")
        send(model, source.requests(0, ROWS))
        model.wait(3600)
        deployment.restart_peaks()
        ours, theirs = in_turn(
            lambda: look_up(deployment, numbers.pop()),
            lambda: forest.predict_proba(rows.pop()),
            repeats=LOOKUPS,
        )
        ours = replace(ours, memory=deployment.peak_memory())
    assert len(ours.result["paths"]) == len(forest)
    assert_allclose(ours.result["prediction"], theirs.result[0, 1], atol=1e-9)
    work = f"Explanation by id with {len(forest)} paths, {ROWS:,} rows stored, {database}"
    return faster("S8", work, ours, ("One-row predict_proba", theirs), 1)


def run() -> Iterator[Row]:
    return map(measure, DATABASES)
