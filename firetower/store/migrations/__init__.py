"""Bringing a database to this release's tables."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import func, select

from firetower.contract.errors import ConflictError
from firetower.store.database import Database

# Not Alembic's default name, which MLflow uses if it shares the database.
VERSION_TABLE = "firetower_revision"
_ADVISORY_LOCK = int.from_bytes(b"firetowr")


def migrate(database: Database) -> None:
    """Replicas that start together take turns; all but the first find nothing to do."""
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        found = context.get_current_revision()
        if found is not None and found not in known:
            raise ConflictError(
                f"The database is at revision {found}, written by a newer Firetower than this one. "
                "Upgrade Firetower, or restore a backup from before the upgrade."
            )
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
