"""SageMaker's data-capture and ground-truth lines."""

import numpy as np
import pytest

from firetower import Monitor
from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.tables.captures import payloads, sagemaker
from firetower.tables.parse import parse_predictions
from firetower.tables.reader import read_bytes, read_table
from tests.support.sagemaker import TIME, capture, lines, truth
from tests.support.shoppers import FEATURES, shoppers

REFERENCE = shoppers(200)
BINARY = Monitor(REFERENCE, features=FEATURES).schema


def read(*events, schema=BINARY):
    return read_bytes(lines(*events), schema=schema, max_bytes=2**20)


def parsed(event, schema=BINARY):
    rows = parse_predictions(read(event, schema=schema), schema, now=0).rows
    return rows.features.rows(), rows.facts["id"].to_list(), rows.facts["output"].to_list()


@pytest.mark.parametrize(
    "event",
    [
        capture("41,9.5\n", "0.25"),
        capture("41, 9.5\r\n", "2.5e-1\n", "text/csv; charset=utf-8"),
        capture("basket,age\n9.5,41", "0.75,0.25"),
        capture("41,9.5", '"[0.75, 0.25]"'),
        capture("41,9.5", "[0.75, 0.25]"),
        capture('{"Age": 41, "basket": 9.5}', '{"score": 0.25}', "application/json"),
        capture([41, 9.5], 0.25),
        capture([[41, 9.5]], [[0.75, 0.25]]),
        capture({"features": [41, 9.5]}, {"score": 0.25, "predicted_label": 0}),
        capture({"age": [41], "basket": [9.5]}, {"predictions": [0], "probabilities": [0.25]}),
        capture({"instances": [{"data": {"features": {"values": [41, 9.5]}}}]}, [0.25]),
    ],
)
def test_a_call_of_one_row_has_the_events_id(event):
    assert parsed(event) == ([(41, 9.5)], ["e"], [0.25])


@pytest.mark.parametrize(
    "event",
    [
        capture("41,9.5\n7,\n", "0.25\n0.5\n"),
        capture("41,9.5\n7,", "0.25,0.5"),
        capture("41,9.5\n7,", "0.75,0.25\n0.5,0.5", "text/csv"),
        capture({"instances": [[41, 9.5], [7, None]]}, {"predictions": [0.25, 0.5], "model": "a"}),
        capture(
            {"instances": [{"features": [41, 9.5]}, {"features": [7, None]}]},
            {"predictions": [{"score": 0.25}, {"score": 0.5}]},
        ),
        capture(
            '{"age": 41, "basket": 9.5}\n{"age": 7}\n',
            '{"score": 0.25}\n{"score": 0.5}',
            "application/jsonlines",
        ),
        capture(
            {"dataframe_split": {"columns": FEATURES, "data": [[41, 9.5], [7, None]]}}, [0.25, 0.5]
        ),
    ],
)
def test_the_rows_of_a_larger_call_are_numbered(event):
    assert parsed(event) == ([(41, 9.5), (7, None)], ["e-0", "e-1"], [0.25, 0.5])


def test_the_payloads_id_comes_before_the_callers_and_that_before_the_events():
    own = {"id": "own", "timestamp": "2025-01-01", "features": [41, 9.5]}
    table = read(capture("1,2", "1", inferenceId="call"), capture(own, 0.5, inferenceId="call"))
    assert table.select("id", "timestamp", "prediction", "score").rows() == [
        ("call", TIME, 1, None),
        ("own", "2025-01-01", None, 0.5),
    ]


def test_outputs_of_regression_and_of_several_classes():
    amounts = REFERENCE.select(*FEATURES, label="score", prediction="score")
    regression = Monitor(amounts, task="regression").schema
    for response in ("30.5", {"predictions": [{"score": 30.5}]}):
        assert parsed(capture("1,2", response), regression)[2] == [30.5]
    rows = [
        {"x": n, "label": "abc"[n % 3], "score_a": 0.2, "score_b": 0.3, "score_c": 0.5}
        for n in range(60)
    ]
    response = {"predictions": [{"score": [0.1, 0.2, 0.7], "predicted_label": "c"}]}
    assert parsed(capture("1", response), Monitor(rows).schema)[2] == [[0.1, 0.2, 0.7]]


def test_a_capture_with_its_ground_truth_reports_as_the_table_does(tmp_path, monkeypatch):
    monkeypatch.setattr(sagemaker, "_CELLS_PER_FRAME", 100)
    log, calls, labels, start = shoppers(150, seed=1), [], [], 0
    sizes = np.random.default_rng(0).integers(1, 5, 150)
    for at, size in enumerate(sizes[sizes.cumsum() - sizes < 150]):
        rows, start = log.slice(start, size), start + size
        sent, scores, known = (
            rows.select(names).write_csv(include_header=False)
            for names in (FEATURES, "score", "label")
        )
        calls.append(capture(sent, scores, "text/csv" if at % 2 else None, eventId=f"c{at}"))
        labels.append(truth(known if at % 2 else rows["label"].to_list(), f"c{at}"))
    (tmp_path / "capture.jsonl").write_bytes(lines(*calls))
    (tmp_path / "truth.jsonl").write_bytes(lines(*reversed(labels)))
    monitor = Monitor(REFERENCE, features=FEATURES)
    found = monitor.report(tmp_path / "capture.jsonl", tmp_path / "truth.jsonl")
    accuracy = ((log["score"] >= 0.5) == (log["label"] == 1)).mean()
    assert (found.rows, found.performance.accuracy.value) == (150, pytest.approx(accuracy))
    assert found.drift["basket"] == monitor.report(log).drift["basket"]

    schema = Monitor(calls, features=FEATURES).schema
    assert ([c.name for c in schema.features], schema.score) == (FEATURES, ("score",))
    assert read_table(calls[:1]).columns == ["0", "1", "score", "id", "timestamp"]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (capture("1,2,3", "0.5"), "3 values without names, and the model has 2 features"),
        (capture("1,2\n3,4", "0.5"), "request has 2 rows, and the response 1"),
        (capture("1,2", "0,0.8"), "no probabilities that sum to 1"),
        (capture("1,2", "0.5", "application/x-npy"), "'application/x-npy'. Only CSV and JSON"),
        (capture('{"age": ', "0.5", "application/json"), "is invalid"),
        (capture("[" * 100_000, "0.5", "application/json"), "is invalid"),
        (capture('"1,2', "0.5"), "is invalid"),
        ({"captureData": {}, "eventMetadata": {"eventId": "e"}}, "lacks 'endpointInput'"),
        (truth({"a": 1, "b": 0}, "e"), "lacks 'label'"),
        ({"age": 41}, "lacks 'eventMetadata'"),
        (7, "is invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named(event, cause):
    with pytest.raises(InvalidInputError, match=f"SageMaker record 2.*{cause}"):
        read(capture("1,2", "0.5"), event)


def test_a_payload_has_a_limit(monkeypatch):
    monkeypatch.setattr(payloads, "MAX_PAYLOAD_VALUES", 4)
    with pytest.raises(TooLargeError, match="record 1: More than 4 values"):
        read(capture("1,2\n" * 3, "0.5\n" * 3, "text/csv"))
