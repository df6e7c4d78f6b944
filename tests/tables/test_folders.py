"""Folders of parts, globs and streams."""

import gzip
from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from firetower import Monitor
from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.tables.locations import reading, streams
from firetower.tables.reader import read_batches, read_table
from tests.support.shoppers import FEATURES, shopper_forest, shoppers

SCHEMA = Monitor(shoppers(200)).schema


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pl.DataFrame(content).write_parquet(folder / name)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


WRITERS = {
    "polars": lambda table, path: table.write_parquet(path, partition_by="city"),
    "arrow": lambda table, path: pa.dataset.write_dataset(
        table.to_arrow(), path, format="parquet", partitioning=["city"], partitioning_flavor="hive"
    ),
    "duckdb": lambda table, path: duckdb.from_arrow(table.to_arrow()).write_parquet(
        str(path), partition_by=["city"]
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_partition_values_come_back_as_they_were_written(tmp_path, writer):
    cities = ["a/b", "São Paulo", "50%", "a=b", "a+b", "007", "x*[1]", "%41", "a.tmp", None]
    table = pl.DataFrame({"n": range(len(cities)), "city": cities})
    WRITERS[writer](table, tmp_path / "t")
    assert read_table(tmp_path / "t").sort("n").equals(table)


def test_what_writers_leave_beside_the_data_is_no_part(tmp_path):
    litter = ["_SUCCESS", ".a.csv.crc", "_temporary/0/a.csv", "b.csv.tmp", "c.csv._COPYING_"]
    litter += ["_metadata", "day_$folder$", ".spark-staging-1/d=1/a.csv", "README.md", "~$a.xlsx"]
    put(tmp_path, dict.fromkeys(litter, "x\n9\n") | {"empty.csv": "", "head.csv": "x\n"})
    put(tmp_path, {"part-10.csv.gz": gzip.compress(b"x\n2\n"), "old/part-9.csv": "x\n1\n"})
    (tmp_path / "latest").symlink_to(tmp_path / "old")
    (tmp_path / "nothing").mkdir()
    assert read_table(tmp_path)["x"].to_list() == ["1", "2"]


def test_parts_may_differ_in_columns_types_and_formats(tmp_path):
    files = {"1": {"age": [1], "n": [2**60 + 1]}, "2": {"n": [0.5], "Age": [2.5], "new": ["a"]}}
    put(tmp_path, files | {"3": '{"age": null, "new": "b"}'})
    assert read_table(tmp_path).rows() == [
        (1.0, str(2**60 + 1), None),
        (2.5, "0.5", "a"),
        (None, None, "b"),
    ]


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("*.csv", "1"),
        ("**/*.csv", "231"),
        ("d=[12]", "243"),
        ("d=?/*.txt", "4"),
        ("d=1/**", "24"),
        ("d=2/a[1].csv", "3"),
    ],
)
def test_globs(tmp_path, glob, found):
    names = {"z.csv": 1, "d=1/a.csv": 2, "d=2/a[1].csv": 3, "d=1/b.txt": 4, "d=1/_x.csv": 5}
    put(tmp_path, {name: f"x\n{value}\n" for name, value in names.items()})
    assert "".join(read_table(f"{tmp_path}/{glob}")["x"]) == found


def test_a_partition_above_the_path_is_a_column_only_if_the_version_has_it(tmp_path):
    put(tmp_path, {"run=3/region=north/a.csv": "age\n41\n"})
    for path in ("run=3/region=north", "run=3/region=north/a.csv"):
        table = read_table(tmp_path / path, schema=SCHEMA)
        assert table.to_dicts() == [{"age": "41", "region": "north"}]


def test_a_file_url_is_a_path(tmp_path):
    url = put(tmp_path / "a b", {"a.csv": "x\n1\n"}).as_uri()
    assert read_table(url).rows() == read_table(Path(url)).rows() == [("1",)]


@pytest.mark.parametrize(
    ("files", "name", "cause"),
    [
        ({"_SUCCESS": ""}, "", "No data file"),
        ({"a.csv": "x\n1\n"}, "*.parquet", "No data file"),
        ({}, "absent/*.csv", "No such file"),
        ({"a": {"x": [1]}, "d=1/b": b"PAR1\x15cut"}, "", "In 'd=1/b': The Parquet data is damaged"),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "p,q\n3,4\n"}, "", "In 'b.csv': It shares no column"),
        ({"metadata/v1.metadata.json": "{}", "data/a": {"x": [1]}}, "", "an Iceberg table"),
    ],
)
def test_refusals(tmp_path, files, name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_table(put(tmp_path, files) / name)


def test_the_number_of_parts_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_PARTS", 1)
    with pytest.raises(TooLargeError, match="More than 1 files"):
        read_table(put(tmp_path, {"a": "x\n1\n", "b": "x\n2\n"}))


def test_one_part_settles_the_order_of_dates_for_all_and_small_parts_share_a_batch(tmp_path):
    days = ["01/02/2025", "02/02/2025", "13/02/2025"]
    put(tmp_path, {f"{n}.csv": f"age,timestamp\n{n},{day}\n" for n, day in enumerate(days)})
    batches = list(read_batches(tmp_path, SCHEMA, rows=2))
    assert [(b.table.height, b.first_row) for b in batches] == [(2, 0), (1, 2)]
    assert batches[0].table["timestamp"][0].startswith(str(date(2025, 2, 1)))
    assert batches[-1].done == 1


STREAMS = {
    "lazy": lambda table: table.lazy(),
    "duckdb": lambda table: duckdb.from_arrow(table.to_arrow()),
    "reader": lambda table: table.to_arrow().to_reader(7),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_gives_its_rows_whole_or_in_batches(kind, monkeypatch):
    monkeypatch.setattr(streams, "_ROWS", 4)
    table, stream = shoppers(25), STREAMS[kind]
    assert read_table(stream(table)).equals(table)
    assert read_table(stream(table.clear())).columns == table.columns
    batches = [batch.table for batch in read_batches(stream(table), SCHEMA, rows=10)]
    assert [batch.height for batch in batches] == [10, 10, 5]
    assert pl.concat(batches).equals(table)


def test_a_stream_that_fails_gives_no_batch():
    def failing():
        yield from shoppers(30).to_arrow().to_batches()
        raise OSError("no reply from https://127.0.0.1/a?sig=secret")

    stream = pa.RecordBatchReader.from_batches(shoppers(1).to_arrow().schema, failing())
    with pytest.raises(InvalidInputError, match=r"no reply from \(URL\)"):
        next(read_batches(stream, SCHEMA, rows=10))
    with pytest.raises(InvalidInputError, match="lazy frame cannot be computed"):
        read_table(shoppers(3).lazy().cast({"region": pl.Int64}))


@pytest.mark.slow
def test_the_estimator_gets_the_rows_that_were_read_though_a_query_shuffles_them():
    table, forest = shoppers(200).drop("score"), shopper_forest()
    shuffled = table.lazy().map_batches(lambda rows: rows.sample(fraction=1, shuffle=True))
    accuracy = forest.score(table.select(FEATURES).to_pandas(), table["label"])
    for reference in (shuffled, STREAMS["reader"](table)):
        monitor = Monitor(reference, forest)
        assert monitor.baseline.engine is not None
        assert monitor.report(shuffled).performance.accuracy.value == pytest.approx(accuracy)
