"""What should be said of one open pull now."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from stackqual.domain import checks
from stackqual.domain.checks import MERGE_ORDER, QUALIFICATION, Report, Signal
from stackqual.domain.decisions import Approvals
from stackqual.domain.document import Qualification, is_ready
from stackqual.domain.errors import NotFoundError
from stackqual.domain.pulls import split_name
from stackqual.domain.reports import State, Verdict
from stackqual.domain.wording import counted
from stackqual.github.reports import BODY_BYTES
from stackqual.services.judging.documents import pull_document
from stackqual.services.reporting import targets
from stackqual.services.reporting.markdown import as_markdown
from stackqual.store import pulls, qualifications, repositories
from stackqual.store.columns import now
from stackqual.store.tables import PullRow, QualificationRow

log = logging.getLogger(__name__)
_ACTIVE = timedelta(days=1)


@dataclass(frozen=True)
class Standing:
    checks: dict[str, Report]
    """By name. The qualification's body is also the comment."""
    judged: bool = False
    """There is a verdict, and so something to comment on."""
    behind: bool = False
    """A requalification is due, or may be."""
    undecided: bool = False
    """Only a move of the target that is still being weighed keeps it from being ready."""


def standing_of(session: Session, row: PullRow, public_url: str | None) -> Standing:
    try:
        return _standing(session, row, public_url)
    except SQLAlchemyError:
        raise  # PostgreSQL cannot go on with the transaction.
    except Exception:
        # Raised, it would keep every report waiting, and this pull's success standing.
        log.exception("The report of %s could not be made", row.pull.name)
        title = "The report could not be made; see stackqual's own log"
        broken = Report(pull=row.pull.name, signal=Signal.INCONCLUSIVE, title=title, body=title)
        return Standing({QUALIFICATION: broken, MERGE_ORDER: broken})


def is_active(session: Session, row: PullRow) -> bool:
    """Whether somebody is likely to be waiting, unlike for most of what an import brings."""
    if row.updated_at is None or now() - row.updated_at < _ACTIVE:
        return True
    latest = qualifications.latest(session, row.id)
    if latest is None or now() - latest.created_at >= _ACTIVE:
        return False
    return bool(latest.requests.reruns or latest.requests.started or latest.requests.probe)


def _standing(session: Session, row: PullRow, public_url: str | None) -> Standing:
    found = _document(session, row)
    page = f"/qualifications/{found.id}" if found.id else "/"
    if found.number:
        page = f"/{quote(found.repo)}/pull/{found.number}"
    url = public_url.rstrip("/") + page if public_url else None
    unsound = _unsound(session, row, found) if found.state is State.OUT_OF_SCOPE else []
    own, order = checks.qualification(found), _merge_order(found, unsound)
    undecided = False
    if found.target and targets.is_being_weighed(session, row.repository_id, found.target):
        ready = is_ready(found, found.verdict, False, found.approvals)
        unmoved = found.model_copy(update={"requalification_due": False, "ready": ready})
        undecided = not order.green and _merge_order(unmoved, unsound).green
    body = as_markdown(found, url, BODY_BYTES)
    return Standing(
        {
            QUALIFICATION: own.model_copy(update={"url": url, "body": body}),
            MERGE_ORDER: order.model_copy(update={"url": url}),
        },
        judged=found.verdict is not None,
        behind=found.requalification_due,
        undecided=undecided,
    )


def _merge_order(found: Qualification, unsound: list[str]) -> Report:
    """Approvals are named when nothing else is awaited but a new run, which waits for them."""
    approvals = found.approvals
    if not approvals.lacking:
        return checks.merge_order(found, unsound)
    ready = is_ready(found, found.verdict, False, Approvals())
    otherwise = checks.merge_order(found.model_copy(update={"ready": ready}), unsound)
    if not otherwise.green:
        return otherwise
    whose = "the change" if found.number else "a pull in this group"
    title = (
        f"Waiting for {counted(approvals.lacking, 'approval')} of {whose}; "
        f"it has {len(approvals.by)} of {approvals.required}"
    )
    return Report(pull=found.pull, signal=Signal.PENDING, title=title)


def _document(session: Session, row: PullRow) -> Qualification:
    """Without progress, and without a verdict that no longer counts."""
    try:
        found = pull_document(session, row)
        outdated = found.id and session.get_one(QualificationRow, found.id).superseded
        if found.state.settled and not outdated:
            return found
    except NotFoundError:
        pass
    known = row.pull.model_dump(include={"repo", "number", "title", "draft", "head"})
    return Qualification(**known, pull=row.pull.name, state=State.QUEUED)


def _unsound(session: Session, row: PullRow, found: Qualification) -> list[str]:
    """The layers beneath a pull that have neither a standing PASS nor leave to go without."""
    unsound = []
    for prerequisite in (p for p in found.prerequisites if not p.merged):
        repo, key = split_name(prerequisite.pull)
        repository = repositories.seen_from(session, row.repository, repo)
        lower = pulls.find(session, repository.id, key) if repository else None
        if not (
            lower
            and (lower.state, lower.pull.head) == ("open", prerequisite.head)
            and _is_sound(session, lower, row, found)
        ):
            unsound.append(prerequisite.pull)
    return unsound


def _is_sound(session: Session, lower: PullRow, upper: PullRow, above: Qualification) -> bool:
    found = _document(session, lower)
    if lower.repository_id == upper.repository_id and found.target != above.target:
        return False
    # While the target is weighed, the upper pull's own wait speaks for both.
    weighing = above.requalification_due and targets.is_being_weighed(
        session, lower.repository_id, found.target or ""
    )
    if found.requalification_due and not weighing:
        return False
    passes = found.verdict is Verdict.PASS and not (found.draft or found.approvals.lacking)
    return passes or found.state is State.OUT_OF_SCOPE
