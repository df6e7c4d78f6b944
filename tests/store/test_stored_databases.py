"""Databases and backups that releases have written, which every later release must open whole.

If this fails, mend the code or add a migration: users hold such files. fixtures/write.py adds a
release's folder.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from firetower.store import Store
from firetower.store.backup.contents import TRANSIENT_TABLES
from firetower.store.backup.file import read_backup
from firetower.store.backup.restoring import restore
from firetower.store.db.migrations.revisions import revision_of, tables_at
from firetower_client.home import database_file
from firetower_service.cli import main
from tests.store.fixtures.facts import ONLY_IN_SQLITE, lasting_facts
from tests.store.fixtures.write import load
from tests.support.installation import carry_on, empty_tables

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("fixtures/*/expected.json"))

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_whole(store, release, *, from_sqlite=False):
    expected = json.loads((release / "expected.json").read_text("utf-8"))
    if not from_sqlite:
        expected = {k: v for k, v in expected.items() if f"/{ONLY_IN_SQLITE} " not in k}
    facts = lasting_facts(store)
    near = {
        k: pytest.approx(v, abs=1e-9) if isinstance(v, float) else v for k, v in expected.items()
    }
    assert {name: facts.get(name, "absent") for name in expected} == near


@pytest.mark.slow
def test_a_database_is_migrated_whole_and_carries_on(release, database_url):
    load(release, database_url)
    with closing(Store(database_url)) as store:
        with store.database.read() as connection:
            assert not empty_tables(store, tables_at(revision_of(connection)))
        store.migrate()
        assert_whole(store, release, from_sqlite=store.database.is_sqlite)
        carry_on(store)


@pytest.mark.slow
def test_a_backup_is_restored_whole(release, database_url):
    with closing(Store(database_url)) as store, (release / "firetower.backup").open("rb") as file:
        contents = read_backup(file)
        restore(store.database, contents, reserved={})
        assert empty_tables(store, tables_at(contents.manifest.revision)) <= TRANSIENT_TABLES
        assert_whole(store, release)


def test_a_database_moves_to_postgresql_whole_and_is_left_as_it_was(
    release, postgres_url, tmp_path, monkeypatch
):
    file = database_file(tmp_path)
    load(release, f"sqlite:///{file}")
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")  # as a service leaves it, unlike a copy
    before = file.read_bytes()
    monkeypatch.setenv("FIRETOWER_HOME", str(tmp_path))
    monkeypatch.setenv("FIRETOWER_DATABASE_URL", postgres_url)
    with pytest.raises(SystemExit) as ended:
        main(["move-to-postgresql"])
    assert ended.value.code == 0
    assert file.read_bytes() == before
    with closing(Store(postgres_url)) as store:
        assert_whole(store, release, from_sqlite=True)
