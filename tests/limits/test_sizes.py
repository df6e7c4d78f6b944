"""Each limit on size, at its default, against a real service under caps."""

import io
import json
import struct
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from firetower.contract.settings.schema import EstimatorFacts
from firetower.tables import limits
from firetower.tables.reader import to_arrow_bytes
from firetower.trees import serialisation, validation
from firetower.trees.forest import ForestHeader
from tests.support import loans
from tests.support.caps import CappedService, refusal
from tests.support.kserve import event

MIB = 1 << 20
NUMBERS = count()


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def zstd(data, times=1):
    return pa.compress(data, "zstd", asbytes=True) * times


FORMATS = {
    "json": lambda rows: json.dumps(rows).encode(),
    "json lines": lambda rows: "\n".join(map(json.dumps, rows * 2)).encode(),
    "csv": lambda rows: pl.DataFrame(rows).write_csv().encode(),
    "parquet": lambda rows: parquet(pl.DataFrame(rows)),
    "arrow": lambda rows: to_arrow_bytes(pl.DataFrame(rows)),
}


@pytest.fixture(scope="module")
def capped_service(tmp_path_factory):
    with CappedService(tmp_path_factory.mktemp("service")) as service:
        service.api.register("m", loans.reference(), **loans.OPTIONS)
        yield service


@pytest.fixture
def api(capped_service):
    with capped_service.capped() as api:
        yield api
        assert api.log("m", row())["accepted"] == 1


def row(**values):
    return {"id": f"row-{next(NUMBERS)}", "income": 1, "score": 0.5, "label": 1} | values


def post(api, route, body):
    if route == "versions":
        return api.try_register(f"new-{next(NUMBERS)}", body)
    return api.http.post(f"/api/v1/models/m/{route}", content=body)


def through_kserve(api, instance):
    id = f"call-{next(NUMBERS)}"
    instance = {name: [value] for name, value in instance.items() if name not in ("score", "label")}
    halves = event("request", id, {"inputs": instance}), event("response", id, {"outputs": [0.5]})
    path = "/api/v1/models/m/kserve"
    return [api.http.post(path, headers=headers, content=body) for headers, body in halves][-1]


def ahead(**time):
    return (datetime.now(UTC) + timedelta(**time)).isoformat()


def nested(depth):
    return "x" if depth == 0 else {"inner": nested(depth - 1)}


# What a row holds at the limit (0) and just past it (1), the status, and what the refusal says.
ROW_LIMITS = {
    "id": (lambda past: {"id": f"{next(NUMBERS):0{1024 + past}}"}, 422, "1,024 bytes"),
    "name": (lambda past: {"n" * (1000 + past): 1}, 413, "1,000 characters"),
    "text": (lambda past: {"region": "t" * (100_000 + past)}, 413, "100,000 characters"),
    "nesting": (lambda past: {"region": nested(32 + past)}, 413, "32 levels"),
    "future": (lambda past: {"timestamp": ahead(hours=47 + 2 * past)}, 422, "2 days ahead"),
    "past": (lambda past: {"timestamp": f"{1900 - past}-06-01"}, 422, "1900 and 2199"),
}


@pytest.mark.parametrize(
    ("limit", "way"),
    [
        (limit, way)
        for limit in ROW_LIMITS
        for way in (*FORMATS, "kserve")
        if (limit, way) != ("nesting", "csv")
    ],
)
def test_a_row_is_taken_at_a_limit_and_refused_past_it(api, limit, way):
    values, status, named = ROW_LIMITS[limit]

    def send(past):
        if way == "kserve":
            return through_kserve(api, row(**values(past)))
        return post(api, "predictions", FORMATS[way]([row(**values(past))]))

    assert named in refusal(send(1), status)
    assert send(0).json()["accepted"] == 1


@pytest.mark.parametrize("way", [*FORMATS, "kserve"])
def test_columns(api, way):
    wide = row(**{f"c{at}": 1 for at in range(limits.MAX_COLUMNS - 4)})
    past = wide | {"one more": 1, "and a score": 1}
    if way == "kserve":
        assert "20,000 columns" in refusal(through_kserve(api, past), 413)
        return
    body = FORMATS[way]([past])
    for route in ("predictions", "labels", "versions"):
        assert "20,000 columns" in refusal(post(api, route, body), 413)
    assert post(api, "predictions", FORMATS[way]([wide])).json()["accepted"] == 1


