"""Searches, flips, erasures, directions, jobs and nodes: at their limits, and just past them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from firetower.contract.errors import OverloadedError, TooLargeError
from firetower.contract.settings.options import Options
from firetower.trees.export import export_model
from tests.support.caps import refusal
from tests.support.service import succeeded
from tests.support.stores import NOW, Handle

FEATURES = [f"f{number}" for number in range(101)]
ROWS = pl.DataFrame(np.random.default_rng(0).integers(0, 10, (600, 101)), FEATURES).with_columns(
    id=pl.int_range(600), label=(pl.col("f99") > 4).cast(pl.Int64)
)


def tree():
    return DecisionTreeClassifier().fit(ROWS[FEATURES].to_pandas(), ROWS["label"])


@pytest.fixture(scope="module")
def api(shared_service):
    shared_service.register("m", ROWS.drop("id"), tree(), allow_training_reference=True)
    shared_service.log("m", ROWS)
    return shared_service


def of_length(length):
    """As many terms as fit."""
    return " or ".join(["f0>8"] * (length // 8)).ljust(length)


@pytest.mark.parametrize(
    ("most", "conditions"),
    [
        (50, lambda count: ["f0>8", *(f"{name}>=0" for name in FEATURES[1:count])]),
        (10_000, lambda length: [of_length(length)]),
        (10, lambda depth: ["(" * depth + "f0>8" + ")" * depth]),
    ],
)
def test_conditions_of_a_search(api, most, conditions):
    found = api.get("m", "/predictions", condition=conditions(most), limit=200)["predictions"]
    assert {int(row["id"]) for row in found} == set(ROWS.filter(pl.col("f0") > 8)["id"])
    past = api.call("GET", "m", "/predictions", condition=conditions(most + 1))
    assert f"{most:,}" in refusal(past, 422)


def test_features_and_limits_of_a_flip(api):
    def flip(features, limits):
        asked = {"id": "0", "changeable": FEATURES[:features], "limits": ["f99>=0"] * limits}
        return api.call("POST", "m", "/flip", json=asked)

    assert [change["feature"] for change in succeeded(flip(100, 50))["changes"]] == ["f99"]
    assert "100" in refusal(flip(101, 50), 413)
    assert "50" in refusal(flip(100, 51), 422)


def test_ids_of_an_erasure(api, model_name):
    api.register(model_name, ROWS.select("f0"))
    api.log(model_name, ROWS.select("id", "f0"))

    def erase(count):
        return api.call("POST", model_name, "/erasures", json={"ids": list(range(count))})

    assert "500" in refusal(erase(501), 422)
    assert succeeded(erase(500))["predictions"] == 500
    assert api.report(model_name)["rows"] == 100


def test_directions(api, model_name):
    def register(count):
        directions = dict.fromkeys(FEATURES[:count], "increasing")
        return api.try_register(model_name, ROWS, directions=directions)

    assert "100" in refusal(register(101), 422)
    assert len(succeeded(register(100))["columns"]["options"]["directions"]) == 100


def test_requests_at_once_neither_overfill_the_job_queue_nor_repeat_a_job(store):
    Handle(store, ROWS.select("f0"))

    def request(number):
        with suppress(OverloadedError):
            return store.jobs.request("m", None, "replay", {"start": number // 4}, now=NOW).id

    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(request, range(100)))
    waiting = store.jobs.list("m", None, "replay")
    assert ids == {None, *(job.id for job in waiting)}
    assert len({job.parameters["start"] for job in waiting}) == len(waiting) == 20


def test_nodes_past_the_limit():
    """Zeros that are never read take no memory."""
    forest = export_model(tree(), ROWS, Options()).forest
    by_node = {
        name: getattr(forest, name) for name in ("left", "split", "value", "cover", "support")
    }
    grown = {name: np.zeros((50_000_001, *a.shape[1:]), a.dtype) for name, a in by_node.items()}
    with pytest.raises(TooLargeError, match="50,000,000"):
        replace(forest, **grown)
