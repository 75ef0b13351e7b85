"""The audit log: who did what."""

from sqlalchemy.orm import Session

from stackqual.domain.pulls import split_name
from stackqual.store.tables.access import AuditRow


def record(session: Session, actor: str, action: str, subject: str, detail: str = "") -> None:
    """In the transaction that does it. ``subject`` is a pull, a repository or a token's name."""
    repo = split_name(subject)[0].lower() if "/" in subject else None
    session.add(AuditRow(actor=actor, action=action, repo=repo, subject=subject, detail=detail))
