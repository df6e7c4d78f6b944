"""Tables on a real S3 server, and on an emulator of Google Cloud Storage."""

import io
import sys
import traceback
from pathlib import Path

import httpx
import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

from firetower.contract.errors import InvalidInputError
from firetower.tables.locations import parts
from firetower.tables.locations.filesystems import StorageError, parse_address, storage_errors
from firetower.tables.locations.listing import Location
from firetower.tables.reader import read_table
from tests.support.servers import Process, free_port
from tests.support.service import answers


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


def test_a_delta_table_in_a_bucket(s3, tmp_path):
    write_deltalake(tmp_path, pl.DataFrame({"n": [1, 2, 3], "at": "a b:c"}), partition_by=["at"])
    DeltaTable(tmp_path).delete("n = 2")
    s3.upload(tmp_path)
    assert read_table(s3.url).rows() == [(1, "a b:c"), (3, "a b:c")]


def test_a_large_object_goes_through_a_file_and_a_path_may_hold_its_address(s3, monkeypatch):
    monkeypatch.setattr(parts, "_MOST_BYTES_IN_MEMORY", 400)
    s3.put("a b.parquet", parquet(x=range(1000)))
    assert read_table(Path(f"{s3.url}/a b.parquet"))["x"].to_list() == list(range(1000))


def test_what_is_absent_is_named(s3):
    with pytest.raises(InvalidInputError, match="No data file"):
        read_table(s3.url)
    with pytest.raises(InvalidInputError, match="No such bucket"):
        read_table("s3://absent/log")


def test_a_wrong_key_is_no_fault_of_the_table_and_is_not_repeated(s3, monkeypatch):
    s3.put("a.csv", b"x\n1\n")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "hunter2-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2-secret")
    with pytest.raises(StorageError, match=r"ACCESS_DENIED.*Check AWS_PROFILE") as caught:
        read_table(s3.url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(StorageError) as caught, storage_errors(parse_address(s3.url)):
        raise OSError("hunter2-key is unknown at http://127.0.0.1/a?sig=hunter2")
    assert "*** is unknown at (URL)" in str(caught.value)


@pytest.mark.parametrize("form", [str, Path])
@pytest.mark.parametrize(
    "address",
    [
        "s3://key:hunter2@models/a",
        "s3://key:hunter2/x@models/a",
        "s3://models/a?token=hunter2",
        "https://me:hunter2@127.0.0.1/a.csv",
    ],
)
def test_an_address_with_credentials_is_refused_without_repeating_them(s3, address, form):
    with pytest.raises(InvalidInputError, match="address") as caught:
        read_table(form(address))
    assert "hunter2" not in str(caught.value)


class GoogleEmulator(Process):
    """In a process of its own, since Arrow's requests to one in a thread time out."""

    def __init__(self, folder, port):
        command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1"]
        command += [f"--port={port}", "--in-memory", "--default-bucket=logs"]
        super().__init__(command, folder / "gcs.log", cwd=folder)
        self.url = f"http://127.0.0.1:{port}"

    def ready(self):
        return answers(f"{self.url}/storage/v1/b/logs")


@pytest.fixture
def gcs(tmp_path, monkeypatch):
    emulator = GoogleEmulator(tmp_path, free_port()).start()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
    yield emulator
    emulator.kill()


def test_folders_without_a_marker_are_found_on_google_cloud_storage(gcs):
    names = ["t/a", "t/y=1/m=a%2Fb/a", "t/y=2/a", "t/y=2/_SUCCESS", "t2/a"]
    with httpx.Client(trust_env=False, headers={"content-type": "text/csv"}) as http:
        for at, name in enumerate(names):
            query = {"uploadType": "media", "name": name}
            http.post(f"{gcs.url}/upload/storage/v1/b/logs/o", params=query, content=f"x\n{at}\n")
    rows = read_table("gs://logs/t").rows()
    assert rows == [("0", None, None), ("1", "1", "a/b"), ("2", "2", None)]
    assert read_table("gs://logs/t/y=2/*")["x"].to_list() == ["2"]
    assert read_table("gs://logs")["x"].to_list() == ["0", "1", "2", "4"]
