"""Damaged files of each format, and sound files of odd values, through all that ingest does."""

import csv
import gzip
import io
import json
import lzma
import zipfile
from decimal import Decimal

import polars as pl
import pyarrow as pa
from pyarrow import compute, parquet

from firetower.contract.errors import FiretowerError
from firetower.contract.settings.options import Options
from firetower.tables.formats import json_rows
from firetower.tables.parse import parse_labels, parse_predictions
from firetower.tables.reader import read_bytes, to_arrow_bytes
from firetower.tables.schema.inference import infer_schema
from firetower.tables.small_requests import parse_records
from tests.support import loans
from tests.support.fuzzing import damaged, fuzz
from tests.support.tables import NOW, schema_of
from tests.support.workbooks import workbook

TABLE = loans.loans(24).with_columns(
    seen=pl.col("timestamp").dt.date(), labelled_at="timestamp", weight=1.5
)
OPTIONS = {"groups": ["sex", "debt"], "weight": "weight", "batch": "region", "segments": ["seen"]}
SCHEMAS = [
    schema_of(TABLE, features=[*loans.FEATURES, "seen"], **OPTIONS),
    schema_of(TABLE, id=["id", "seen"], label="debt", prediction="income", missing_values=[-1]),
]
VALUES = [
    *(None, True, 0, -1, 2**63 - 1, -(2**63), 10**30, 10**400, 1e308, -1e308, 5e-324, 0.5),
    *(float("nan"), float("inf"), "", " ", "\0", "a\0", "\ud800", "\udc00", "NA", "é" * 300, "*"),
    *("1,5", "1.234,5", "1e999", "9" * 5000, "٣", "²", "\uff11", "(-)", "-%", "1e5%", "$", "0x1f"),
    *("31/02/2020", "1/2/3", "99.99.99", "0000-00-00", "9999-12-31T23:59:59-23:59", "24:61"),
    *("0001-01-01T00:00+23:59", "2020-01-01T00:00+99:99", "1 Foo 2020", "20201399", "1e99"),
    *("-1 days +23:59:57", "P999999999999DT1S", "99:99:99", "{'a': nan}", '{"a": {}}', "# a"),
    *([], [1, [2]], {}, {"a": {"b": None}}, [10**30], ["\ud800"]),
]
WORDS = [json.dumps(value).encode()[:400] for value in VALUES]
WORDS += [bytes([character]) for character in b',;\t|"\n\r{}[]:\\ \xe9'] + [b"\xef\xbb\xbf"]
COLUMNS = [
    pa.nulls(1),
    *(pa.array([2**63 - 1], kind) for kind in (pa.timestamp("s"), pa.duration("ms"), pa.uint64())),
    *(pa.array([-(2**63)], kind) for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("us"))),
    *(pa.array([7], kind) for kind in (pa.time32("s"), pa.time64("ns"), pa.duration("ns"))),
    *(pa.array([7], kind) for kind in (pa.timestamp("ms", "+02:00"), pa.timestamp("ms", "Mars"))),
    *(pa.array([2**31 - 1], kind) for kind in (pa.date32(), pa.int32())),
    *(pa.array([2**64 - 1], pa.uint64()), pa.array([1.5], pa.float16()), pa.array([True])),
    *(pa.array([Decimal("1.50")], kind) for kind in (pa.decimal128(38, 30), pa.decimal256(70, 2))),
    *(pa.array([b"\xff" * 16], kind) for kind in (pa.binary(), pa.binary(16), pa.uuid())),
    *(pa.array([[1, None]], kind) for kind in (pa.list_(pa.int8()), pa.list_(pa.int8(), 2))),
    *(pa.array([[2**62]], pa.list_(pa.timestamp("ms"))), pa.array([[1]], pa.list_view(pa.int8()))),
    *(pa.array([{"*": 1, "^a$": "b"}]), pa.array([{}], pa.struct([])), pa.array([[]])),
    pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
    pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
    *(pa.array([value]).dictionary_encode() for value in ("1,5", 1.5, b"a")),
    pa.array(["a"], pa.string_view()),
    *(pa.array([text], pa.json_()) for text in ('{"a": [1, {}]}', "[" * 5000, "1e999", "")),
    *(pa.array([Decimal(10)], pa.decimal128(5, -1)), compute.run_end_encode(pa.array([None]))),
]


