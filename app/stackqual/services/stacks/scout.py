"""Finds the open pulls that are worth the probe's builds.

One pass over all their commits picks the few to resolve, so a long list of pulls stays cheap.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

from stackqual.domain.blobs import Blobs
from stackqual.domain.errors import NotFoundError
from stackqual.domain.jobs import ScoutRecipe
from stackqual.domain.neighbours import (
    Neighbour,
    Scouted,
    complaints,
    file_names,
    quoted_words,
    words,
)
from stackqual.domain.pulls import Pull
from stackqual.domain.reasons import Code
from stackqual.domain.stack import Layer, Stack
from stackqual.git.additions import added_by_commit, added_text, holds_word
from stackqual.git.changes import difference
from stackqual.git.compose import compose
from stackqual.git.history import History
from stackqual.git.mirror import Mirror
from stackqual.services.context import Context
from stackqual.services.security.approvals import outsiders
from stackqual.services.stacks.stored_stacks import StoredStacks
from stackqual.store import pulls, repositories
from stackqual.store.tables import PullRow

_MOST_NAMES = 60


@dataclass(frozen=True)
class Field:
    """A repository's open pulls, and how to resolve one."""

    mirror: Mirror
    open_pulls: Sequence[Pull]
    resolve: Callable[[Pull], Stack]
    may_run: Callable[[Sequence[Layer]], bool] = lambda layers: True


Fields = Callable[[Stack], AbstractContextManager[Field]]


@contextmanager
def stored_field(context: Context, stack: Stack) -> Iterator[Field]:
    with context.database.read() as session:
        repository = repositories.registered(session, stack.repo)
        stacks = StoredStacks(context, session, repository)
        stacks.bases[stack.target] = stack.base
        rows = pulls.every(session, repository.id, PullRow.state == "open", pulls.IS_PULL)
        stacks.mirror.fetch_commits(
            repository.url, [row.pull.head for row in rows if row.unfetched]
        )

        def may_run(layers: Sequence[Layer]) -> bool:
            # Only a stack with outsiders of its own is sure to be built in a sandbox.
            return all(o.approved_by and stack.outsiders for o in outsiders(context, layers))

        yield Field(stacks.mirror, list(map(pulls.with_history, rows)), stacks.resolve, may_run)


def scout(fields: Fields, blobs: Blobs, recipe: ScoutRecipe) -> Scouted:
    log = blobs.path(recipe.log).read_text("utf-8", "replace") if recipe.log else ""
    with fields(recipe.stack) as field:
        return _Scout(field, recipe.stack).run(recipe, complaints(log))


class _Scout:
    def __init__(self, field: Field, stack: Stack) -> None:
        self.mirror, self.stack = field.mirror, stack
        present = {layer.pull for layer in stack.layers}
        self.others = {
            pull.name: pull
            for pull in field.open_pulls
            if pull.name not in present and self.mirror.has_commit(pull.head)
        }
        self.clashing = {f for r in stack.reasons if r.code is Code.CONFLICT for f in r.files}
        self._resolve, self._may_run = field.resolve, field.may_run
        self._stacks: dict[str, Stack | None] = {}

    def run(self, recipe: ScoutRecipe, errors: list[str]) -> Scouted:
        if not self.others:
            return Scouted()
        wanted = list(self.others) if recipe.everyone else self._hinted(errors)
        found = {n.pull: n for name in wanted if (n := self._neighbour(name))}
        # What a neighbour brings in may be all that was needed.
        below = {name for neighbour in found.values() for name in neighbour.names} - found.keys()
        found |= {n.pull: n for name in below if (n := self._neighbour(name))}
        text = "\n".join(errors)
        blamed = [
            name
            for name in recipe.tried
            if any(PurePosixPath(path).name in text for path in self._paths(name))
        ]
        return Scouted(hinted=tuple(found[name] for name in sorted(found)), blamed=tuple(blamed))

    def _hinted(self, errors: list[str]) -> list[str]:
        names = self._missing_names(errors)
        history = History(self.mirror.path, self.stack.base, [p.head for p in self.others.values()])
        files = file_names(errors)
        telling = {
            commit
            for commit, text, created in added_by_commit(self.mirror, history.parents)
            if names & words(text) or files & created or any(p in text for p in self.clashing)
        }
        hinted = list(self.stack.carried)
        for name, pull in self.others.items():
            near = not telling.isdisjoint(history.reach(pull.head))
            if near and (other := self._stack(name)) and not telling.isdisjoint(other.own_commits):
                hinted.append(name)
        return hinted

    def _missing_names(self, errors: list[str]) -> set[str]:
        """Words of the errors that the change uses or the tool quotes, and the baseline lacks."""
        own, baseline = self.stack.layers[-1], self.stack.baseline
        if not errors or baseline is None:
            return set()
        used = words(added_text(self.mirror, own.merge_base, own.head)) & words("\n".join(errors))
        quoted = quoted_words(errors)
        likeliest = sorted(
            used | quoted, key=lambda word: (word not in used, word not in quoted, word)
        )
        new = {w for w in likeliest[:_MOST_NAMES] if not holds_word(self.mirror, baseline.tree, w)}
        # A comment or a declaration may already mention a name that nothing defines.
        return new if new & used else new | (used & quoted)

    def _stack(self, name: str) -> Stack | None:
        if name not in self._stacks:
            try:
                self._stacks[name] = (
                    self._resolve(self.others[name]) if name in self.others else None
                )
            except NotFoundError:  # Its target is gone.
                self._stacks[name] = None
        return self._stacks[name]

    def _paths(self, name: str) -> tuple[str, ...]:
        other = self._stack(name)
        own = other.layers[-1] if other and other.layers else None
        return difference(self.mirror, own.merge_base, own.head).paths if own else ()

    def _neighbour(self, name: str) -> Neighbour | None:
        """None if it could never be a prerequisite of this pull."""
        other, (*below, own) = self._stack(name), self.stack.layers
        if other is None or not other.layers or other.target != self.stack.target:
            return None
        stands_on = {*other.carried, *(p.pull for p in other.prerequisites if not p.merged)}
        if self.stack.pull in stands_on or other.head == own.head:
            return None
        present = {layer.pull for layer in below}
        layers = tuple(layer for layer in other.layers if layer.pull not in present)
        if not self._may_run(layers):
            return None
        # A rival, which makes the change clash in a new place, would spoil every set it was in.
        conflict = compose(self.mirror, self.stack.base, [*below, *layers, own]).conflict
        if conflict and conflict.layer == own and not self.clashing.issuperset(conflict.files):
            return None
        return Neighbour(pull=name, layers=layers, depth=len(stands_on))
