"""The JSON that GitHub sends, in webhook deliveries, from its API and from ``gh pr list``.

Each model declares only the fields that stackqual uses, and ignores the others. The ``as_`` methods
convert a payload to the record that the rest of stackqual works with.
"""

import hashlib
import hmac
import json
from collections.abc import Collection
from typing import Annotated, Literal, TypeVar
from urllib.parse import parse_qs

from pydantic import (
    AliasChoices,
    AliasPath,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)
from pydantic.alias_generators import to_camel

from stackqual.core.errors import GitHubError, StackqualError
from stackqual.core.pulls import Comment, NativeStack, Pull, PullState
from stackqual.core.reviews import Review, ReviewComment
from stackqual.core.text import listed
from stackqual.stacks.declarations.reader import bare_login, with_comments

Sha = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{40}$", to_lower=True)]
Number = Annotated[int, Field(ge=1, lt=2**31)]
Id = Annotated[int, Field(ge=0, lt=2**63)]
Branch = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x20]+$", max_length=600)]
"""The length limit lets a name fit in PostgreSQL's indexes, even at four bytes a character."""
_Model = TypeVar("_Model", bound=BaseModel)


class Account(BaseModel):
    login: str = ""


class Authored(BaseModel):
    user: Account | None = None

    @property
    def author(self) -> str:
        """The author's login, or an empty string if the account was deleted."""
        return self.user.login if self.user else ""


class RepositoryPayload(BaseModel):
    """A repository, as an event mentions it."""

    full_name: str
    private: bool | None = None
    updated_at: AwareDatetime | None = None


class RepositoryDetails(BaseModel):
    """A repository, as the API describes it."""

    private: bool
    default_branch: Branch
    full_name: str = ""
    can_push: bool = Field(False, validation_alias=AliasPath("permissions", "push"))
    """Whether the owner of the token that asked has write access."""


class Installation(BaseModel):
    """An App's installation on a repository."""

    permissions: dict[str, str]
    events: list[str]
    suspended_at: str | None = None


class BaseBranch(BaseModel):
    ref: Branch
    repo: RepositoryPayload | None = None
    """None if the branch was in a fork that has been deleted."""


class HeadBranch(BaseBranch):
    sha: Sha


class StackPosition(BaseModel):
    """A pull's position in one of GitHub's own stacks."""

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
    base: BaseBranch
    head: HeadBranch
    stack: StackPosition | None = None
    """None if the pull is in no stack. A payload without this field says nothing either way."""

    @property
    def reports_stack(self) -> bool:
        return "stack" in self.model_fields_set

    @property
    def native_stack(self) -> NativeStack | None:
        return self.stack.as_native() if self.stack else None

    @property
    def is_merged(self) -> bool:
        return bool(self.merged or self.merged_at)

    def as_pull(self, repo: str) -> Pull:
        state: PullState = "open" if self.state.lower() == "open" else "closed"
        if self.is_merged:
            state = "merged"
        # After a rename, ``repo`` is the old name, and GitHub's payloads use the new one.
        base_repo = self.base.repo.full_name if self.base.repo else repo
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
            from_fork=self.head.repo is None
            or self.head.repo.full_name.lower() != base_repo.lower(),
            # While the pull is open, this field names a test merge.
            landing=self.merge_commit_sha if state == "merged" else None,
        )


class Issue(BaseModel):
    number: Number
    pull_request: dict[str, object] | None = None
    """Present only if the issue is a pull."""


class IssueComment(Authored):
    """A comment on a whole pull or on an issue."""

    id: Id
    body: str | None = None
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime | None = None
    issue_url: str = ""
    author_association: str | None = None

    def as_comment(self) -> Comment:
        return Comment(author=self.author, body=self.body or "")


class ReviewPayload(Authored):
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


class ReviewCommentPayload(Authored):
    """A comment on a line of a pull's diff."""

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
        # The original position is used, because GitHub moves `commit_id` and `line` along with the
        # pull's head, with no event and no new `updated_at`.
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


class ReviewedPull(BaseModel):
    number: Number
    updated_at: AwareDatetime


