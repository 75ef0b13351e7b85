"""Reviews, their comments and their threads, as GitHub delivers and lists them."""

from pydantic import AwareDatetime, BaseModel

from stackqual.domain.reviews import Review, ReviewComment
from stackqual.github.payloads import Account, Authored, Editing, Id, Number, Sha


class SentReview(Authored):
    id: Id
    state: str
    commit_id: Sha | None = None
    body: str | None = None
    submitted_at: AwareDatetime | None = None
    author_association: str | None = None

    def as_review(self) -> Review:
        return Review(
            id=self.id,
            author=self.author,
            state=self.state.lower(),
            commit=self.commit_id,
            body=self.body or "",
            submitted_at=self.submitted_at,
        )


class SentReviewComment(Authored):
    id: Id
    pull_request_review_id: Id | None = None
    commit_id: Sha | None = None
    original_commit_id: Sha | None = None
    path: str
    line: int | None = None
    original_line: int | None = None
    body: str | None = None
    in_reply_to_id: Id | None = None
    side: str | None = None
    author_association: str | None = None
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime

    def as_comment(self) -> ReviewComment:
        # `commit_id` and `line` follow the pull's head, with no event and no new `updated_at`.
        return ReviewComment(
            id=self.id,
            review=self.pull_request_review_id,
            author=self.author,
            commit=self.original_commit_id or self.commit_id,
            path=self.path,
            line=None if self.side == "LEFT" else self.original_line or self.line,
            body=self.body or "",
            reply_to=self.in_reply_to_id,
            written_at=self.created_at,
        )


class Reviewed(BaseModel):
    number: Number
    updated_at: AwareDatetime


class ReviewingEvent(Editing):
    pull_request: Reviewed


class ReviewEvent(ReviewingEvent):
    review: SentReview


class ReviewCommentEvent(ReviewingEvent):
    comment: SentReviewComment


class Thread(BaseModel):
    comments: list[SentReviewComment]


class ThreadEvent(ReviewingEvent):
    thread: Thread
    sender: Account | None = None
    updated_at: AwareDatetime | None = None
