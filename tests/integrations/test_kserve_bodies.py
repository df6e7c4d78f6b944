import json
import struct

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.options import Options
from firetower.integrations.kserve.events import Event, predictions
from firetower.tables.schema.column_names import find_columns
from firetower.tables.schema.inference import infer_schema
from tests.support.kserve import event, tensor


def schema_of(labels, **options):
    reference = pl.DataFrame({"b": np.arange(60.0), "a": np.arange(60.0) / 7, "label": labels * 20})
    return infer_schema(reference, Options.parse(options), None)[0]


BINARY = schema_of([0, 1, 1])
ROWS = [[1.5, 2.0], [3.0, 4.5]]
NAMED = [{"b": 1.5, "a": 2.0}, {"b": 3.0, "a": 4.5}]
LABELS = {"predictions": [1, 0]}


def records(request, response, schema=BINARY, *, ids="event", explains=False):
    halves = event("request", "call", request), event("response", "call", response)
    events = (
        Event.of({name.lower(): value for name, value in headers.items()}, body, ids, now=0)
        for headers, body in halves
    )
    return predictions(*events, schema, explains=explains)


def binary_body(tensors):
    described = [
        {
            "name": name,
            "shape": shape,
            "datatype": kind,
            "parameters": {"binary_data_size": len(raw)},
        }
        for name, shape, kind, raw in tensors
    ]
    return json.dumps({"inputs": described}).encode() + b"".join(own[3] for own in tensors)


@pytest.mark.parametrize(
    "body",
    [
        {"instances": ROWS},
        {"inputs": ROWS},
        {"instances": NAMED},
        {"instances": [NAMED]},
        {"instances": [{"b": [1.5, 3.0], "a": [2.0, 4.5]}]},
        {"inputs": {"a": [2.0, 4.5], "b": [1.5, 3.0]}},
        {"inputs": [pd.DataFrame(NAMED).to_dict()]},
        {"inputs": [pd.DataFrame([row]).to_dict() for row in NAMED]},
        {"inputs": pd.DataFrame(NAMED, index=["y", "x"]).to_dict()},
        {"instances": [{"dense_input": row} for row in ROWS]},
        {"dataframe_split": pd.DataFrame(NAMED).to_dict("split")},
        {"dataframe_split": {"data": ROWS}},
        {"dataframe_records": NAMED},
        {"specversion": "1.0", "id": "7", "type": "call", "data": {"instances": ROWS}},
        {"inputs": [tensor("input-0", ROWS)]},
        {"inputs": [tensor("input-0", ROWS, flat=False)]},
        {"inputs": [tensor("a", [2.0, 4.5]), tensor("b", [[1.5], [3.0]])]},
        binary_body([("input-0", [2, 2], "FP32", struct.pack("<4f", 1.5, 2, 3, 4.5))]),
    ],
)
def test_every_layout_of_a_request_gives_the_same_rows(body):
    time = "2025-03-01T12:00:00.123456+00:00"
    assert records(body, LABELS) == [
        {"id": "call-0", "timestamp": time, "prediction": 1, **NAMED[0]},
        {"id": "call-1", "timestamp": time, "prediction": 0, **NAMED[1]},
    ]


COLUMN = st.dictionaries(st.sampled_from(["0", "2", "10", "x"]), st.integers(0, 9), min_size=1)


@given(st.lists(st.fixed_dictionaries({"a": COLUMN, "b": COLUMN}), min_size=1, max_size=3))
def test_indexed_columns_give_the_rows_that_kserves_servers_predict_on(instances):
    frame = pd.concat(map(pd.DataFrame, instances))
    rows = records({"inputs": instances}, {"predictions": [1] * len(frame)})
    logged = np.array([[row["a"], row["b"]] for row in rows], float)
    np.testing.assert_array_equal(logged, frame[["a", "b"]].to_numpy(float))


def test_names_that_lightgbm_respelt_find_their_features():
    reference = pl.DataFrame({"sepal width (cm)": np.arange(60.0) / 7, "label": [0, 1] * 30})
    schema = infer_schema(reference, Options(), None)[0]
    [row] = records({"inputs": [{"sepal_width_(cm)": {"0": 3.5}}]}, {"predictions": [1]}, schema)
    assert row[find_columns(["sepal width (cm)"], row)["sepal width (cm)"]] == 3.5


def test_binary_text_and_columns_beside_the_features():
    text = b"".join(struct.pack("<I", len(own)) + own for own in ("é".encode(), b"x}"))
    body = binary_body(
        [("x", [2, 2], "INT32", struct.pack("<4i", 1, 2, 3, 4)), ("id", [2], "BYTES", text)]
    )
    assert [(row["id"], row["b"], row["a"]) for row in records(body, LABELS)] == [
        ("é", 1, 2),
        ("x}", 3, 4),
    ]


BAD_FIRST = schema_of(["bad", "good", "good"], positive="bad")
THREE = schema_of([2, 10, 1], task="multiclass")


