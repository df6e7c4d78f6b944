"""Keep the position of each pull, and how far it has read each file."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "pulls",
        sa.Column("id", _Id, nullable=False),
        sa.Column("model_id", _Id, autoincrement=False, nullable=False),
        sa.Column("version_id", _Id),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("log", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("position", sa.JSON(), nullable=False),
        sa.Column("settings", sa.Text()),
        sa.Column("versions", sa.JSON(), nullable=False),
        sa.Column("bad_streak", sa.BigInteger(), nullable=False),
        sa.Column("interval", sa.Float()),
        sa.Column("seen_at", sa.BigInteger(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("passed_over", sa.JSON(), nullable=False),
        sa.Column("named", sa.JSON(), nullable=False),
        sa.Column("lag_items", sa.BigInteger()),
        sa.Column("lag_seconds", sa.Float()),
        sa.Column("failure", sa.Text()),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["version_id"], ["versions.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("model_id", "key", name="pulls_by_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pull_marks",
        sa.Column("pull_id", _Id, autoincrement=False, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("mark", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["pull_id"], ["pulls.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("key", "pull_id"),
    )
