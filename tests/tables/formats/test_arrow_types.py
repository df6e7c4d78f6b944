import io
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import compute, parquet

from firetower.contract.errors import TooLargeError
from firetower.contract.settings.schema import Schema
from firetower.tables.reader import read_bytes, read_table, to_arrow_bytes
from tests.support.tables import schema_of

KEY = UUID("00112233-4455-6677-8899-aabbccddeeff")
UUIDS = pa.array([KEY.bytes, None], pa.uuid())
HUGE = 10**50 + 1


def two(value, kind):
    return pa.array([value, None], kind)


IN_PARQUET = {
    "uuid": (UUIDS, str(KEY)),
    "float16": (two(1.5, pa.float16()), 1.5),
    "decimal32": (two(Decimal("1.25"), pa.decimal32(5, 2)), 1.25),
    "decimal64": (two(Decimal("1.25"), pa.decimal64(15, 2)), 1.25),
    "narrow decimal256": (two(Decimal("1.25"), pa.decimal256(20, 2)), 1.25),
    "decimal256": (two(Decimal("-1.25"), pa.decimal256(76, 38)), -1.25),
    "long whole decimal": (two(Decimal(HUGE), pa.decimal256(60, 0)), str(HUGE)),
    "time": (two(time(8, 15), pa.time32("s")), time(8, 15)),
    "duration": (two(90, pa.duration("s")), timedelta(seconds=90)),
    "offset": (two(0, pa.timestamp("s", "+05:30")), datetime(1970, 1, 1, tzinfo=UTC)),
    "json text": (two('"pro"', pa.json_()), "pro"),
    "json number": (two("2.5", pa.json_()), 2.5),
    "json list": (two("[1, 2]", pa.json_()), "[1,2]"),
    "bool8": (pa.ExtensionArray.from_storage(pa.bool8(), two(-3, pa.int8())), True),
    "fixed binary": (two(b"03795", pa.binary(5)), "03795"),
    "enum": (two(b"pro", pa.binary()).dictionary_encode(), "pro"),
    "dictionary": (two("pro", pa.string()).dictionary_encode(), "pro"),
    "string view": (two("pro", pa.string_view()), "pro"),
    "binary view": (two(b"pro", pa.binary_view()), "pro"),
    "list of uuids": (pa.ListArray.from_arrays([0, None, 2], UUIDS), f'["{KEY}",null]'),
    "list of halves": (two([0.5], pa.list_(pa.float16())), "[0.5]"),
    "list of text": (two(["a", "a"], pa.list_(pa.string())), '["a","a"]'),
    "unknown extension": (
        pa.ExtensionArray.from_storage(pa.opaque(pa.int8(), "a", "b"), two(7, pa.int8())),
        7,
    ),
    "period": (pa.array(pd.PeriodIndex(["2024-03", None], freq="M").array), "2024-03"),
    "pandas interval": (
        pa.array(pd.arrays.IntervalArray([pd.Interval(0.5, 2), None])),
        "(0.5, 2.0]",
    ),
}
IN_ARROW = {
    "negative scale": (two(Decimal(1200), pa.decimal128(5, -2)), 1200),
    "interval": (two((1, 2, 3000), pa.month_day_nano_interval()), timedelta(32, 0, 3)),
    "run end": (compute.run_end_encode(pa.array(["b", None])), "b"),
    "dictionary of numbers": (two(2.5, pa.float64()).dictionary_encode(), 2.5),
    "list view": (two([1, 2], pa.list_view(pa.int8())), "[1,2]"),
    "fixed list": (two([1, 2], pa.list_(pa.int8(), 2)), "[1,2]"),
    "union": (
        pa.UnionArray.from_sparse(pa.array([1, 0], pa.int8()), [two(1, None), two("a", None)]),
        "a",
    ),
}


def saved(table, kind, **options):
    buffer = io.BytesIO()
    if kind == "parquet":
        parquet.write_table(table, buffer, **options)
    else:
        with pa.ipc.new_stream(buffer, table.schema) as writer:
            writer.write_table(table)
    return buffer.getvalue()


def every_reading(content, tmp_path):
    (tmp_path / "log").write_bytes(content)
    from_file = read_table(tmp_path / "log")
    sent = read_bytes(to_arrow_bytes(from_file), max_bytes=10**6)
    return [from_file, sent, read_bytes(content, max_bytes=10**6)]