@pytest.mark.parametrize("route", ["predictions", "labels"])
def test_the_time_of_a_label(api, route):
    late = FORMATS["json"]([row(labelled_at=ahead(days=3))])
    assert "2 days ahead" in refusal(post(api, route, late), 422)
    in_another_zone = FORMATS["json"]([row(labelled_at=ahead(hours=9))])
    assert "zone" in post(api, route, in_another_zone).json()["warnings"][0]


def constant(rows, **columns):
    return pl.select(pl.repeat(v, rows, dtype=pl.Int8).alias(name) for name, v in columns.items())


def compressed_arrow(table):
    sink = io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def repeated(times, **columns):
    return pa.concat_tables([pa.table(columns)] * times)


def one_category(name, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [name])


def lists(length):
    return pa.LargeListArray.from_arrays([0, length], pa.nulls(length))


ROWS = limits.MAX_REQUEST_ROWS + 1
TABLES = {
    "unpacked csv": (lambda: zstd(b"income\n" + b"1\n" * MIB, 513), "1,073,741,824 bytes"),
    "unpacked arrow": (
        lambda: compressed_arrow(repeated(129, income=np.zeros(MIB))),
        "1,073,741,824 bytes",
    ),
    "repeated text": (
        lambda: parquet(pl.select(region=pl.repeat("r" * 50_000, 22_000))),
        "1,073,741,824 bytes",
    ),
    "repeated category": (
        lambda: compressed_arrow(pa.table({"region": one_category("r" * 50_000, 90_000)})),
        "1,073,741,824 bytes",
    ),
    "rows of csv": (lambda: zstd(b"income\n" + b"1\n" * ROWS), "10,000,000 rows"),
    "rows of parquet": (lambda: parquet(constant(ROWS, income=1)), "10,000,000 rows"),
    "rows of arrow": (lambda: to_arrow_bytes(constant(ROWS, income=1)), "10,000,000 rows"),
    "cells": (
        lambda: compressed_arrow(pa.table({f"c{at}": pa.nulls(5_000_001) for at in range(100)})),
        "500,000,000 cells",
    ),
    "lists": (
        lambda: compressed_arrow(pa.table({"region": lists(limits.MAX_NESTED_VALUES + 1)})),
        "20,000,000 values",
    ),
    "endless lists": (lambda: compressed_arrow(pa.table({"region": lists(2**30)})), "cells"),
    "line": (lambda: zstd(b"income\n" + b"1" * (limits.MAX_ROW_LENGTH + 1)), "in a line"),
    "object": (
        lambda: zstd(b'{"region": "') + zstd(b"r" * MIB, 257),
        "268,435,456 characters",
    ),
    "brackets": (lambda: b"[" * MIB, "32 levels"),
    "absent keys": (lambda: json.dumps([{f"k{at}": 1} for at in range(2_000)]), "absent keys"),
}


@pytest.mark.parametrize("limit", TABLES)
def test_a_table_past_a_limit(api, limit):
    body, named = TABLES[limit]
    assert named in refusal(post(api, "predictions", body()), 413)


@pytest.mark.parametrize("route", ["labels", "versions"])
@pytest.mark.parametrize("limit", ["unpacked arrow", "rows of parquet"])
def test_labels_and_references_have_the_same_limits(api, route, limit):
    body, named = TABLES[limit]
    assert named in refusal(post(api, route, body()), 413)


@pytest.mark.parametrize(
    ("route", "mebibytes", "mend"),
    [
        ("predictions", 256, "FIRETOWER_MAX_BODY_BYTES"),
        ("kserve", 16, "fewer rows"),
        ("what-if", 1, "check the route"),
    ],
)
def test_a_body_that_does_not_state_its_length(api, route, mebibytes, mend):
    detail = refusal(post(api, route, iter([b" " * MIB] * mebibytes + [b" "])), 413)
    assert f"{mebibytes * MIB:,} bytes" in detail
    assert mend in detail


def test_options(api):
    files = {"reference": b"a\n1\n", "options": b" " * (MIB + 1)}
    assert "1 MiB" in refusal(api.http.post("/api/v1/models/new/versions", files=files), 413)
    files["options"] = b"[" * 21 + b"]" * 21
    assert "20 deep" in refusal(api.http.post("/api/v1/models/new/versions", files=files), 422)
    many = api.try_register("new", b"a\n1\n", missing_values=list(range(101)))
    assert "100 items" in refusal(many, 422)


