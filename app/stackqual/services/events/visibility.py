"""Whether a repository is private. Where the sources disagree, it is."""

from sqlalchemy.orm import Session

from stackqual.github.payloads import Repository
from stackqual.store import audit, polls, pulls
from stackqual.store.tables import RepositoryRow


def record_delivered(
    session: Session, row: RepositoryRow, sent: Repository, *, can_ask: bool
) -> None:
    if sent.private is None:
        return
    poll = polls.of(session, row.id)
    if can_ask:
        # The delivery may be late, so only a read opens the repository.
        if sent.private != row.private and not poll.kept_private:
            polls.look_soon(session, row.id)
        if sent.private:
            poll.said_private += 1
            _set(session, row, True)
        return
    at, last = sent.updated_at, poll.visibility_at
    if not (at and last) or at > last or (at == last and sent.private):
        poll.visibility_at = at or last
        _set(session, row, sent.private or poll.kept_private)


def record_read(session: Session, row: RepositoryRow, private: bool, said_private: int) -> None:
    """``said_private`` is the count from before the read."""
    poll = polls.of(session, row.id)
    if private or poll.said_private == said_private:
        _set(session, row, private or poll.kept_private)


def _set(session: Session, row: RepositoryRow, private: bool) -> None:
    if row.private != private:
        row.private = private
        pulls.mark_across_stale(session, row)
        audit.record(session, "github", "make_private" if private else "make_public", row.name)
