"""Give each channel a queue, keep who was told of an incident, and store maintenance windows."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_COUNTERS = (
    *("seen_at", "delivered", "failures", "given_up"),
    *("tests_requested", "tests_claimed", "tests_finished"),
)


def upgrade() -> None:
    _queue_by_channel()
    op.add_column(
        "incidents", sa.Column("recipients", sa.JSON(), nullable=False, server_default="{}")
    )
    op.add_column(
        "incidents", sa.Column("held", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_index("incidents_held", "incidents", ["held"])
    op.execute("""UPDATE incidents SET recipients = '{"webhook": 0}' WHERE resolved_at IS NULL""")
    op.create_table(
        "channels",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("default_for", sa.JSON(), nullable=False),
        sa.Column("delivered_at", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.Column("test_error", sa.Text()),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in _COUNTERS),
    )
    op.create_table(
        "maintenance_windows",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("model_id", _Id, sa.ForeignKey("models.id", ondelete="CASCADE")),
        sa.Column("version_id", _Id, sa.ForeignKey("versions.id", ondelete="CASCADE")),
        sa.Column("kinds", sa.JSON(), nullable=False),
        sa.Column("subject", sa.Text()),
        sa.Column("starts_at", sa.BigInteger(), nullable=False),
        sa.Column("ends_at", sa.BigInteger(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("ended_by", sa.Text()),
        sqlite_autoincrement=True,
    )
    op.create_index("maintenance_windows_by_end", "maintenance_windows", ["ends_at"])


def _queue_by_channel() -> None:
    # SQLite makes the table anew, and would then repeat the numbers of delivered messages.
    counters = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))
    own, connection, last = counters.c.name == "notifications", op.get_bind(), None
    if connection.dialect.name == "sqlite":
        last = connection.scalar(sa.select(counters.c.seq).where(own))
    with op.batch_alter_table(
        "notifications", table_kwargs={"sqlite_autoincrement": True}
    ) as table:
        table.alter_column("version_id", existing_type=_Id, nullable=True)
        table.add_column(sa.Column("channel", sa.Text(), nullable=False, server_default="webhook"))
    op.create_index("notifications_by_channel", "notifications", ["channel", "id"])
    if last is not None:
        connection.execute(sa.delete(counters).where(own))
        connection.execute(sa.insert(counters).values(name="notifications", seq=last))