class ThreadPayload(BaseModel):
    comments: list[ReviewCommentPayload]


class CheckPayload(BaseModel):
    head_sha: Sha
    name: str | None = None
    """None for a check suite."""


class MergeGroupPayload(BaseModel):
    head_sha: Sha
    head_ref: Branch
    base_ref: Branch


class Event(BaseModel):
    action: str = ""
    repository: RepositoryPayload


class PingEvent(BaseModel):
    repository: RepositoryPayload | None = None
    """None in the ping of an App."""


class PullRequestEvent(Event):
    pull_request: PullRequest
    before: Sha | None = None
    """The head that a push replaced."""
    base_before: Branch | None = Field(
        None, validation_alias=AliasPath("changes", "base", "ref", "from")
    )
    """The base branch that an edit replaced."""


class PushEvent(Event):
    ref: Branch
    after: Sha


class CheckEvent(Event):
    check: CheckPayload = Field(validation_alias=AliasChoices("check_run", "check_suite"))
    sender: Account | None = None


class MergeGroupEvent(Event):
    merge_group: MergeGroupPayload


class CommentingEvent(Event):
    """An event about a comment or a review, which may contain findings or commands."""

    body_before: str | None = Field(None, validation_alias=AliasPath("changes", "body", "from"))
    """The text that an edit replaced."""

    @property
    def is_original(self) -> bool:
        """Whether the event has the first version of the text, which all other versions follow."""
        return self.action in ("created", "submitted")


class IssueCommentEvent(CommentingEvent):
    action: str
    issue: Issue
    comment: IssueComment


class ReviewingEvent(CommentingEvent):
    """An event about a review, a comment on a line, or a thread of such comments."""

    pull_request: ReviewedPull


class ReviewEvent(ReviewingEvent):
    review: ReviewPayload


class ReviewCommentEvent(ReviewingEvent):
    comment: ReviewCommentPayload


class ThreadEvent(ReviewingEvent):
    thread: ThreadPayload
    sender: Account | None = None
    updated_at: AwareDatetime | None = None


_EVENTS: dict[str, type[Event | PingEvent]] = {
    "pull_request": PullRequestEvent,
    "push": PushEvent,
    "issue_comment": IssueCommentEvent,
    "pull_request_review": ReviewEvent,
    "pull_request_review_comment": ReviewCommentEvent,
    "pull_request_review_thread": ThreadEvent,
    "check_run": CheckEvent,
    "check_suite": CheckEvent,
    "merge_group": MergeGroupEvent,
    "repository": Event,
    "ping": PingEvent,
}


def signature(secret: str, body: bytes) -> str:
    """Returns the X-Hub-Signature-256 header that GitHub would send with this body."""
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def is_signed(secret: str, body: bytes, header: str) -> bool:
    return hmac.compare_digest(signature(secret, body).encode(), header.encode(errors="replace"))


def json_of(body: bytes) -> bytes:
    """Returns a delivery's JSON, which is the body itself or the ``payload`` field of a form."""
    if not body.lstrip().startswith((b"{", b"[")) and b"&payload=" in b"&" + body:
        return parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    return body


def parse_event(name: str, content: bytes) -> Event | PingEvent | None:
    """Parses a delivery's JSON. Returns None for a kind of event that stackqual does not use."""
    model = _EVENTS.get(name)
    if model in (None, PingEvent):
        try:
            json.loads(content)
        except (ValueError, RecursionError) as error:
            raise StackqualError("The payload is not JSON.") from error
    try:
        return model.model_validate_json(content) if model else None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise StackqualError(f"The payload cannot be read: {where}: {first['msg']}.") from error


def validated(model: type[_Model], answer: object) -> _Model:
    """Returns an answer from the API as a model, or raises GitHubError."""
    try:
        return model.model_validate(answer)
    except ValidationError as error:
        raise GitHubError("GitHub's answer cannot be read; check STACKQUAL_GITHUB_URL.") from error


