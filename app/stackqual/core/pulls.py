"""Pull requests as the stack resolver sees them, and what their branch names reveal."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from stackqual.core.errors import StackqualError
from stackqual.core.records import Record
from stackqual.core.text import split_name

MOST_PULLS = 250
"""The most pulls that one stack may have."""

MERGE_QUEUE_PREFIX = "gh-readonly-queue/"
"""The start of the name of each branch that GitHub's merge queue creates."""

PullState = Literal["open", "closed", "merged"]
_LONG_LIVED = re.compile(
    r"""main|master|trunk|mainline|next|canary|beta|nightly|testing|qa|uat|integration
    | dev|devel|develop|development|prod|production|pre-?prod
    | (?:\w+-)?(?:staging|mainline)
    | (?:releases?|rel|stable|unstable|maint|maintenance|support|lts)
      (?:[/_-](?:\w+[/_-])?v?\d[\w.-]*)?
    | v?\d+(?:\.(?:\d+|x))+(?:[_-](?:stable|maint|dev|lts|release))?""",
    re.I | re.X,
)
_GHSTACK = re.compile(r"gh/[^/]+/\d+/(?:base|next)")
_GHSTACK_HEAD = re.compile(r"(gh/[^/]+/\d+)/head")
_GRAPHITE = re.compile(r"graphite-base/\d+")
_SPR = re.compile(r"(?P<target>.+)\.[a-z0-9_-]*")
_SPR_SIGNATURE = re.compile(r"^Created using (?:jj-)?spr\b", re.M)
_TRUNK = re.compile(r"^[*-] `([^`\s]+)`[ \t\r]*$", re.M)
GHSTACK_MARK = "[ghstack-poisoned]"
"""ghstack puts this in the message of each commit that it writes to a head or base branch."""


class Comment(Record):
    author: str
    body: str
    trusted: bool = False
    """Whether a configured bot wrote it. Such a comment counts like one by the pull's author."""


class NativeStack(Record):
    """A pull's place in one of GitHub's own stacks."""

    id: int
    position: int
    """The position from the bottom, which is 1."""


class EdgeEdit(Record):
    """A prerequisite that a maintainer added or removed."""

    pull: str
    action: Literal["add", "remove"]
    by: str
    reason: str = ""


class OwnRange(Record):
    """A maintainer's statement of which commits are the pull's own."""

    after: str
    """The commit after which the pull's own commits start."""
    by: str


class RunApproval(Record):
    """Permission to run one head of an outsider's pull."""

    head: str
    by: str


class PullEdits(Record):
    """What maintainers have set on a pull. No event from GitHub changes it."""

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
    edits: PullEdits = PullEdits()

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
        """A copy that has these branches among its earlier bases."""
        earlier = {*self.earlier_bases, *branches} - {self.base_branch}
        return self.model_copy(update={"earlier_bases": tuple(sorted(earlier))})

    def succeeding(self, before: "Pull") -> "Pull":
        """This newer version of the pull, with the edits and earlier bases of ``before``.

        GitHub does not report those, so they must be carried over.
        """
        kept = self.model_copy(update={"edits": before.edits})
        return kept.once_based_on(before.base_branch, *before.earlier_bases)


class Pulls(Protocol):
    """One repository's pulls. Each call is an indexed look-up, never a scan of them all."""

    def named(self, name: str) -> Pull | None:
        """The pull with this name, in any letter case. It may be in another repository."""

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


@dataclass(frozen=True)
class PrivateBase:
    """A base branch that a stacking tool made for one pull. Nothing lands on it."""

    tool: str
    target: str | None
    """The branch that the tool says the pull lands on. If None, only the history shows it."""
    submit: str
    """The command that brings all of a stack's branches up to date."""
    prefix: str | None = None
    """The prefix of the stack's other branches, for a tool that does not list them."""


def pull_name(repo: str, key: int | str) -> str:
    """``owner/name#N`` for a pull, ``owner/name@branch`` for a local branch that stands for one."""
    return f"{repo}#{key}" if isinstance(key, int) else f"{repo}@{key}"


def check_repo_name(repo: str) -> str:
    """Allow only GitHub's characters, because the name becomes part of paths and URLs."""
    if not re.fullmatch(r"(?!\.+/)[\w.-]{1,100}/(?!\.+$)[\w.-]{1,100}", repo, re.ASCII):
        raise StackqualError(f"{repo!r} is not a repository name; write it as OWNER/NAME.")
    return repo


def pull_number(repo: str, word: str) -> int | None:
    """The number of a pull of this repository, typed as ``N``, ``#N`` or ``owner/name#N``."""
    found = re.fullmatch(rf"(?:(?:{re.escape(repo)})?#)?(\d{{1,10}})", word, re.I)
    return int(found[1]) if found else None


def is_long_lived_name(branch: str) -> bool:
    return _LONG_LIVED.fullmatch(branch) is not None


def private_base(pull: Pull, default_branch: str, message: str = "") -> PrivateBase | None:
    """Recognise a base branch of ghstack, Graphite or spr.

    ``message`` is the commit message of the pull's head.
    """
    base = pull.base_branch
    if pull.number is None or base == default_branch:
        return None
    if _GHSTACK.fullmatch(base):
        return PrivateBase("ghstack", None, "ghstack")
    if _GRAPHITE.fullmatch(base):
        return PrivateBase("Graphite", listed_trunk(pull, "graphite"), "gt submit --stack")
    # spr names the head PREFIX + TITLE, and the base PREFIX + TARGET + "." + TITLE.
    prefix = folder_of(pull.head_branch)
    if prefix and base.startswith(prefix) and (named := _SPR.fullmatch(base, len(prefix))):
        signed = "spr" in prefix.split("/") or _SPR_SIGNATURE.search(message)
        if signed or named["target"] == default_branch:
            return PrivateBase("spr", named["target"], "spr diff --all", prefix)
    return None


def folder_of(branch: str) -> str:
    """The branch's name up to and including its last slash, or "" if it has none."""
    return branch[: branch.rfind("/") + 1]


def listed_trunk(pull: Pull, word: str = "stack") -> str | None:
    """The branch at the end of a stack list, taken from the newest text that contains ``word``."""
    for text in (*(comment.body for comment in reversed(pull.comments)), pull.body):
        if word in text.lower() and (trunks := _TRUNK.findall(text)):
            return str(trunks[-1])
    return None


def landed_branch(pull: Pull) -> str | None:
    """The branch that `ghstack land` takes the change from, in place of the pull's head."""
    found = _GHSTACK_HEAD.fullmatch(pull.head_branch)
    return f"{found[1]}/orig" if found else None
