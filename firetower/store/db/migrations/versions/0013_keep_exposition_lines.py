"""Keep each version's series as Prometheus reads them. Scrapes render those published before."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("publications", sa.Column("lines", sa.LargeBinary()))
