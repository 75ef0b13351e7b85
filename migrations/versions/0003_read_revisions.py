"""The revisions at which each person has read a gate's changes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "read_revisions",
        sa.Column("pull_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("reader", sa.Text(), nullable=False),
        sa.Column("gate", sa.Text(), nullable=False),
        sa.Column("head", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["pull_id"], ["pulls.id"], name="fk_read_revisions_pull_id"),
        sa.PrimaryKeyConstraint("pull_id", "reader", "gate", "head", name="pk_read_revisions"),
    )
