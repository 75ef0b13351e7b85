"""What ``gh pr list --json`` prints."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from stackqual.domain.comments import bare_login, with_comments
from stackqual.domain.errors import StackqualError
from stackqual.domain.pulls import Comment, Pull
from stackqual.github.payloads import Account, Branch, Number, Sha, StackPlace

FIELDS = (
    "number,title,body,state,isDraft,baseRefName,headRefName,headRefOid,isCrossRepository,"
    "mergeCommit,author,comments"
)
SIZE_LIMIT = 256 << 20


class _Commit(BaseModel):
    oid: Sha


class _Comment(BaseModel):
    author: Account | None = None
    body: str = ""


class _Listed(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    number: Number
    title: str = ""
    # No default: a list without bodies would quietly lose every declaration.
    body: str | None
    state: Annotated[Literal["open", "closed", "merged"], BeforeValidator(lambda s: str(s).lower())]
    is_draft: bool = False
    base_ref_name: Branch
    head_ref_name: Branch
    head_ref_oid: Sha
    is_cross_repository: bool = False
    merge_commit: _Commit | None = None
    author: Account | None = None
    comments: list[_Comment] | None = None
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


def read_pull_list(content: bytes, name: str, repo: str, bots: Collection[str] = ()) -> list[Pull]:
    if len(content) > SIZE_LIMIT:
        raise StackqualError(f"{name} is larger than 256 MiB, the limit for a list of pulls.")
    try:
        listed = TypeAdapter(list[_Listed]).validate_json(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise StackqualError(f"{name} is not UTF-8 (at byte {error.start}); save it so.") from error
    except ValidationError as error:
        first = error.errors()[0]
        entry, *field = first["loc"] or (None,)
        where = f"entry {entry + 1}: " if isinstance(entry, int) else ""
        where += f"{'.'.join(map(str, field))}: " if field else ""
        raise StackqualError(
            f"{name}: {where}{first['msg']}; it should hold what "
            f"`gh pr list --state all --json {FIELDS}` prints."
        ) from error
    pulls: dict[int, Pull] = {}
    for one in listed:
        if pulls.setdefault(one.number, pull := one.as_pull(repo, bots)) != pull:
            raise StackqualError(f"{name} lists pull {one.number} twice, and differently.")
    return list(pulls.values())
