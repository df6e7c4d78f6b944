"""Tables on a real S3 server."""

import io

import polars as pl

from firetower.tables.locations.listing import Location
from firetower.tables.reader import read_table


def parquet(**columns):
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_parquet(buffer)
    return buffer.getvalue()


def test_a_prefix_is_listed_in_order_and_each_part_is_a_table(s3):
    assert not list(Location(s3.url).parts())
    s3.put("day=10/a.parquet", parquet(x=[3]))
    s3.put("day=9/a.csv", b"x\n1\n2\n")
    s3.put("day=9/_SUCCESS", b"{}")
    s3.put("_temporary/0/a.csv", b"x\n7\n")
    first, second = Location(s3.url).parts()
    assert (first.path, first.size, first.partitions) == ("day=9/a.csv", 6, {"day": "9"})
    assert first.modified > 1.7e15
    assert read_table(second).to_dicts() == [{"x": 3, "day": "10"}]
    assert read_table(s3.url).rows() == [("1", "9"), ("2", "9"), ("3", "10")]
    assert read_table(f"{s3.url}/*/*.parquet").rows() == [(3, "10")]
    assert read_table(f"{s3.url}/day=10/a.parquet").rows() == [(3,)]
