"""The audit log: who did what."""

from sqlalchemy.orm import Session

from stackqual.domain.pulls import split_name
from stackqual.store.tables.access import AuditRow


def record(session: Session, actor: str, action: str, subject: str, detail: str = "") -> None:
    """In the transaction that does it. ``subject`` is a pull or a repository."""
    record_in(session, split_name(subject)[0], actor, action, subject, detail)


def record_in(
    session: Session, repo: str | None, actor: str, action: str, subject: str, detail: str = ""
) -> None:
    """The maintainers of ``repo`` will see it. With None, only the operator will."""
    key = repo and repo.lower()
    session.add(AuditRow(actor=actor, action=action, repo=key, subject=subject, detail=detail))