def written(write, *arguments, **options):
    buffer = io.BytesIO()
    write(*arguments, buffer, **options)
    return buffer.getvalue()


def zipped(data, buffer):
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("log.csv"), data, zipfile.ZIP_DEFLATED)


def arrow_stream(table, buffer):
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write_table(table)


CSV = TABLE.write_csv().encode()
TEXTS = [
    CSV,
    TABLE.write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M").encode(),
    TABLE.write_csv(separator="\t", quote_style="always").encode("utf-16"),
    TABLE.write_json().encode(),
    TABLE.write_ndjson().encode(),
    json.dumps(TABLE.to_dict(as_series=False), default=str).encode(),
]
BINARIES = [
    to_arrow_bytes(TABLE),
    written(TABLE.write_ipc),
    written(TABLE.write_ipc, compression="lz4"),
    written(TABLE.write_ipc_stream, compression="zstd"),
    written(TABLE.write_parquet),
    written(parquet.write_table, TABLE.to_arrow(), compression="none"),
    written(parquet.write_table, TABLE.to_arrow(), row_group_size=10, data_page_version="2.0"),
]
ARCHIVES = [
    gzip.compress(CSV, mtime=0),
    lzma.compress(CSV),
    pa.compress(CSV, "zstd", asbytes=True),
    written(zipped, CSV),
]
WORKBOOK = zipfile.ZipFile(
    io.BytesIO(workbook([["Loans"], *csv.reader(io.StringIO(CSV.decode()))]))
)


def odd_workbook(rng, buffer):
    odd = rng.choice([name for name in WORKBOOK.namelist() if name.startswith("xl/")])
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in WORKBOOK.namelist():
            part = WORKBOOK.read(name)
            archive.writestr(name, damaged(part, rng, WORDS) if name == odd else part)


def odd_records(rng):
    records = json.loads(TABLE.write_json()) * rng.choice([1, 1, 12])
    for name in rng.sample([*TABLE.columns, "", "^a$", "ID", "\ud800"], rng.choice([1, 1, 2])):
        value, share = rng.choice(VALUES), rng.choice([0.05, 0.5, 1])
        records = [row | {name: value} if rng.random() < share else row for row in records]
    return records


def odd_column(rng):
    table, name = TABLE.to_arrow(), rng.choice(TABLE.columns)
    table = pa.concat_tables([table] * rng.choice([1, 12]))
    column = pa.concat_arrays([rng.choice(COLUMNS)] * len(table))
    return written(arrow_stream, table.drop_columns(name).append_column(name, column))


BODIES = [
    lambda rng: damaged(rng.choice(TEXTS), rng, WORDS),
    lambda rng: damaged(rng.choice(TEXTS), rng, WORDS),
    lambda rng: damaged(rng.choice(BINARIES), rng),
    lambda rng: damaged(rng.choice(BINARIES), rng),
    lambda rng: damaged(rng.choice(ARCHIVES), rng),
    lambda rng: json.dumps(odd_records(rng)).encode(),
    odd_column,
    odd_column,
    lambda rng: written(odd_workbook, rng),
]


def attempt(rng):
    schema = rng.choice(SCHEMAS)
    if rng.random() < 0.1:
        requests = [[row] for row in odd_records(rng)[:4]]
        parsed, outcomes = parse_records(requests, schema, now=NOW)
        assert len(parsed.rows) == sum(not isinstance(own, FiretowerError) for own in outcomes)
        return
    body, use = rng.choice(BODIES)(rng), rng.random()
    table = read_bytes(body, schema=None if use < 0.25 else schema, max_bytes=10**8)
    if use < 0.25:
        schema = infer_schema(table, Options.parse(OPTIONS))[0]
        schema.model_dump_json()
    if use > 0.85:
        assert not any(parse_labels(table, schema, now=NOW, live=True).labels.null_count().row(0))
        return
    rows = parse_predictions(table, schema, now=NOW, live=True).rows
    assert rows.features.shape == (table.height, len(schema.features))
    assert rows.facts["id"].null_count() == rows.facts["time"].null_count() == 0
    kinds = {"numeric": pl.Float64, "categorical": pl.String}
    assert rows.features.dtypes == [kinds[column.kind] for column in schema.features]


if __name__ == "__main__":
    json_rows.FIRST_VALUES = 40  # so that these short files also take the way of long ones
    fuzz(attempt, 700)
