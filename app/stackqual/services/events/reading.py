"""Reads pulls from GitHub with their comments and reviews, and stores what it finds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy.orm import Session

from stackqual.github.errors import GitHubError
from stackqual.github.payloads import IssueComment, PullRequest
from stackqual.github.review_payloads import SentReview, SentReviewComment
from stackqual.services.context import Context, TaskName
from stackqual.services.events import recording
from stackqual.services.reviews import remarks
from stackqual.services.reviews.importing import importing
from stackqual.store import comments, polls, reviews
from stackqual.store.columns import now
from stackqual.store.tables import CommentRow, RepositoryRow


@dataclass
class Found:
    number: int
    pull: PullRequest | None
    """None if GitHub has no such pull."""
    comments: list[IssueComment] = field(default_factory=list)
    deleted_comments: list[int] = field(default_factory=list)
    reviews: list[SentReview] = field(default_factory=list)
    review_comments: list[SentReviewComment] = field(default_factory=list)
    deleted_review_comments: list[int] = field(default_factory=list)


class Reader:
    """Made before the first request, so that it can tell which deliveries overtook it."""

    def __init__(self, context: Context, repository: RepositoryRow) -> None:
        assert context.github is not None
        self.context, self.github, self.repository = context, context.github, repository
        with context.database.read() as session:
            self.before = polls.readings(session, repository.id)

    def find(self, path: str) -> Any:
        try:
            return self.github.find(self.repository.name, path)
        except GitHubError as error:
            if error.status == 410:
                return None
            raise

    def listed(self, path: str, **query: str) -> Iterable[Any]:
        return self.github.pages(self.repository.name, path, None, **query)

    def version(self, number: int) -> datetime | None:
        return self.before[number].updated_at if number in self.before else None

    def read(self, number: int, listed: PullRequest | None = None) -> Found:
        sent = listed or self.find(f"pulls/{number}")
        if sent is None:
            return Found(number, None)
        pull = PullRequest.model_validate(sent)
        found = Found(number, pull)
        with self.context.database.read() as session:
            known = comments.by_id(session, self.repository.id, number)
            on_lines = reviews.comments_on_pull(session, self.repository.id, number)
        found.comments = list(
            map(IssueComment.model_validate, self._all(f"issues/{number}/comments"))
        )
        found.deleted_comments = self._deleted("issues", known.keys() - _ids(found.comments))
        if self._may_have_new_reviews(pull):
            sent_reviews = map(SentReview.model_validate, self._all(f"pulls/{number}/reviews"))
            found.reviews = [one for one in sent_reviews if one.state.lower() != "pending"]
            if found.reviews or on_lines:  # Each comment on a line is a part of a review.
                listing = self._all(f"pulls/{number}/comments")
                found.review_comments = list(map(SentReviewComment.model_validate, listing))
                missing = _ids(on_lines) - _ids(found.review_comments)
                found.deleted_review_comments = self._deleted("pulls", missing)
        return found

    def store(self, batch: Iterable[Found]) -> None:
        with self.context.database.write() as session:
            for found in batch:
                with importing(self.context, session, self.repository.id, found.number):
                    self._store(session, found)
        self.context.send(TaskName.REFRESH)

    def _may_have_new_reviews(self, pull: PullRequest) -> bool:
        before = self.before.get(pull.number)
        if before is None or before.updated_at is None:
            return pull.state == "open"
        return before.updated_at != pull.updated_at or before.heard > before.answered

    def _all(self, path: str) -> list[Any]:
        try:
            return list(self.listed(path))
        except GitHubError as error:
            if error.status in (404, 410):  # The pull was deleted just now.
                return []
            raise

    def _deleted(self, kind: str, missing: Iterable[int]) -> list[int]:
        """One may have slipped between two pages, and a deletion is never undone."""
        return [id for id in missing if self.find(f"{kind}/comments/{id}") is None]

    def _store(self, session: Session, found: Found) -> None:
        repository, number, bots = self.repository, found.number, self.context.settings.bots
        heard = self.before[number].heard if number in self.before else 0
        read = polls.reading(session, repository.id, number)
        overtaken = read.heard != heard
        read.answered, read.read_at = max(read.answered, heard), now()
        if found.pull is None:
            if not overtaken:
                recording.record_deleted(session, repository, number, bots)
            return
        for sent in found.comments:
            key = repository.id, number, sent.id
            row = session.get(CommentRow, key)
            if row is None and sent.created_at == sent.updated_at:
                recording.record_commands(session, repository, number, sent)
            tied = overtaken and row is not None and row.updated_at == sent.updated_at
            comments.save(session, key, sent.as_comment(), sent.updated_at, created=tied)
        for id in found.deleted_comments:
            comments.save(session, (repository.id, number, id), None, None, created=False)
        recording.record_read(session, repository, found.pull, bots, read, overtaken=overtaken)
        recording.recount_comments(session, repository, number, bots)
        _store_reviews(session, (repository.id, number), found, found.pull.updated_at, overtaken)
        pull = repository.id, number
        dated: list[IssueComment | SentReviewComment] = [*found.comments, *found.review_comments]
        for said in dated:
            remarks.hear(self.context, session, pull, said, said.updated_at)
        for review in found.reviews:
            at = found.pull.updated_at if self.version(number) else review.submitted_at
            remarks.hear(self.context, session, pull, review, at)


def _store_reviews(
    session: Session, pull: tuple[int, int], found: Found, at: datetime, overtaken: bool
) -> None:
    for review in found.reviews:
        reviews.save_review(session, (*pull, review.id), review.as_review(), at, first=overtaken)
    for sent in found.review_comments:
        key = *pull, sent.id
        reviews.save_comment(session, key, sent.as_comment(), sent.updated_at, first=overtaken)
    for id in found.deleted_review_comments:
        reviews.save_comment(session, (*pull, id), None, at, first=False)


def _ids(things: Iterable[Any]) -> set[int]:
    return {thing.id for thing in things}
