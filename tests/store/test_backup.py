"""Backups and restores between both kinds of database, and the move from one to the other."""

import io
import shutil
from contextlib import ExitStack, closing
from itertools import count

import pytest
from sqlalchemy import func, select, update

from firetower.contract.errors import ConflictError, InvalidInputError
from firetower.processing.scheduler import Scheduler
from firetower.store import Store
from firetower.store.backup.contents import TRANSIENT_TABLES, Contents, snapshot
from firetower.store.backup.file import check_backup, read_backup, replacing, write_backup
from firetower.store.backup.moving import move
from firetower.store.backup.restoring import restore
from firetower.store.db.migrations import revisions
from firetower.store.db.tables import metadata
from firetower.store.db.tables.registry import models
from firetower.store.db.tables.storage import logs
from firetower.store.db.tables.work import jobs
from tests.support import installation
from tests.support.installation import SECRETS, answers, customers, empty_tables, stored_rows
from tests.support.stores import NOW, Handle, open_store

KINDS = ["sqlite", "postgresql"]


def backup_of(store):
    stream = io.BytesIO()
    with snapshot(store.database, now=NOW) as contents:
        write_backup(contents, stream)
    return stream.getvalue()


def restore_into(store, backup, **reserved):
    return restore(store.database, read_backup(io.BytesIO(backup)), reserved=reserved)


def highest(store, table):
    with store.database.read() as connection:
        return connection.scalar(select(func.max(table.c.id)))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with open_store(f"sqlite:///{tmp_path_factory.mktemp('original')}/firetower.db") as store:
        installation.populate(store)
        yield store


@pytest.fixture(scope="module")
def backup(original):
    return backup_of(original)


@pytest.fixture
def blank(request, tmp_path):
    """Makes stores on databases that have no tables."""
    numbers = count()

    def make(kind):
        url = f"sqlite:///{tmp_path}/{next(numbers)}.db"
        if kind == "postgresql":
            url = stack.enter_context(request.getfixturevalue("postgres").database())
        return stack.enter_context(closing(Store(url)))

    with ExitStack() as stack:
        yield make


@pytest.mark.slow
def test_the_original_leaves_no_table_untried(original):
    assert not empty_tables(original), "Give the table rows in tests/support/installation.py."


def test_copies_in_every_direction_keep_every_row_and_answer(original, blank):
    rows, expected, last = stored_rows(original), answers(original), highest(original, logs)
    source = original
    for kind in ("sqlite", "postgresql", "postgresql", "sqlite"):
        source, backup = blank(kind), backup_of(source)
        assert restore_into(source, backup) == {}
        assert stored_rows(source) == rows
        assert answers(source) == expected
        assert empty_tables(source) == TRANSIENT_TABLES
    # Each counter was handed on, though nothing drew from it between the copies.
    with snapshot(source.database, now=NOW) as contents:
        assert contents.manifest.last_ids["logs"] > 4 * 1_000_000 + last


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_work_carries_on_with_ids_that_were_never_used(original, backup, blank, kind):
    store = blank(kind)
    restore_into(store, backup)
    installation.carry_on(store)
    assert installation.ongoing_faults(store) == installation.ongoing_faults(original)
    with store.database.read() as connection:
        fresh = connection.scalar(select(models.c.id).where(models.c.name == "fresh"))
    assert fresh > highest(original, logs) + 2  # the deleted model's two logs
    assert highest(store, jobs) > highest(original, jobs) + 1


@pytest.mark.slow
def test_what_happens_during_a_backup_is_wholly_absent_from_it(store, backup, blank, monkeypatch):
    monkeypatch.setattr("firetower.store.backup.contents._ROWS_AT_ONCE", 8)
    restore_into(store, backup)
    before, busy = stored_rows(store), installation.Registered(store, "busy", "1")

    def interrupted(batches):
        for number, batch in enumerate(batches):
            busy.log(customers(2, 0, f"{number}-").with_columns(kind=1))
            if number == 3:
                busy.work()
                store.registry.delete("plans", None)
            yield batch

    copy = blank("sqlite")
    with snapshot(store.database, now=NOW) as contents:
        restore(
            copy.database, Contents(contents.manifest, interrupted(contents.batches)), reserved={}
        )
    assert busy.status().predictions > installation.BUSY_ROWS + 2 * len(metadata.tables) - 10
    assert stored_rows(copy) == before


def test_any_cut_or_changed_byte_is_refused(backup):
    places = [*range(300), *range(300, len(backup), 1999), *range(len(backup) - 70, len(backup))]
    for place in places:
        changed = backup[:place] + bytes([backup[place] ^ 0x40]) + backup[place + 1 :]
        for damaged in (backup[:place], changed):
            with pytest.raises(InvalidInputError, match="backup"):
                check_backup(io.BytesIO(damaged))
    with pytest.raises(InvalidInputError, match="follows its end"):
        check_backup(io.BytesIO(backup * 2))
    assert check_backup(io.BytesIO(backup)).models == 5


