"""Tokens can expire or be suspended, and private code is shared only by the operator's choice."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("tokens", sa.Column("expires_at", sa.DateTime(), nullable=True))
    op.add_column("tokens", sa.Column("suspended_at", sa.DateTime(), nullable=True))
    op.add_column("repositories", sa.Column("may_read", sa.JSON(none_as_null=True), nullable=True))
    # These pulls may have run on another private repository's code, which is hidden from them after
    # this migration.
    op.execute(
        """
        UPDATE pulls SET stale = stale + 1, retry_at = NULL
        WHERE state = 'open' AND EXISTS (
            SELECT 1 FROM links, repositories AS here, repositories AS there
            WHERE links.pull_id = pulls.id AND here.id = pulls.repository_id
            AND here.private AND there.private AND there.key <> here.key
            AND NOT here.local AND NOT there.local
            AND links.link LIKE 'pull:' || there.key || '#%'
        )
        """
    )
    # Out-of-scope pulls have green checks, but may be on a tool's private base or have an open P0.
    # An empty rerun asks for a new qualification, even if the stack turns out the same.
    op.execute(
        """
        UPDATE pulls SET stale = stale + 1, retry_at = NULL, rerun = COALESCE(rerun, '{}')
        WHERE state = 'open' AND id IN (
            SELECT pull_id FROM qualifications
            WHERE state = 'out_of_scope' AND run = '' AND NOT superseded
        )
        """
    )
    # A PASS of 0.1.0 may be undeserved. The wait leaves time to start the upgraded workers.
    soon = datetime.now(UTC).replace(tzinfo=None) + timedelta(minutes=1)
    op.execute(
        sa.text(
            """
            UPDATE pulls SET requalify_at = :soon, rerun = COALESCE(rerun, '{}')
            WHERE state = 'open' AND id IN (
                SELECT pull_id FROM qualifications
                WHERE verdict = 'pass' AND run = '' AND NOT superseded
            )
            """
        ).bindparams(sa.bindparam("soon", soon, sa.DateTime()))
    )
