"""What a glance needs of a pull's stored JSON, remembered so that it is parsed once.

The key is the digest of that JSON, which every request reads anew. So nothing is ever invalidated,
and nothing is out of date, whichever process wrote last.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

from stackqual.domain.decisions import Approvals
from stackqual.domain.document import is_ready
from stackqual.domain.facts import Inputs
from stackqual.domain.pulls import pull_name
from stackqual.domain.reasons import Code
from stackqual.domain.records import Record
from stackqual.domain.turns import Brief, Turn, turn_of, unmerged
from stackqual.services.judging.documents import own_approvals

_MOST_REMEMBERED = 20_000
_OF_STACK = ("pull", "draft", "unresolved", "baseline", "candidate", "prerequisites")


class Listed(Record):
    repo: str
    number: int | None
    title: str
    author: str
    draft: bool
    head_branch: str
    head: str


@dataclass(frozen=True)
class Summary:
    pull: Listed
    name: str
    target: str | None = None
    base: str | None = None
    change: str | None = None
    below: tuple[str, ...] = ()
    undeclared: tuple[str, ...] = ()


@dataclass(frozen=True)
class Position:
    """The parts of a pull's present document that depend on other rows, and so may change."""

    requalification_due: bool
    approvals: Approvals
    ready: bool
    turn: Turn


@dataclass
class _Memo:
    summary: Summary | None = None
    position: Position | None = None


@lru_cache(maxsize=_MOST_REMEMBERED)
def _memo(digest: bytes) -> _Memo:
    return _Memo()


class Stored:
    """One pull's JSON, with that of its newest qualification if it is open and has one."""

    def __init__(self, pull: str, inputs: str | None, judgement: str | None) -> None:
        self._texts = pull, inputs or "", judgement or ""
        self._memo = _memo(hashlib.sha256("\0".join(self._texts).encode()).digest())
        self.summary = self._memo.summary = self._memo.summary or self._summarised()

    def position(self, due: bool, approvers: tuple[str, ...]) -> Position:
        last = self._memo.position
        if last and (last.requalification_due, last.approvals.by) == (due, approvers):
            return last
        stack, brief = self._inputs.stack, self._brief
        approvals = own_approvals(self._inputs, brief.state, approvers)
        ready = is_ready(stack, brief.verdict, due, approvals)
        known = {name: getattr(stack, name) for name in _OF_STACK}
        turn = turn_of(brief.model_copy(update=known | {"approvals": approvals, "ready": ready}))
        found = self._memo.position = Position(due, approvals, ready, turn)
        return found

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs.model_validate_json(self._texts[1])

    @cached_property
    def _brief(self) -> Brief:
        return Brief.model_validate_json(self._texts[2])

    def _summarised(self) -> Summary:
        pull = Listed.model_validate_json(self._texts[0])
        name = pull_name(pull.repo, pull.number or pull.head_branch)
        if not self._texts[1]:
            return Summary(pull, name)
        stack = self._inputs.stack
        probed = (r.pulls for r in self._brief.reasons if r.code is Code.MISSING_PREREQUISITES)
        below, undeclared = tuple(unmerged(stack)), tuple(chain(stack.carried, *probed))
        return Summary(pull, name, stack.target, stack.base, stack.change, below, undeclared)