def test_a_stream_that_breaks_at_its_end_changes_nothing(store, backup):
    secret = store.tokens.create("own", ["read"], None, now=NOW).secret
    before = stored_rows(store)
    with pytest.raises(InvalidInputError, match="cut off"):
        restore_into(store, backup[:-1])
    assert stored_rows(store) == before
    restore_into(store, backup)
    assert store.tokens.verify(secret).name == "own"
    restored, own = store.audit_log.of_service(limit=2).entries
    assert (restored.action, restored.after["models"], own.subject) == ("restore", 5, "own")


def test_a_database_that_holds_or_has_held_a_model_is_refused(store, backup):
    Handle(store, customers(50, 0).select("income"))
    before = stored_rows(store)
    with pytest.raises(ConflictError, match="holds models, such as 'm'"):
        restore_into(store, backup)
    assert stored_rows(store) == before
    store.registry.delete("m", None)
    with pytest.raises(ConflictError, match="has held models"):
        restore_into(store, backup)


def test_a_newer_release_s_backup_is_refused(original, backup, blank):
    stream = io.BytesIO()
    with snapshot(original.database, now=NOW) as contents:
        newer = contents.manifest.model_copy(update={"revision": "9999"})
        write_backup(Contents(newer, contents.batches), stream)
    for data in (stream.getvalue(), backup.replace(b"backup 1\n", b"backup 12\n", 1)):
        with pytest.raises(ConflictError, match="newer Firetower"):
            restore_into(blank("sqlite"), data)


NEXT_REVISION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", "{head}"

def upgrade():
    op.create_table("shouts", sa.Column("name", sa.Text, primary_key=True))
    op.execute("INSERT INTO shouts SELECT upper(name) FROM models")
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_later_release_backs_up_and_restores_this_one(
    original, backup, blank, kind, tmp_path, monkeypatch
):
    head = check_backup(io.BytesIO(backup)).revision
    scripts = shutil.copytree(revisions.SCRIPTS, tmp_path / "migrations")
    (scripts / "versions" / "next.py").write_text(NEXT_REVISION.format(head=head))
    monkeypatch.setattr(revisions, "SCRIPTS", scripts)
    assert backup_of(original) == backup

    store = blank(kind)
    with store.database.write() as connection:
        revisions.upgrade(connection)
    secret = store.tokens.create("own", ["read"], None, now=NOW).secret
    restore_into(store, backup)
    assert store.tokens.verify(secret)
    store.tokens.revoke("own")
    rows, expected = stored_rows(store), stored_rows(original)
    assert set(rows.pop("audit_log")) > set(expected.pop("audit_log"))
    assert rows == expected
    with store.database.read() as connection:
        shouts = connection.exec_driver_sql("SELECT name FROM shouts").scalars().all()
        assert (revisions.revision_of(connection), len(shouts)) == ("next", 5)


def test_another_program_s_tables_are_neither_copied_nor_touched(store, backup):
    with store.database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE experiments AS SELECT 'their-own' AS name")
    restore_into(store, backup)
    assert "experiments" not in dict(read_backup(io.BytesIO(backup_of(store))).batches)
    with store.database.read() as connection:
        assert connection.exec_driver_sql("SELECT * FROM experiments").all() == [("their-own",)]


def test_leases_end_and_tokens_of_both_sides_work(store, backup, blank):
    source = blank("sqlite")
    assert restore_into(source, backup, admin=SECRETS["admin"]) == {}
    with source.database.write() as connection:
        for table in (models, jobs):
            connection.execute(update(table).values(leased_until=2**62))
    own = store.tokens.create("reader", ["metrics"], None, now=NOW).secret
    renamed = restore_into(store, backup_of(source), admin="")
    assert renamed == {"admin": "admin-restored-1", "reader": "reader-restored-1"}
    assert store.tokens.verify(own).name == "reader"
    for name, secret in SECRETS.items():
        assert store.tokens.verify(secret).name == renamed[name]
    assert store.tokens.verify(SECRETS["reader"]).model == "loans"
    assert len(Scheduler(store).behind(2**61)) == 5
    assert store.jobs.claim("other", now=2**61, automatic=True)


def test_a_move_waits_for_the_file_to_be_closed(original, backup, blank, tmp_path):
    source, target = blank("sqlite"), blank("postgresql")
    restore_into(source, backup)
    with pytest.raises(ConflictError, match="Stop `firetower serve` first"):
        move(tmp_path / "0.db", target.database, now=NOW, reserved={})
    source.close()
    move(tmp_path / "0.db", target.database, now=NOW, reserved={})
    assert stored_rows(target) == stored_rows(source) == stored_rows(original)


def test_a_file_is_private_and_replaces_only_a_backup_and_only_when_whole(backup, tmp_path):
    file, other = tmp_path / "nightly", tmp_path / "notes"
    with replacing(file) as stream:
        stream.write(backup)
    assert file.stat().st_mode & 0o777 == 0o600

    def interrupted():
        with replacing(file) as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], backup)
    other.write_text("precious")
    with pytest.raises(InvalidInputError, match="is no backup"), replacing(other):
        pass
