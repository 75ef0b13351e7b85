"""Requests for outputs, and the revisions at which each person has read a gate's changes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("wants", sa.Column("request", sa.Text(), nullable=True))
    op.create_table(
        "output_requests",
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column(
            "qualification_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("jobs", sa.JSON(), nullable=False),
        sa.Column("recipes", sa.JSON(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("requested_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["qualification_id"], ["qualifications.id"], name="fk_output_requests_qualification_id"
        ),
        sa.PrimaryKeyConstraint("token", name="pk_output_requests"),
        sa.UniqueConstraint(
            "qualification_id", "key", name="uq_output_requests_qualification_id_key"
        ),
    )
    op.create_table(
        "read_revisions",
        sa.Column("pull_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("reader", sa.Text(), nullable=False),
        sa.Column("gate", sa.Text(), nullable=False),
        sa.Column("head", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["pull_id"], ["pulls.id"], name="fk_read_revisions_pull_id"),
        sa.PrimaryKeyConstraint("pull_id", "reader", "gate", "head", name="pk_read_revisions"),
    )
