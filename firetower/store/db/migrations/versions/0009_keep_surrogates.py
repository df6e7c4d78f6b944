"""Keep the surrogates that workers fit to a baseline's scores. Stored versions then get theirs."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    fitted = sa.Column("surrogate_for", sa.Integer(), nullable=False, server_default="0")
    op.add_column("versions", fitted)
    op.add_column("versions", sa.Column("fidelity", sa.Text()))
    op.add_column("baselines", sa.Column("surrogate", sa.LargeBinary()))