@pytest.mark.parametrize(
    ("schema", "response", "expected"),
    [
        (BINARY, {"predictions": [[0.2, 0.8]]}, {"score": 0.8}),
        (BINARY, {"predictions": [0.8]}, {"score": 0.8}),
        (BINARY, {"predictions": [1.0]}, {"score": 1.0}),
        (BINARY, {"predictions": [{"0": 0.2, "1": 0.8}]}, {"score": 0.8}),
        (BINARY, {"predictions": [{"score": 0.8, "latency": 3}]}, {"score": 0.8}),
        (BINARY, {"outputs": [tensor("output-0", [[1]])]}, {"prediction": 1}),
        (
            BINARY,
            {"outputs": [tensor("label", [1]), tensor("probabilities", [[0.2, 0.8]])]},
            {"prediction": 1, "score": 0.8},
        ),
        (
            BINARY,
            {"outputs": [tensor("predict", [[1.0]]), tensor("predict_proba", [[0.2, 0.8]])]},
            {"prediction": 1, "score": 0.8},
        ),
        (BINARY, {"outputs": [tensor("score", [[0.2, 0.8]])]}, {"score": 0.8}),
        (BINARY, {"predictions": [{"score": [0.8], "latency": 3}]}, {"score": 0.8}),
        (
            BINARY,
            {"predictions": [{"prediction": 1, "raw": [-1.4, 1.4], "probability": [0.2, 0.8]}]},
            {"prediction": 1, "score": 0.8},
        ),
        (
            BINARY,
            {"predictions": [{"probability(0)": 0.2, "probability(1)": 0.8}]},
            {"score": 0.8},
        ),
        (
            BAD_FIRST,
            {
                "predictions": [
                    {"Label": "good", "Probability_bad": 0.2, "Probability_good": 0.8, "Node": "2"}
                ]
            },
            {"prediction": "good", "score": 0.2},
        ),
        (
            BINARY.model_copy(update={"score": ()}),
            {"outputs": [tensor("predict", [[1]]), tensor("predict_proba", [[0.2, 0.8]])]},
            {"prediction": 1},
        ),
        (BAD_FIRST, {"predictions": [[0.2, 0.8]]}, {"score": 0.2}),
        (BAD_FIRST, {"predictions": ["good"]}, {"prediction": "good"}),
        (schema_of([0, 1, 1], positive=0), {"predictions": [0.75]}, {"score": 0.25}),
        (
            THREE,
            {"predictions": [[0.1, 0.2, 0.7]]},
            {
                THREE.score[THREE.classes.index(c)]: p
                for c, p in [("1", 0.1), ("2", 0.2), ("10", 0.7)]
            },
        ),
        (schema_of([0.5, 7.25, 3.0], task="regression"), {"predictions": [[4]]}, {"prediction": 4}),
    ],
)
def test_outputs_are_labels_or_probabilities(schema, response, expected):
    [row] = records({"instances": ROWS[:1]}, response, schema)
    assert {name: row[name] for name in row.keys() - {"id", "timestamp", "a", "b"}} == expected


def test_a_float_label_is_no_score_where_trees_give_one():
    [row] = records({"instances": ROWS[:1]}, {"predictions": [1.0]}, explains=True)
    assert (row["prediction"], "score" in row) == (1.0, False)


def test_the_id_of_a_v2_body_names_rows_only_when_asked():
    request = {"inputs": [tensor("input-0", ROWS[0])]}
    response = {"id": "made-up", "outputs": [tensor("output-0", [1])]}
    assert records(request, response)[0]["id"] == "call"
    assert records(request, response, ids="body")[0]["id"] == "made-up"


@pytest.mark.parametrize(
    ("body", "response", "words"),
    [
        ({"instances": [[1, 2, 3]] * 2}, LABELS, "need 2 values a row: 'b'"),
        ({"instances": ROWS}, {"predictions": [1]}, "has 2 rows"),
        ({"instances": ROWS}, {"predictions": [[0.2, 0.3, 0.5]] * 2}, "3 values a row"),
        ({"instances": ROWS}, {"predictions": [{"p": 0.1, "q": 0.3}] * 2}, "which one counts"),
        ({"inputs": [tensor("x", ROWS) | {"shape": [3, 2]}]}, LABELS, "shape"),
        ({"dataframe_split": {"columns": ["a"], "data": ROWS}}, LABELS, "no JSON body"),
        ({"rows": ROWS}, LABELS, "neither `inputs` nor `instances`"),
        (b"[" * 100_000, LABELS, "no JSON body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_understood_is_refused_with_the_cause(body, response, words):
    with pytest.raises(InvalidInputError, match=words):
        records(body, response)


KEYS = st.sampled_from(["a", "b", "name", "shape", "datatype", "data", "score"])
JSON = st.recursive(
    st.none() | st.integers(-1, 3) | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
)


@given(JSON, JSON)
def test_any_json_gives_rows_or_a_refusal(inputs, outputs):
    for request, response in [(inputs, [1]), (ROWS[:1], outputs)]:
        try:
            rows = records({"inputs": request}, {"predictions": response})
        except InvalidInputError:
            continue
        assert len(rows) <= 1
