"""Finds the open pulls that the probe should try as missing prerequisites.

A pull is worth trying if the branch carries it, if it adds a name or a file that the build's errors
mention, or if it touches a file that conflicts. Resolving a pull's stack is slow, so one pass over
the commits of all open pulls first selects the few that need it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from stackqual.context import Context
from stackqual.core.errors import NotFoundError
from stackqual.core.jobs import FindCandidatesRecipe
from stackqual.core.observations import Blobs
from stackqual.core.probe import FoundCandidates, Neighbour
from stackqual.core.pulls import Pull
from stackqual.core.reasons import Code
from stackqual.core.stack import Layer, Stack
from stackqual.db import pulls, repositories
from stackqual.db.tables import PullRow
from stackqual.git.compose import compose
from stackqual.git.diffs import added_by_commit, added_text, contains_word, difference
from stackqual.git.history import History
from stackqual.git.mirror import Mirror
from stackqual.stacks.run_approvals import outsiders
from stackqual.stacks.stored import StoredStacks

_WORD = re.compile(r"[A-Za-z_]\w*")
_QUOTED = re.compile(r"""(?<!\w)[\u2018'"`]([^\u2019'"`\n]{1,200})[\u2019'"`]""")
_ERROR = re.compile(
    r"error|fatal|undefined|undeclared|unresolved|unknown|missing|cannot|not found|no such|no rule",
    re.IGNORECASE,
)
_MOST_LINES = 200
_MOST_NAMES = 60


@dataclass(frozen=True)
class CandidateSource:
    """A repository's open pulls, with callbacks to resolve one and to check that it may run."""

    mirror: Mirror
    open_pulls: Sequence[Pull]
    resolve: Callable[[Pull], Stack]
    may_run: Callable[[Sequence[Layer]], bool] = lambda layers: True


CandidateSources = Callable[[Stack], AbstractContextManager[CandidateSource]]


@contextmanager
def stored_candidates(context: Context, stack: Stack) -> Iterator[CandidateSource]:
    """The open pulls that the service has stored for the stack's repository."""
    with context.database.read() as session:
        repository = repositories.registered(session, stack.repo)
        stacks = StoredStacks(context, session, repository)
        stacks.bases[stack.target] = stack.base
        rows = pulls.select_pulls(session, repository.id, PullRow.state == "open", pulls.IS_PULL)
        stacks.mirror.fetch_commits(
            repository.url, [row.pull.head for row in rows if row.unfetched]
        )

        def may_run(layers: Sequence[Layer]) -> bool:
            # An outsider's code needs a sandbox. This stack's jobs are sure to have one only if the
            # stack already has an outsider.
            return all(o.approved_by and stack.outsiders for o in outsiders(context, layers))

        yield CandidateSource(
            stacks.mirror, list(map(pulls.with_history, rows)), stacks.resolve, may_run
        )


def find_candidates(
    open_source: CandidateSources, blobs: Blobs, recipe: FindCandidatesRecipe
) -> FoundCandidates:
    """Find the probe's candidates for a stack, using the errors in its failed build's log."""
    log = blobs.path(recipe.log).read_text("utf-8", "replace") if recipe.log else ""
    with open_source(recipe.stack) as source:
        return _CandidateSearch(source, recipe.stack).run(recipe, _error_lines(log))


class _CandidateSearch:
    def __init__(self, source: CandidateSource, stack: Stack) -> None:
        self.mirror, self.stack = source.mirror, stack
        in_stack = {layer.pull for layer in stack.layers}
        self.others = {
            pull.name: pull
            for pull in source.open_pulls
            if pull.name not in in_stack and self.mirror.has_commit(pull.head)
        }
        self.conflicting = {f for r in stack.reasons if r.code is Code.CONFLICT for f in r.files}
        self._resolve, self._may_run = source.resolve, source.may_run
        self._stacks: dict[str, Stack | None] = {}

    def run(self, recipe: FindCandidatesRecipe, errors: list[str]) -> FoundCandidates:
        if not self.others:
            return FoundCandidates()
        names_to_try = list(self.others) if recipe.everyone else self._hinted(errors)
        found = {n.pull: n for name in names_to_try if (n := self._neighbour(name))}
        # A candidate's own prerequisite may be all that is missing, so try those separately too.
        below = {name for neighbour in found.values() for name in neighbour.names} - found.keys()
        found |= {n.pull: n for name in below if (n := self._neighbour(name))}
        text = "\n".join(errors)
        blamed = [
            name
            for name in recipe.tried
            if any(PurePosixPath(path).name in text for path in self._paths(name))
        ]
        return FoundCandidates(
            hinted=tuple(found[name] for name in sorted(found)), blamed=tuple(blamed)
        )

    def _hinted(self, errors: list[str]) -> list[str]:
        """The carried pulls, and those that add a missing name or touch a conflicting file."""
        names = self._missing_names(errors)
        history = History(self.mirror.path, self.stack.base, [p.head for p in self.others.values()])
        files = _file_names(errors)
        relevant = {
            commit
            for commit, text, created in added_by_commit(self.mirror, history.parents)
            if names & _identifiers(text)
            or files & created
            or any(p in text for p in self.conflicting)
        }
        hinted = list(self.stack.carried)
        for name, pull in self.others.items():
            has_relevant = not relevant.isdisjoint(history.reachable(pull.head))
            if (
                has_relevant
                and (other := self._stack(name))
                and not relevant.isdisjoint(other.own_commits)
            ):
                hinted.append(name)
        return hinted

    def _missing_names(self, errors: list[str]) -> set[str]:
        """The names that the build probably could not find.

        They are words in the errors that appear nowhere in the baseline, and that the own change
        uses or the errors put in quotes.
        """
        own, baseline = self.stack.layers[-1], self.stack.baseline
        if not errors or baseline is None:
            return set()
        used = _identifiers(added_text(self.mirror, own.merge_base, own.head)) & _identifiers(
            "\n".join(errors)
        )
        quoted = _quoted_words(errors)
        likeliest = sorted(
            used | quoted, key=lambda word: (word not in used, word not in quoted, word)
        )
        new = {
            w for w in likeliest[:_MOST_NAMES] if not contains_word(self.mirror, baseline.tree, w)
        }
        # A comment or a declaration may already mention a name that nothing defines.
        return new if new & used else new | (used & quoted)

    def _stack(self, name: str) -> Stack | None:
        if name not in self._stacks:
            stack = None
            with suppress(NotFoundError):  # The pull's target was deleted.
                stack = self._resolve(self.others[name]) if name in self.others else None
            self._stacks[name] = stack
        return self._stacks[name]

    def _paths(self, name: str) -> tuple[str, ...]:
        other = self._stack(name)
        own = other.layers[-1] if other and other.layers else None
        return difference(self.mirror, own.merge_base, own.head).paths if own else ()

    def _neighbour(self, name: str) -> Neighbour | None:
        """The named pull as a candidate, or None if it could never be a prerequisite."""
        other, (*below, own) = self._stack(name), self.stack.layers
        if other is None or not other.layers or other.target != self.stack.target:
            return None
        depends_on = {*other.carried, *(p.pull for p in other.prerequisites if not p.merged)}
        if self.stack.pull in depends_on or other.head == own.head:
            return None
        in_stack = {layer.pull for layer in below}
        layers = tuple(layer for layer in other.layers if layer.pull not in in_stack)
        if not self._may_run(layers):
            return None
        # A pull that makes the own change conflict in a new file is left out, because every set
        # that included it would fail.
        conflict = compose(self.mirror, self.stack.base, [*below, *layers, own]).conflict
        if conflict and conflict.layer == own and not self.conflicting.issuperset(conflict.files):
            return None
        return Neighbour(pull=name, layers=layers, depth=len(depends_on))


def _identifiers(text: str) -> set[str]:
    return set(_WORD.findall(text))


def _error_lines(log: str) -> list[str]:
    """The lines of a build's log that look like errors, or else its last lines.

    The first line is skipped, because it is the command.
    """
    lines = [line[:1000] for line in log.splitlines()[1:]]
    return [line for line in lines if _ERROR.search(line)][:_MOST_LINES] or lines[-20:]


def _quoted_words(lines: Iterable[str]) -> set[str]:
    """The words in quotes, where compilers and linkers put the name that they could not find."""
    return {
        word for line in lines for quote in _QUOTED.findall(line) for word in _identifiers(quote)
    }


def _file_names(lines: Iterable[str]) -> set[str]:
    """The words that may be file names.

    A missing ``parser.h`` is a hint even where "parser" is an everyday word.
    """
    return {name.rstrip(".") for line in lines for name in re.findall(r"[\w.+-]+", line)}
