"""Pull requests, as the stack resolver sees them."""

import re
from collections.abc import Collection, Sequence
from typing import Literal, Protocol

from stackqual.domain.errors import StackqualError
from stackqual.domain.records import Record

MOST_PULLS = 250
"""In one stack."""

PullState = Literal["open", "closed", "merged"]


def pull_name(repo: str, key: int | str) -> str:
    """``owner/name#N`` for a pull, ``owner/name@branch`` for a local branch that stands for one."""
    return f"{repo}#{key}" if isinstance(key, int) else f"{repo}@{key}"


def check_repo_name(repo: str) -> str:
    """The name also becomes a folder's and a URL's, so it is held to GitHub's characters."""
    if not re.fullmatch(r"(?!\.+/)[\w.-]{1,100}/(?!\.+$)[\w.-]{1,100}", repo, re.ASCII):
        raise StackqualError(f"{repo!r} is not a repository name; write it as OWNER/NAME.")
    return repo


def pull_number(repo: str, word: str) -> int | None:
    """From ``N``, ``#N`` or ``owner/name#N``, as a person types a pull of this repository."""
    found = re.fullmatch(rf"(?:(?:{re.escape(repo)})?#)?(\d{{1,10}})", word, re.I)
    return int(found[1]) if found else None


def split_name(name: str) -> tuple[str, str]:
    """The repository, and the pull's key within it: ``#N`` or ``@branch``."""
    repo = re.split("[#@]", name, maxsplit=1)[0]
    return repo, name.removeprefix(repo)


class Comment(Record):
    author: str
    body: str
    trusted: bool = False
    """Whether a configured bot wrote it. Such a comment counts as the pull's author's does."""


class NativeStack(Record):
    """A pull's place in one of GitHub's own stacks."""

    id: int
    position: int
    """1 is the bottom."""


class EdgeEdit(Record):
    pull: str
    action: Literal["add", "remove"]
    by: str
    reason: str = ""


class OwnRange(Record):
    after: str
    """The commit after which the pull's own commits start."""
    by: str


class RunApproval(Record):
    """Lets one head of an outsider's pull run."""

    head: str
    by: str


class Edits(Record):
    """What maintainers have said of a pull. No event from GitHub changes it."""

    edges: tuple[EdgeEdit, ...] = ()
    range: OwnRange | None = None
    run_approvals: tuple[RunApproval, ...] = ()

    def removes(self, name: str) -> bool:
        return any(e.action == "remove" and e.pull.lower() == name.lower() for e in self.edges)


class Pull(Record):
    repo: str
    number: int | None
    """None for a local branch or a merge group."""
    title: str = ""
    body: str = ""
    author: str = ""
    state: PullState = "open"
    draft: bool = False
    base_branch: str
    head_branch: str
    head: str
    from_fork: bool = False
    landing: str | None = None
    """The merge commit, squash commit or rebased tip, once merged."""
    comments: tuple[Comment, ...] = ()
    earlier_heads: tuple[str, ...] = ()
    """Every other head ever recorded, oldest first."""
    earlier_bases: tuple[str, ...] = ()
    """Every other base branch ever recorded."""
    native_stack: NativeStack | None = None
    edits: Edits = Edits()

    @property
    def name(self) -> str:
        return pull_name(self.repo, self.head_branch if self.number is None else self.number)

    @property
    def key(self) -> str:
        return split_name(self.name)[1]

    @property
    def heads(self) -> tuple[str, ...]:
        return (*self.earlier_heads, self.head)

    def once_based_on(self, *branches: str) -> "Pull":
        earlier = {*self.earlier_bases, *branches} - {self.base_branch}
        return self.model_copy(update={"earlier_bases": tuple(sorted(earlier))})

    def succeeding(self, before: "Pull") -> "Pull":
        """This report of the pull, with what is known of it that no report repeats."""
        kept = self.model_copy(update={"edits": before.edits})
        return kept.once_based_on(before.base_branch, *before.earlier_bases)


class Pulls(Protocol):
    """One repository's pulls. Each call is an indexed look-up, never a scan of them all."""

    def named(self, name: str) -> Pull | None:
        """The pull of that name, in any letter case. It may be in another repository."""

    def from_branch(self, branch: str) -> Sequence[Pull]:
        """Pulls in any state whose head is this branch of the repository itself, newest first."""

    def in_native_stack(self, id: int) -> Sequence[Pull]:
        """Pulls in any state that GitHub places in this stack."""

    def with_head(self, commits: Collection[str]) -> Sequence[Pull]:
        """Open pulls that have, or once had, one of these commits as their head."""

    def with_tip_patch(self, patches: Collection[str]) -> Sequence[Pull]:
        """Open pulls with a recorded head whose tip patch id is one of these."""

    def merged_at(self, commits: Collection[str]) -> Sequence[Pull]:
        """Merged pulls whose last head is one of these commits."""

    def sharing(self, commits: Collection[str]) -> Sequence[Pull]:
        """Open pulls that may have one of these commits as their own."""
