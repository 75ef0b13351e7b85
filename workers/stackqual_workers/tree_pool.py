"""A repository's work trees, shared by every worker on the machine through file locks."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from string import digits
from typing import IO

from stackqual.domain.builds import Checkout
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.observations import Observation
from stackqual.git.mirror import Mirror
from stackqual_workers.artifacts import BUILD_PATH
from stackqual_workers.locks import locked, try_lock
from stackqual_workers.machine import Machine
from stackqual_workers.work_tree import Builder, WorkTree


class TreePool:
    def __init__(
        self,
        root: Path,
        machine: Machine,
        mirror: Mirror,
        builder: Builder,
        pause: Callable[[], None],
    ) -> None:
        """``pause`` waits a moment, and raises if the job has been cancelled."""
        (root / "locks").mkdir(parents=True, exist_ok=True)
        self._root, self._machine, self._mirror = root, machine, mirror
        self._builder, self._pause = builder, pause

    @contextmanager
    def build(self, checkout: Checkout, *, afresh: bool) -> Iterator[tuple[Path, Observation]]:
        """Build it again, and keep the folder locked while the caller collects from it."""
        self._mirror.obtain(trees_of(checkout), self._pause)
        while True:
            with self._turn(checkout.build_key[:3]), ExitStack() as held:
                if taken := self._take_spare(checkout, held, may_wait=True):
                    tree = taken[0]
                    yield tree.path, tree.make(checkout, self._mirror, self._builder, afresh=afresh)
                    return
            self._pause()

    @contextmanager
    def hold(self, checkout: Checkout, *, alone: bool, holding: bool) -> Iterator[Path]:
        """The checkout as its build left it, made again if it is no longer here.

        ``holding`` says that the caller has another tree already, and so must not wait for one
        that only shares this build: it may be that very tree.
        """
        self._mirror.obtain(trees_of(checkout), self._pause)
        with ExitStack() as held:
            while (tree := self._try_hold(checkout, alone, holding, held)) is None:
                self._pause()
            yield tree.path

    def _try_hold(
        self, checkout: Checkout, alone: bool, holding: bool, held: ExitStack
    ) -> WorkTree | None:
        with self._turn(checkout.build_key[:3]):
            with self._turn("pool"):
                trees = self._trees()
                same = [tree for tree in trees if tree.contents.key == checkout.key]
                near = [tree for tree in trees if tree.contents.build_key == checkout.build_key]
                worth_waiting = bool(near) and not holding
                taken = _take_first(same or near, fcntl.LOCK_EX, held)
                if same and not taken:
                    joined = None if alone else _take_first(same, fcntl.LOCK_SH, held)
                    return joined and joined[0]
                if worth_waiting and not taken:
                    return None
            if not (taken := taken or self._take_spare(checkout, held, may_wait=not holding)):
                return None
            tree, lock = taken
            if not tree.restore(checkout, self._mirror):
                made = tree.make(checkout, self._mirror, self._builder)
                if not made.ok:
                    raise MachineFaultError(f"it built before, and does not now: {made.message}")
            if not alone:
                with self._turn("pool"):  # flock lets go for an instant while it converts
                    fcntl.flock(lock, fcntl.LOCK_SH)
            return tree

    def _take_spare(
        self, checkout: Checkout, held: ExitStack, *, may_wait: bool
    ) -> tuple[WorkTree, IO[str]] | None:
        """Switch a tree that nobody needs rather than check out a new one. None means to wait."""
        padding = self._padding(checkout)
        # With no sandbox, a saved build can be put back only in the folder that it was made in.
        for start in () if self._machine.confinement.sandboxed else checkout.chain:
            with self._turn("pool"):
                if holders := [tree for tree in self._trees() if tree.saved.has(start)]:
                    taken = _take_first(holders, fcntl.LOCK_EX, held)
                    # Each folder may build the target once, or all pulls would queue for one.
                    if taken or (may_wait and start.seed):
                        return taken
        in_use = self._machine.trees_in_use()
        with self._turn("pool"):
            trees = [tree for tree in self._trees() if tree.root.name.lstrip(digits) == padding]
            trees.sort(key=lambda tree: tree.lock.stat().st_mtime_ns)
            spare = [tree for tree in trees if tree.contents.tree is None]
            spare += [tree for tree in trees if tree.contents.tree not in in_use]
            spare += trees if len(trees) >= self._machine.settings.work_trees else []
            while (taken := _take_first(spare, fcntl.LOCK_EX, held)) is None:
                numbers = (int(tree.root.name.rstrip("_")) for tree in self._trees())
                spare = [self._tree(f"{1 + max(numbers, default=0):04}{padding}")]
                spare[0].root.mkdir(exist_ok=True)
            return taken

    def _padding(self, checkout: Checkout) -> str:
        """Artifacts are built in a path of one length, whatever the home; see ``laid_out``."""
        if not (checkout.build and checkout.build.artifacts):
            return ""
        return "_" * (BUILD_PATH - len(os.fsencode(self._tree("0001").path)))

    def _trees(self) -> list[WorkTree]:
        return [self._tree(lock.parent.name) for lock in self._root.glob("*/lock")]

    def _tree(self, name: str) -> WorkTree:
        return WorkTree(self._root / name, self._machine)

    def _turn(self, name: str) -> AbstractContextManager[None]:
        return locked(self._root / "locks" / name, self._pause)


def trees_of(checkout: Checkout) -> list[str]:
    return [checkout.tree, *(one.sources for one in checkout.chain)]


def _take_first(
    trees: list[WorkTree], mode: int, held: ExitStack
) -> tuple[WorkTree, IO[str]] | None:
    for tree in trees:
        with ExitStack() as attempt:
            lock = attempt.enter_context(tree.lock.open("a"))
            if try_lock(lock, mode):
                os.utime(tree.lock)
                held.push(attempt.pop_all())
                return tree, lock
    return None
