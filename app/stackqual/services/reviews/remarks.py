"""Keeps each version of a text from GitHub that makes points, until its writer is looked up."""

from datetime import datetime, timedelta

from sqlalchemy.orm import Session

from stackqual.domain.points import points_in
from stackqual.domain.remarks import Kind, Remark
from stackqual.github.payloads import IssueComment
from stackqual.github.reports import MARKER
from stackqual.github.review_payloads import SentReview, SentReviewComment
from stackqual.services.context import Context
from stackqual.store import remarks
from stackqual.store.columns import now

_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
_JUST_BEFORE = timedelta(milliseconds=1)


def hear(
    context: Context,
    session: Session,
    pull: tuple[int, int],
    sent: IssueComment | SentReview | SentReviewComment,
    at: datetime | None,
    before: str | None = None,
) -> None:
    """``before`` is the text that an edit replaced, whose own delivery may be lost."""
    kind: Kind = "comment"
    said = Remark(author=sent.author)
    if isinstance(sent, SentReview):
        kind, said = "review", said.model_copy(update={"commit": sent.commit_id})
    elif isinstance(sent, SentReviewComment):
        kind, on = "reply" if sent.in_reply_to_id else "thread", sent.as_comment()
        said = Remark(author=said.author, commit=on.commit, file=on.path, line=on.line)
    # With nobody to ask, the signed payload's word on its writer is all that there is.
    counts = None if context.github else sent.author_association in _INSIDERS
    at = at or now()
    for text, when in ((before, at - _JUST_BEFORE), (sent.body, at)):
        if text and not text.startswith(MARKER) and (points := points_in(text)):
            version = said.model_copy(update={"text": text, "points": points})
            remarks.save(session, (*pull, sent.id), kind, version, when, counts=counts)


def hear_resolution(
    context: Context, session: Session, thread: remarks.Key, by: str, at: datetime, resolved: bool
) -> None:
    """GitHub lets only writers and the pull's author resolve one. Anybody may open one again."""
    counts = None if context.github and resolved else True
    said = Remark(author=by, resolved=resolved)
    remarks.save(session, thread, "resolution", said, at, counts=counts)