@pytest.mark.parametrize("name", IN_PARQUET | IN_ARROW)
def test_each_logical_type_reads_as_its_value(name, tmp_path):
    values, value = (IN_PARQUET | IN_ARROW)[name]
    table = pa.table({"x": pa.chunked_array([values, values])})
    frames = [read_table(table), read_table(table.to_pandas(types_mapper=pd.ArrowDtype))]
    frames += every_reading(saved(table, "arrow"), tmp_path)
    if name in IN_PARQUET:
        frames += every_reading(saved(table, "parquet", row_group_size=2), tmp_path)
    for frame in frames:
        assert frame["x"].to_list() == [value, None] * 2


def test_a_slice_of_runs_begins_where_it_says():
    runs = compute.run_end_encode(pa.array(["a", "a", "b", "b", None]))
    assert read_table(pa.table({"x": runs.slice(1, 3)}))["x"].to_list() == ["a", "b", "b"]


def test_a_version_whose_reference_holds_encoded_values_goes_on_getting_them():
    table = pa.table({"x": IN_PARQUET["period"][0], "y": IN_PARQUET["json text"][0]})
    stored = schema_of([{"x": 650, "y": '"pro"'}]).model_dump(exclude={"decodes_extensions"})
    schema = Schema.model_validate(stored)
    for found in (
        read_table(table, schema=schema),
        read_bytes(saved(table, "parquet"), schema=schema, max_bytes=10**6),
    ):
        assert found.row(0) == (650, '"pro"')


def test_an_extension_type_within_polars_reads_as_its_value():
    table = pl.DataFrame(
        {"x": pl.Series([2, None], dtype=pl.Int8).ext.to(pl.Extension("arrow.bool8", pl.Int8))}
    )
    assert read_table(table)["x"].to_list() == [True, None]


def test_a_table_stays_as_it_was_when_its_file_is_overwritten(tmp_path):
    (tmp_path / "log").write_bytes(saved(pa.table({"x": [1.5, 2.5]}), "arrow"))
    table = read_table(tmp_path / "log")
    (tmp_path / "log").write_bytes(saved(pa.table({"x": [7.0, 8.0]}), "arrow"))
    assert table["x"].to_list() == [1.5, 2.5]


def test_parquets_own_interval_is_a_duration(tmp_path):
    stored = b"".join(part.to_bytes(4, "little") for part in (1, 2, 1500))
    content = saved(pa.table({"x": two(stored, pa.binary(12))}), "parquet", store_schema=False)
    # PyArrow cannot write the type, so converted_type = INTERVAL is put after the column's name.
    length = int.from_bytes(content[-8:-4], "little")
    footer = content[-8 - length : -8].replace(b"\x18\x01x\x00", b"\x18\x01x\x25\x2a\x00", 1)
    content = content[: -8 - length] + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    for frame in every_reading(content, tmp_path):
        assert frame["x"].to_list() == [timedelta(32, 1.5), None]


@pytest.mark.parametrize("encoding", ["BYTE_STREAM_SPLIT", "DELTA_BYTE_ARRAY"])
def test_every_parquet_encoding_reads_alike_as_a_file_and_as_a_body(encoding, tmp_path):
    table = pa.table({"x": two(b"03795", pa.binary(5))})
    content = saved(table, "parquet", use_dictionary=False, column_encoding=encoding)
    for frame in every_reading(content, tmp_path):
        assert frame["x"].to_list() == ["03795", None]


LONG = pa.array(["y" * 5000] * 1000)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (compute.run_end_encode(LONG), "arrow"),
        (pa.StructArray.from_arrays([LONG.dictionary_encode()], ["a"]), "arrow"),
        (pa.StructArray.from_arrays([LONG], ["a"]), "parquet"),
        (pa.ListArray.from_arrays([0, 1000], LONG), "parquet"),
        (LONG.cast(pa.binary(5000)), "parquet"),
        (pa.array([f'"{"y" * 5000}"'] * 1000, pa.json_()), "parquet"),
    ],
    ids=range(6),
)
def test_a_repeated_text_counts_each_time_however_it_is_stored(values, kind):
    with pytest.raises(TooLargeError, match="bytes"):
        read_bytes(saved(pa.table({"x": values}), kind), max_bytes=500_000)
