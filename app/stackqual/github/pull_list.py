"""What ``gh pr list --json`` prints."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, FailFast, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from stackqual.domain.comments import bare_login, with_comments
from stackqual.domain.errors import StackqualError
from stackqual.domain.pulls import Comment, Pull
from stackqual.domain.wording import listed
from stackqual.github.payloads import Branch, Number, Sha, StackPlace

FIELDS = (
    "number,title,body,state,isDraft,baseRefName,headRefName,headRefOid,isCrossRepository,"
    "mergeCommit,author,comments"
)
SIZE_LIMIT = 256 << 20


class _Commit(BaseModel):
    oid: Sha


class _Author(BaseModel):
    login: str


class _Comment(BaseModel):
    author: _Author | None
    body: str


class _Listed(BaseModel):
    """A default would quietly lose a prerequisite, or take a draft or a fork for something else."""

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
    stack: StackPlace | None = None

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


_Entries = Annotated[list[_Listed], FailFast()]


def read_pull_list(content: bytes, name: str, repo: str, bots: Collection[str] = ()) -> list[Pull]:
    if len(content) > SIZE_LIMIT:
        raise StackqualError(f"{name} is larger than 256 MiB, the limit for a list of pulls.")
    try:
        text = content.decode("utf-8-sig")
        entries = TypeAdapter(_Entries).validate_json(text)
    except UnicodeDecodeError as error:
        raise StackqualError(
            f"{name} is not UTF-8 (at byte {error.start}); save it so. "
            "Windows PowerShell's `>` writes UTF-16."
        ) from error
    except ValidationError as error:
        raise StackqualError(
            f"{name}{_problem(error, text)}. It should hold what "
            f"`gh pr list --state all --limit 5000 --json {FIELDS}` prints."
        ) from error
    pulls: dict[int, Pull] = {}
    for one in entries:
        if pulls.setdefault(one.number, pull := one.as_pull(repo, bots)) != pull:
            raise StackqualError(f"{name} lists pull {one.number} twice, and differently.")
    return list(pulls.values())


def _problem(error: ValidationError, text: str) -> str:
    """What follows the file's name in the message."""
    faults = error.errors(include_input=False)
    message, place = faults[0]["msg"], faults[0]["loc"]
    if not text.strip():
        return " is empty"
    if not text.lstrip().startswith(("[", "{")):
        return f": Invalid JSON, as it starts with {text[:30]!r}"
    if "EOF while parsing" in message:
        return " is cut short"
    if "trailing characters" in message:
        return " has more after its first JSON value; `jq -s flatten` joins several into one list"
    if faults[0]["type"] == "list_type" and not place:
        return " holds one object, not a list of pulls"
    if not place:
        return f": {message}"
    entry, *field = place
    where = f": entry {int(entry) + 1}"
    if missing := [".".join(map(str, f["loc"][1:])) for f in faults if f["type"] == "missing"]:
        return f"{where} lacks {listed(missing, 12)}"
    return ": ".join(filter(None, [where, ".".join(map(str, field)), message]))