FIELDS = (
    "number,title,body,state,isDraft,baseRefName,headRefName,headRefOid,isCrossRepository,"
    "mergeCommit,author,comments"
)
"""The fields to request with ``gh pr list --json``."""
SIZE_LIMIT = 256 << 20


class _Commit(BaseModel):
    oid: Sha


class _Author(BaseModel):
    login: str


class _Comment(BaseModel):
    author: _Author | None
    body: str


class _ListedPull(BaseModel):
    """One pull, as ``gh pr list --json`` prints it.

    Most fields are required, because a default could silently lose a prerequisite, or mistake a
    draft or a fork for an ordinary pull.
    """

    model_config = ConfigDict(alias_generator=to_camel)

    number: Number
    title: str = ""
    body: str | None
    state: Annotated[Literal["open", "closed", "merged"], BeforeValidator(lambda s: str(s).lower())]
    is_draft: bool
    base_ref_name: Branch
    head_ref_name: Branch
    head_ref_oid: Sha
    is_cross_repository: bool
    merge_commit: _Commit | None
    author: _Author | None
    comments: list[_Comment] | None
    stack: StackPosition | None = None

    def as_pull(self, repo: str, bots: Collection[str]) -> Pull:
        pull = Pull(
            repo=repo,
            number=self.number,
            title=self.title,
            body=self.body or "",
            author=self.author.login.removeprefix("app/") if self.author else "",
            state=self.state,
            draft=self.is_draft,
            base_branch=self.base_ref_name,
            head_branch=self.head_ref_name,
            head=self.head_ref_oid,
            from_fork=self.is_cross_repository,
            landing=self.merge_commit.oid if self.merge_commit and self.state == "merged" else None,
            native_stack=self.stack.as_native() if self.stack else None,
        )
        comments = [
            Comment(author=c.author.login, body=c.body) for c in self.comments or () if c.author
        ]
        return with_comments(pull, comments, [bare_login(bot) for bot in bots])


_Entries = Annotated[list[_ListedPull], FailFast()]


def read_pull_list(content: bytes, name: str, repo: str, bots: Collection[str] = ()) -> list[Pull]:
    """Parses the output of ``gh pr list --json``. ``name`` names the file in error messages."""
    if len(content) > SIZE_LIMIT:
        raise StackqualError(f"{name} is larger than 256 MiB, the limit for a list of pulls.")
    try:
        text = content.decode("utf-8-sig")
        entries = TypeAdapter(_Entries).validate_json(text)
    except UnicodeDecodeError as error:
        raise StackqualError(
            f"{name} is not UTF-8 (at byte {error.start}); save it as UTF-8. "
            "Windows PowerShell's `>` writes UTF-16."
        ) from error
    except ValidationError as error:
        raise StackqualError(
            f"{name}{_describe_problem(error, text)}. It should contain what "
            f"`gh pr list --state all --limit 5000 --json {FIELDS}` prints."
        ) from error
    pulls: dict[int, Pull] = {}
    for one in entries:
        if pulls.setdefault(one.number, pull := one.as_pull(repo, bots)) != pull:
            raise StackqualError(f"{name} lists pull {one.number} twice, and differently.")
    return list(pulls.values())


def _describe_problem(error: ValidationError, text: str) -> str:
    """Returns the part of the error message that follows the file's name."""
    errors = error.errors(include_input=False)
    message, place = errors[0]["msg"], errors[0]["loc"]
    if not text.strip():
        return " is empty"
    if not text.lstrip().startswith(("[", "{")):
        return f": Invalid JSON, as it starts with {text[:30]!r}"
    if "EOF while parsing" in message:
        return " is cut short"
    if "trailing characters" in message:
        return " has more after its first JSON value; `jq -s flatten` joins several into one list"
    if errors[0]["type"] == "list_type" and not place:
        return " contains one object, not a list of pulls"
    if not place:
        return f": {message}"
    entry, *field = place
    where = f": entry {int(entry) + 1}"
    if missing := [".".join(map(str, f["loc"][1:])) for f in errors if f["type"] == "missing"]:
        return f"{where} lacks {listed(missing, 12)}"
    return ": ".join(filter(None, [where, ".".join(map(str, field)), message]))
