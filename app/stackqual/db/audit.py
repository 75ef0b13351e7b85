"""The audit log: who did what."""

from sqlalchemy.orm import Session

from stackqual.core.text import split_name
from stackqual.db.tables import AuditRow


def record(session: Session, actor: str, action: str, subject: str, detail: str = "") -> None:
    """Log an action on ``subject``, which is a pull or a repository.

    Call it in the transaction that performs the action.
    """
    record_in(session, split_name(subject)[0], actor, action, subject, detail)


def record_in(
    session: Session, repo: str | None, actor: str, action: str, subject: str, detail: str = ""
) -> None:
    """Log an action that the maintainers of ``repo`` will see.

    If ``repo`` is None, only the operator sees the entry.
    """
    key = repo and repo.lower()
    session.add(AuditRow(actor=actor, action=action, repo=key, subject=subject, detail=detail))
