"""A pull's verdict, for those who wait for it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, aliased

from stackqual.domain.document import Qualification
from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.pulls import PullState, split_name
from stackqual.domain.reports import State
from stackqual.services.context import Context
from stackqual.services.judging.documents import pull_document
from stackqual.services.lookup import find_pull, find_repository
from stackqual.store import pulls, repositories
from stackqual.store.qualifications import SERVICE, UNSETTLED
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow


class OtherHeadError(StackqualError):
    """The pull's head, as far as the service has heard, is not the one that was asked for."""


class PresentQualification(Qualification):
    pull_state: PullState
    """Only an open pull's qualification is kept up to date."""


@dataclass(frozen=True)
class Awaited:
    repo: str
    number: int
    head: str | None = None
    """Its id in lower case, or the start of that."""


def present(context: Context, awaited: Awaited) -> PresentQualification:
    with context.database.read() as session:
        return _present(session, awaited)


def if_decided(context: Context, awaited: Awaited) -> PresentQualification | None:
    """None while waiting could still bring its ``stack_verdict``."""
    with context.database.read() as session:
        return _if_decided(session, awaited)


def worth_a_look(context: Context, among: Collection[Awaited]) -> list[Awaited]:
    """One query rules out all those that are still running."""
    newer = aliased(QualificationRow)
    running = (
        select(RepositoryRow.name, PullRow.key)
        .select_from(QualificationRow)
        .join(PullRow)
        .join(RepositoryRow)
        .where(UNSETTLED, QualificationRow.run == SERVICE, PullRow.stale == 0)
        .where(~exists().where(newer.pull_id == PullRow.id, newer.id > QualificationRow.id))
    )
    with context.database.read() as session:
        busy = {(repo, key) for repo, key in session.execute(running)}
        rest = [one for one in among if (one.repo, f"#{one.number}") not in busy]
        return [one for one in rest if _has_answer(session, one)]


def _has_answer(session: Session, awaited: Awaited) -> bool:
    try:
        return _if_decided(session, awaited) is not None
    except NotFoundError:
        return True


def _present(session: Session, awaited: Awaited) -> PresentQualification:
    pull = find_pull(session, awaited.repo, awaited.number)
    if awaited.head and not pull.pull.head.startswith(awaited.head):
        raise OtherHeadError(
            f"The head of {pull.pull.name} is {pull.pull.head[:10]}, not {awaited.head[:10]}: "
            "stackqual has not heard of that push, or another has followed it."
        )
    return PresentQualification(**dict(pull_document(session, pull)), pull_state=pull.pull.state)


def _if_decided(session: Session, awaited: Awaited) -> PresentQualification | None:
    try:
        found = _present(session, awaited)
    except (OtherHeadError, NotFoundError):
        if awaited.head:  # The push may be on its way, and even the opening of the pull.
            return None
        raise
    if found.stack_verdict or found.pull_state != "open":
        return found
    # A stack that is out of scope from top to bottom never gets a verdict.
    if found.state is not State.OUT_OF_SCOPE:
        return None
    here = find_repository(session, awaited.repo)
    below = (one.pull for one in found.prerequisites if not one.merged)
    return None if any(_is_unsettled(session, here, name) for name in below) else found


def _is_unsettled(session: Session, here: RepositoryRow, name: str) -> bool:
    repo, key = split_name(name)
    repository = repositories.seen_from(session, here, repo)
    if pull := repository and pulls.find(session, repository.id, key):
        with suppress(NotFoundError):
            return not pull_document(session, pull).state.settled
    return False
