"""Webhook deliveries. The models take only what is used, and tolerate the rest."""

import hashlib
import hmac
from typing import Annotated, TypeVar
from urllib.parse import parse_qs

from pydantic import AliasPath, AwareDatetime, BaseModel, Field, StringConstraints, ValidationError

from stackqual.domain.errors import StackqualError
from stackqual.domain.pulls import Comment, NativeStack, Pull, PullState

Sha = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{40}$", to_lower=True)]
Number = Annotated[int, Field(ge=1, lt=2**31)]
Id = Annotated[int, Field(ge=0, lt=2**63)]
Branch = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x20]+$", max_length=1000)]
M = TypeVar("M", bound=BaseModel)


def signature(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def is_signed(secret: str, body: bytes, header: str) -> bool:
    return hmac.compare_digest(signature(secret, body).encode(), header.encode(errors="replace"))


def json_of(body: bytes) -> bytes:
    """A hook sends JSON, or a form with the JSON in ``payload``."""
    if body.startswith(b"payload="):
        return parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    return body


def parse(model: type[M], content: bytes) -> M:
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise StackqualError(f"The payload cannot be read: {where}: {first['msg']}.") from error


class Account(BaseModel):
    login: str = ""


class Repository(BaseModel):
    full_name: str


class Base(BaseModel):
    ref: Branch


class Head(Base):
    sha: Sha
    repo: Repository | None = None
    """Null when the fork was deleted."""


class StackPlace(BaseModel):
    id: Id
    position: Number

    def as_native(self) -> NativeStack:
        return NativeStack(id=self.id, position=self.position)


class PullRequest(BaseModel):
    number: Number
    state: str = "open"
    title: str = ""
    body: str | None = None
    user: Account | None = None
    draft: bool = False
    merged: bool | None = None
    merged_at: str | None = None
    merge_commit_sha: str | None = None
    updated_at: AwareDatetime
    base: Base
    head: Head
    stack: StackPlace | None = None
    """Null when the pull is in no stack. When absent, it says nothing."""

    def as_pull(self, repo: str) -> Pull:
        state: PullState = "open" if self.state.lower() == "open" else "closed"
        if self.merged or self.merged_at:
            state = "merged"
        return Pull(
            repo=repo,
            number=self.number,
            title=self.title,
            body=self.body or "",
            author=self.user.login if self.user else "",
            state=state,
            draft=self.draft,
            base_branch=self.base.ref,
            head_branch=self.head.ref,
            head=self.head.sha,
            from_fork=self.head.repo is None or self.head.repo.full_name.lower() != repo.lower(),
            # While the pull is open, this field holds a test merge.
            landing=self.merge_commit_sha if state == "merged" else None,
        )


class PullRequestEvent(BaseModel):
    action: str = ""
    repository: Repository
    pull_request: PullRequest
    before: Sha | None = None
    """The head that a push replaced."""
    base_before: Branch | None = Field(
        None, validation_alias=AliasPath("changes", "base", "ref", "from")
    )
    """The base branch that an edit replaced."""


class Issue(BaseModel):
    number: Number
    pull_request: dict[str, object] | None = None
    """Present only if the issue is a pull."""


class IssueComment(BaseModel):
    id: Id
    user: Account | None = None
    body: str | None = None
    updated_at: AwareDatetime | None = None

    def as_comment(self) -> Comment:
        return Comment(author=self.user.login if self.user else "", body=self.body or "")


class IssueCommentEvent(BaseModel):
    action: str
    repository: Repository
    issue: Issue
    comment: IssueComment


class PushEvent(BaseModel):
    repository: Repository
    ref: Branch
    after: Sha
