"""No detector may fail, or lose its state, on a model or a table that is odd but allowed."""

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from tests.support.traffic import ROW, Worker, changed, scores, traffic

SCORE, INCOME = pl.col("score"), pl.col("income")


def logged(rows, seed):
    table = traffic(rows, seed)
    return table.with_columns(score=scores(table))


def three_classes(table):
    return table.with_columns(
        a=SCORE / 2,
        b=SCORE / 2,
        c=1 - SCORE,
        label=pl.col("label").replace_strict({0: "c", 1: "a"}),
    ).drop("score")


SHAPES = {
    "selector names": (lambda t: t.rename({"income": "^a$", "debt": "*"}, strict=False), {}),
    "decisions only": (lambda t: t.with_columns(prediction=SCORE > 0.5).drop("score"), {}),
    "labels only": (lambda t: t.drop("score"), {"groups": ["sex"]}),
    "rank scores": (
        lambda t: t.with_columns(SCORE * 900),
        {"score_kind": "rank", "groups": ["sex"]},
    ),
    "banded group": (lambda t: t, {"groups": {"income": [0], "sex": {"reference": "m"}}}),
    "zero weights": (
        lambda t: t.with_columns(w=(ROW // 120) % 2),
        {"weight": "w", "groups": ["sex"]},
    ),
    "multiclass": (three_classes, {"score": {n: n for n in "abc"}, "groups": ["sex"]}),
    "regression": (
        lambda t: t.with_columns(prediction=SCORE * 1e9, label=pl.col("label") * 1e9 + ROW).drop(
            "score"
        ),
        {"task": "regression", "groups": ["sex"]},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("reference_rows", [12, 1_500])
@pytest.mark.parametrize("name", SHAPES)
def test_no_detector_fails(name, reference_rows):
    shape, options = SHAPES[name]
    reference = shape(logged(reference_rows, 1))
    if name == "zero weights":
        reference = reference.with_columns(w=ROW % 2)
    monitor = Monitor(reference, **options)
    live = changed(logged(2_400, 2), 300, 700, income=INCOME * 1e300, sex=None, score=None)
    live = changed(live, 900, 1_500, income=np.inf, sex=pl.lit("x"), score=1.0, amount=None)
    worker = Worker(monitor, shape(live))
    for rows in range(400, 2_401, 400):
        incidents = worker.log(rows)
        statuses = worker.engine.statuses()
        assert not {name: s.reason for name, s in statuses.items() if s.state == "failed"}
    assert incidents or reference_rows < 100
    assert not any("nan" in incident.to_dict()["summary"] for incident in incidents)
