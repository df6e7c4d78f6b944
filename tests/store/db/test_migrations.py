from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from firetower.contract.errors import ConflictError, UnavailableError
from firetower.store import Store
from firetower.store.db.migrations.revisions import VERSION_TABLE, upgrade
from firetower.store.db.tables import metadata
from tests.store.fixtures.write import load
from tests.support.notifying import Rig, ended


def test_migrations_build_the_tables_that_the_code_declares(store):
    with store.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_replicas_may_start_at_once(database_url):
    def start(_):
        with closing(Store(database_url)) as replica:
            replica.migrate()
            return replica.registry.models()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [[]] * 4


@pytest.mark.parametrize("waiting", [0, 1])
def test_the_webhook_keeps_its_queue_its_numbers_and_its_open_incidents(
    database_url, monkeypatch, hook, waiting
):
    load(Path(__file__).parents[1] / "fixtures" / "0.1.0", database_url)
    with closing(Store(database_url)) as store:
        with store.database.write() as connection:
            sql = connection.exec_driver_sql
            first, last = sql("SELECT min(id), max(id) FROM notifications").one()
            sql(f"DELETE FROM notifications WHERE id >= {first + waiting}")
            upgrade(connection)
        rig = Rig(store, monkeypatch, webhook_url=hook.url)
        store.registry.edit("loans", "1", {"notify": {"critical": [], "warning": []}})
        opened = store.incidents.page("loans", "1", open_only=True)[0]
        told = next(each for each in opened if each.severity != "info")
        rig.record(ended(told))
        rig.deliver()
        *kept, end = hook.messages
        assert [message["id"] for message in kept] == [first][:waiting]
        assert (end["event"], end["incident"]["id"]) == ("resolved", told.id)
        assert end["id"] > last


def test_an_older_release_refuses_a_newer_database(store):
    with store.database.write() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(ConflictError, match="newer Firetower"):
        store.migrate()


def test_a_database_that_is_down_is_reported_without_its_password(tmp_path):
    store = Store(f"postgresql://user:hunter2@/name?host={tmp_path}")
    with pytest.raises(UnavailableError) as raised:
        store.ping()
    assert "hunter2" not in str(raised.value)
