"""Webhook deliveries. The models take only what is used, and tolerate the rest."""

import hashlib
import hmac
from typing import Annotated, TypeVar
from urllib.parse import parse_qs

from pydantic import (
    AliasChoices,
    AliasPath,
    AwareDatetime,
    BaseModel,
    Field,
    StringConstraints,
    ValidationError,
)

from stackqual.domain.errors import StackqualError
from stackqual.domain.pulls import Comment, NativeStack, Pull, PullState

Sha = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{40}$", to_lower=True)]
Number = Annotated[int, Field(ge=1, lt=2**31)]
Id = Annotated[int, Field(ge=0, lt=2**63)]
Branch = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x20]+$", max_length=600)]
"""Even at four bytes each, so many characters fit in PostgreSQL's indexes."""
M = TypeVar("M", bound=BaseModel)


def signature(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def is_signed(secret: str, body: bytes, header: str) -> bool:
    return hmac.compare_digest(signature(secret, body).encode(), header.encode(errors="replace"))


def json_of(body: bytes) -> bytes:
    """A hook sends JSON, or a form with the JSON in ``payload``."""
    if not body.lstrip().startswith((b"{", b"[")) and b"&payload=" in b"&" + body:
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


class Authored(BaseModel):
    user: Account | None = None

    @property
    def author(self) -> str:
        """Empty for an account that was deleted."""
        return self.user.login if self.user else ""


class Repository(BaseModel):
    full_name: str
    private: bool | None = None
    updated_at: AwareDatetime | None = None


class RepositoryDetails(BaseModel):
    private: bool
    default_branch: Branch


class Event(BaseModel):
    action: str = ""
    repository: Repository


class Editing(Event):
    body_before: str | None = Field(None, validation_alias=AliasPath("changes", "body", "from"))
    """The text that an edit replaced."""


class Base(BaseModel):
    ref: Branch
    repo: Repository | None = None
    """Null when the fork was deleted."""


class Head(Base):
    sha: Sha


class StackPlace(BaseModel):
    id: Id
    position: Number

    def as_native(self) -> NativeStack:
        return NativeStack(id=self.id, position=self.position)


class PullRequest(Authored):
    number: Number
    state: str = "open"
    title: str = ""
    body: str | None = None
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
        # After a rename, GitHub answers for the old name with the new one.
        home = self.base.repo.full_name if self.base.repo else repo
        return Pull(
            repo=repo,
            number=self.number,
            title=self.title,
            body=self.body or "",
            author=self.author,
            state=state,
            draft=self.draft,
            base_branch=self.base.ref,
            head_branch=self.head.ref,
            head=self.head.sha,
            from_fork=self.head.repo is None or self.head.repo.full_name.lower() != home.lower(),
            # While the pull is open, this field holds a test merge.
            landing=self.merge_commit_sha if state == "merged" else None,
        )


class PullRequestEvent(Event):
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


class IssueComment(Authored):
    id: Id
    body: str | None = None
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime | None = None
    issue_url: str = ""
    author_association: str | None = None

    def as_comment(self) -> Comment:
        return Comment(author=self.author, body=self.body or "")


class IssueCommentEvent(Editing):
    action: str
    issue: Issue
    comment: IssueComment


class PushEvent(Event):
    ref: Branch
    after: Sha


class PingEvent(BaseModel):
    repository: Repository | None = None
    """An App's ping has none."""


class Check(BaseModel):
    head_sha: Sha
    name: str | None = None
    """A suite has none."""


class CheckEvent(Event):
    check: Check = Field(validation_alias=AliasChoices("check_run", "check_suite"))
    sender: Account | None = None


class MergeGroup(BaseModel):
    head_sha: Sha
    head_ref: Branch
    base_ref: Branch


class MergeGroupEvent(Event):
    merge_group: MergeGroup
