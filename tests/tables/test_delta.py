"""Delta tables, against what Delta's own reader gives."""

import json
import struct
import sys
import uuid
import zlib
from datetime import UTC, date, datetime

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from firetower.contract.errors import InvalidInputError
from firetower.tables.formats import parquet_and_arrow
from firetower.tables.locations.listing import Location
from firetower.tables.reader import read_table


def delta_reads(path):
    rows = QueryBuilder().register("t", DeltaTable(path)).execute("select * from t").read_all()
    return pl.DataFrame(pa.table(rows)).sort("n")


def assert_read_as_delta_does(path, count):
    expected = delta_reads(path)
    assert read_table(path).sort("n").to_dicts() == expected.to_dicts()
    assert expected.height == count


def commit(path, version, *actions):
    text = "\n".join(map(json.dumps, actions))
    (path / "_delta_log" / f"{version:020}.json").write_text(text)


def test_removed_files_are_left_out_and_partitions_keep_their_types(tmp_path):
    table = pl.DataFrame(
        {
            "n": range(6),
            "city": ["a/b", "São Paulo", "50%", "%41", None, "a b"],
            "day": [date(2025, 3, 1), None] * 3,
            "at": [datetime(2025, 3, 1, 10, tzinfo=UTC)] * 6,
        }
    )
    write_deltalake(tmp_path, table, partition_by=["city", "day"])
    later = table.with_columns(pl.col("n") + 6, new=1.5)
    write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    assert_read_as_delta_does(tmp_path, 12)
    assert not next(Location(tmp_path).parts()).was_rewritten()
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).delete("n = 2")
    DeltaTable(tmp_path).create_checkpoint()
    assert_read_as_delta_does(tmp_path, 11)
    assert next(Location(tmp_path).parts()).was_rewritten()
    for within in ("city=a%2Fb", "**/*.parquet"):
        with pytest.raises(InvalidInputError, match="is a Delta table, whose files include"):
            read_table(tmp_path / within)


def test_rows_in_a_deletion_vector_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_and_arrow, "_CELLS_PER_PART", 1)
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake(tmp_path, pl.DataFrame({"n": range(3500)}), configuration=settings)
    deleted = [0, 999, 1000, 1700]
    # Delta's magic number, and a 64-bit Roaring bitmap of one array container.
    bitmap = struct.pack("<IQIIIHHI4H", 1681511377, 1, 0, 12346, 1, 0, 3, 16, *deleted)
    file = tmp_path / f"deletion_vector_{uuid.UUID(int=0)}.bin"
    file.write_bytes(struct.pack(">BI", 1, len(bitmap)) + bitmap + zlib.crc32(bitmap).to_bytes(4))
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "cardinality": 4}
    log = (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, log) if "add" in action)
    commit(
        tmp_path,
        1,
        {"remove": {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}},
        {"add": add | {"deletionVector": vector | {"sizeInBytes": len(bitmap)}}},
    )
    assert read_table(tmp_path)["n"].to_list() == [n for n in range(3500) if n not in deleted]
    assert_read_as_delta_does(tmp_path, 3496)


def test_columns_that_are_mapped_have_their_present_names(tmp_path):
    table = pl.DataFrame({"n": [1, 2], "age": [41, 7], "city": ["a", "b"]})
    settings = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path, table, partition_by=["city"], configuration=settings)
    assert "age" not in pl.read_parquet_schema(next(tmp_path.rglob("*.parquet")))
    assert read_table(tmp_path).sort("n").equals(table)


def test_a_missing_driver_is_named_with_its_command(tmp_path, monkeypatch):
    (tmp_path / "_delta_log").mkdir()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InvalidInputError, match=r"Install it: pip install deltalake$"):
        read_table(tmp_path)