def test_classes(api):
    table = pl.DataFrame({"x": range(1001), "label": [f"k{at}" for at in range(1001)]})
    assert "1,000 classes" in refusal(api.try_register("new", table), 413)


def attributes(number):
    table = {f"a{at}": ["x", "y"] for at in range(number)}
    return pl.DataFrame(table | {"x": [1, 2]}), list(table)


REFERENCES = {
    "1,000 groups": lambda n: (
        pl.DataFrame({"x": range(1000 + n), "g": [f"g{at}" for at in range(1000 + n)]}),
        {"groups": ["g"]},
    ),
    "20 attributes": lambda n: (attributes(20 + n)[0], {"groups": attributes(20 + n)[1]}),
    "200 groups, segments and metadata": lambda n: (
        attributes(200 + n)[0],
        {"segments": attributes(200 + n)[1]},
    ),
}


@pytest.mark.parametrize("limit", REFERENCES)
def test_a_reference_is_taken_at_a_limit_and_refused_past_it(api, limit, model_name):
    table, options = REFERENCES[limit](1)
    assert limit in refusal(api.try_register(model_name, table, **options), 413)
    table, options = REFERENCES[limit](0)
    api.register(model_name, table, **options)
    api.wait(model_name)


def trees(count=1, depth=0, features=({"name": "x"},), **header):
    """A regression forest of chains, which always predicts 0, as the client would send it."""
    nodes = np.arange(count * (2 * depth + 1))
    inner = (nodes % (2 * depth + 1) % 2 == 0) & (nodes % (2 * depth + 1) < 2 * depth)
    arrays = {
        "intercept": [0],
        "tree_starts": np.arange(count + 1) * (2 * depth + 1),
        "tree_output": np.zeros(count),
        "left": np.where(inner, nodes + 1, -1),
        "split": inner - 1,
        "value": np.zeros((len(nodes), 1)),
        **dict.fromkeys(["cover", "support"], np.ones(len(nodes))),
        **dict.fromkeys(["split_feature", "missing_right", "cuts", "short_cuts"], (0,)),
        "cut_starts": [0, 1],
    }
    arrays = {name: np.array(own, validation.ARRAYS[name]) for name, own in arrays.items()}
    required = [name for name, field in ForestHeader.model_fields.items() if field.is_required()]
    forest = dict.fromkeys(required, False) | {
        "features": features,
        "classes": [],
        "link": "identity",
        "training_rows": None,
        "calibration": None,
    }
    facts = EstimatorFacts(task="regression", features=("x",)).to_dict()
    text = json.dumps({"facts": facts, "forest": forest | header, "problem": None})
    header = SimpleNamespace(model_dump_json=lambda: text)
    return serialisation.pack(header, arrays | {"outputs": np.zeros((2, 1))})


def register_trees(api, data):
    files = {"reference": b"x\n1\n2\n", "trees": data}
    return api.http.post(f"/api/v1/models/new-{next(NUMBERS)}/versions", files=files)


def claiming(size):
    return trees()[:8] + struct.pack("<Q", size) + trees()[16:]


MEMBER = {"trees": 1, "intercept": [0]}
FORESTS = {
    "100,000": lambda: trees(count=validation.MAX_TREES + 1),
    "32,768 or more levels": lambda: trees(depth=validation.MAX_DEPTH),
    "50,000": lambda: trees(features=[{"name": str(at)} for at in range(50_001)]),
    "2,000,000": lambda: trees(
        features=[{"name": "x", "categories": list(map(str, range(2_000_001)))}]
    ),
    "101 members": lambda: trees(calibration={"on_margin": True, "members": [MEMBER] * 101}),
    "2,147,483,648": lambda: claiming(serialisation.MAX_BYTES + 1) + bytes(2 * MIB),
    "2,000 times": lambda: claiming(100 * MIB),
}


@pytest.mark.parametrize("limit", FORESTS)
def test_trees_past_a_limit(api, limit):
    assert limit in refusal(register_trees(api, FORESTS[limit]()), 413)


@pytest.mark.parametrize("size", [{"count": validation.MAX_TREES}, {"depth": 2**15 - 1}])
def test_trees_at_a_limit(api, size):
    assert register_trees(api, trees(**size)).json()["explains"]
