"""What a branch's name says of it: that it is long-lived, or that a tool made it for one pull."""

import re
from dataclasses import dataclass

from stackqual.domain.pulls import Pull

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
"""In the message of each commit that ghstack writes to a head or base branch."""


@dataclass(frozen=True)
class PrivateBase:
    """A base branch that only holds what lies beneath one pull. Nothing lands there."""

    tool: str
    target: str | None
    """Where the tool says that the pull lands. If it does not say, only the history shows."""
    submit: str
    """The command that brings all of a stack's branches up to date."""
    prefix: str | None = None
    """What the stack's other branches start with, for a tool that writes no list of them."""


def is_long_lived_name(branch: str) -> bool:
    return _LONG_LIVED.fullmatch(branch) is not None


def private_base(pull: Pull, default_branch: str, message: str = "") -> PrivateBase | None:
    """``message`` is that of the pull's head."""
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
    """With its last slash, or empty."""
    return branch[: branch.rfind("/") + 1]


def listed_trunk(pull: Pull, word: str = "stack") -> str | None:
    """The branch that a stack list ends in, from the newest text that has the word."""
    for text in (*(comment.body for comment in reversed(pull.comments)), pull.body):
        if word in text.lower() and (trunks := _TRUNK.findall(text)):
            return str(trunks[-1])
    return None


def landed_branch(pull: Pull) -> str | None:
    """The branch that `ghstack land` takes the change from, in place of the pull's head."""
    found = _GHSTACK_HEAD.fullmatch(pull.head_branch)
    return f"{found[1]}/orig" if found else None
