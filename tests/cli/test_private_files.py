import os
import stat
from pathlib import Path

import pytest

from firetower_client.private_files import write_private
from firetower_client.spool import Spool
from tests.support.stores import NOW, open_store


@pytest.fixture(autouse=True)
def permissive_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_what_commands_save_is_the_owners_alone(firetower, model_name):
    Path("old.parquet").touch(0o600)
    Path("open.html").touch(0o644)
    firetower(f"register {model_name} --reference reference.csv")
    firetower(f"log {model_name} log.csv --ids-to ids.csv")
    firetower(f"export {model_name} old.parquet")
    firetower(f"export {model_name} labels.parquet --labels")
    firetower(f"report {model_name} --html open.html")
    firetower("report --reference reference.csv --current log.csv --html local.html")
    saved = ["ids.csv", "old.parquet", "labels.parquet", "open.html", "local.html"]
    assert {name: mode(name) for name in saved} == dict.fromkeys(saved, 0o600)


def test_databases_their_journals_and_their_folders_are_private(tmp_path):
    home, spools = tmp_path / "home", tmp_path / "spools"
    Spool(spools / "m.db", 1 << 20).add([b"{}"])
    with open_store(f"sqlite:///{home}/firetower.db") as store:
        store.tokens.create("t", ["read"], None, now=NOW)
        modes = {file.name: mode(file) for file in (*home.iterdir(), *spools.iterdir())}
    assert {"firetower.db", "firetower.db-wal", "m.db"} <= modes.keys()
    assert (set(modes.values()), mode(home), mode(spools)) == ({0o600}, 0o700, 0o700)


@pytest.mark.parametrize(("before", "after"), [(0o400, 0o400), (0o440, 0o400), (0o755, 0o600)])
def test_a_file_is_never_more_open_than_the_one_it_replaces(tmp_path, before, after):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(before)
    link.symlink_to(file)
    with write_private(link) as stream:
        stream.write(b"new")
        assert [mode(draft) for draft in tmp_path.glob(".*")] == [0o600]
    assert (file.read_bytes(), mode(file), link.is_symlink()) == (b"new", after, True)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (file := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(TypeError), write_private(file) as stream:
        stream.writelines([b"half", None])
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with write_private(pipe) as stream:
            stream.write(b"rows")
        assert (reader.read(), pipe.is_fifo()) == (b"rows", True)
