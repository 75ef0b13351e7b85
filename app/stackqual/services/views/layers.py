"""A pull together with one of its qualifications: what every page is made of."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from stackqual.domain.document import Qualification
from stackqual.domain.errors import NotFoundError
from stackqual.domain.pulls import Pull
from stackqual.domain.reports import State
from stackqual.domain.turns import Turn, turn_of
from stackqual.services.judging.documents import document, pull_document
from stackqual.store import qualifications
from stackqual.store.tables import PullRow, QualificationRow


@dataclass(frozen=True)
class Layer:
    """One pull of a stack, as one qualification judged it."""

    pull: Pull
    """As it is now, which may be a later revision than the document's."""
    document: Qualification
    local: bool
    superseded: bool = False
    """The document no longer speaks for the pull."""
    created_at: datetime | None = None

    @property
    def is_merge_group(self) -> bool:
        return self.pull.number is None and not self.local

    @property
    def has_reviews(self) -> bool:
        return self.pull.number is not None and not self.local

    @property
    def turn(self) -> Turn:
        if self.pull.state != "open" or (self.superseded and self.document.id is None):
            return Turn.NOBODY
        if self.superseded:
            return Turn.AUTHOR if self.local else Turn.STACKQUAL
        return turn_of(self.document)


def find_qualification(session: Session, id: int) -> QualificationRow:
    if row := session.get(QualificationRow, id):
        return row
    raise NotFoundError(f"There is no qualification {id}.")


def layer_of(session: Session, row: QualificationRow) -> Layer:
    return _layer(session, row, document(session, row))


def present_layer(session: Session, pull: PullRow) -> Layer:
    """NotFoundError means that its present head has no qualification, and none is coming."""
    found = pull_document(session, pull)
    if found.id is None:
        return Layer(pull.pull, found, pull.repository.local)
    return _layer(session, session.get_one(QualificationRow, found.id), found)


def last_layer(session: Session, pull: PullRow) -> Layer:
    """The present layer, or else the last that it had."""
    try:
        return present_layer(session, pull)
    except NotFoundError:
        if row := qualifications.latest(session, pull.id):
            return layer_of(session, row)
        raise


def standing_layer(session: Session, pull: PullRow) -> Layer:
    """The last layer, or else one that says that it had none."""
    with suppress(NotFoundError):
        return last_layer(session, pull)
    about = pull.pull.model_dump(include={"repo", "number", "title", "draft", "head"})
    nothing = Qualification(**about, pull=pull.pull.name, state=State.FINISHED)
    return Layer(pull.pull, nothing, pull.repository.local, superseded=True)


def is_superseded(session: Session, row: QualificationRow) -> bool:
    if row.superseded or row.pull.stale or row.head != row.pull.pull.head:
        return True
    # `check` leaves its earlier runs unmarked, since several may be under way at once.
    newer = exists().where(QualificationRow.pull_id == row.pull_id, QualificationRow.id > row.id)
    return bool(session.scalar(select(newer)))


def _layer(session: Session, row: QualificationRow, found: Qualification) -> Layer:
    if superseded := is_superseded(session, row):
        found = found.model_copy(update={"ready": False})
    return Layer(row.pull.pull, found, row.pull.repository.local, superseded, row.created_at)
