"""The folders in which a repository's trees are checked out and built, one after another.

All workers with the same home share a repository's ``TreePool``, through file locks. A work tree is
a numbered folder in the pool. It has the checkout in ``tree``, and these records beside it:

- ``contents.json``: the ``WorkTreeState``.
- ``pristine.json``, ``built.json`` and ``repository.json``: snapshots of the files after the
  checkout, of the files after the build, and of ``.git``.
- ``rebuilt``: the committed files that the build changed.
- ``scratch``: copies of the files that the policy allows gates to change.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from string import digits
from typing import IO

from stackqual.core.builds import Checkout
from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Observation, Status
from stackqual.core.patterns import path_matcher
from stackqual.gates.files import is_folder
from stackqual.git import trees
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, nul_separated
from stackqual.git.work_tree import write_tree_repository
from stackqual_workers import folders
from stackqual_workers.artifacts import BUILD_PATH
from stackqual_workers.caches.cache_folder import CacheFolder
from stackqual_workers.caches.saved_folders import SavedBuilds
from stackqual_workers.machine import Machine, locked, try_lock

Builder = Callable[[Checkout, Path, CacheFolder], Observation]
"""Runs a checkout's build in a folder."""


@dataclass(frozen=True)
class WorkTreeState:
    """The checkout that a work tree contains.

    The state is cleared before each change and written after it, so that a worker that dies in
    between leaves nothing that would be trusted.
    """

    key: str | None = None
    build_key: str | None = None
    tree: str | None = None


class WorkTree:
    """One folder of the pool.

    The caller must hold its lock: exclusively to change the tree, or shared to run commands in it.
    """

    def __init__(self, root: Path, machine: Machine) -> None:
        self.root = root
        self.path = root / "tree"
        self.lock = root / "lock"
        self.saved = SavedBuilds(self.path, machine)
        self._index, self._machine = root / "index", machine

    @property
    def state(self) -> WorkTreeState:
        try:
            recorded = json.loads((self.root / "contents.json").read_bytes())
        except FileNotFoundError:
            return WorkTreeState()
        return WorkTreeState(recorded["key"], recorded["build_key"], recorded["tree"])

    def make(
        self, checkout: Checkout, mirror: Mirror, builder: Builder, *, afresh: bool = False
    ) -> Observation:
        """Checks out the sources and builds them. See ``CacheFolder.fill`` for ``afresh``."""
        result = self._build(checkout, mirror, builder, afresh)
        if result.ok:
            self._finish(checkout, mirror)
        return result

    def restore(self, checkout: Checkout, mirror: Mirror) -> bool:
        """Restores the built checkout without building it. Returns False if that is impossible."""
        state, caches = self.state, CacheFolder(self.path, checkout, self._machine)
        # The .gitattributes of one pull must not decide the bytes that another pull is judged on.
        usable = state.build_key == checkout.build_key and not (
            state.tree != checkout.tree
            and trees.attributes_differ(mirror, checkout.tree, self.path, self._index)
        )
        if usable and self._undo_gate_changes(checkout, mirror) and caches.reset():
            if state.tree and state.tree != checkout.tree:
                self._complete_tree(checkout, mirror, state.tree)
            else:
                self._repair_repository(mirror, checkout)
            return True
        if not (self._load_saved_build(checkout, mirror) and caches.load()):
            return False
        self._write_repository(mirror, checkout.sources, checkout.version)
        self._finish(checkout, mirror)
        return True

    def _build(
        self, checkout: Checkout, mirror: Mirror, builder: Builder, afresh: bool = False
    ) -> Observation:
        self._check_out(checkout, mirror, builder)
        caches = CacheFolder(self.path, checkout, self._machine)
        caches.fill(afresh=afresh)
        if checkout.build is None:
            return Observation(Status.OK)
        result = builder(checkout, self.path, caches)
        if caches.must_repeat():
            self._check_out(checkout, mirror, builder)
            result = builder(checkout, self.path, caches)
            caches.must_repeat()
        caches.save(result)
        if result.ok and checkout.build.incremental:
            self.saved.save(checkout)
        return result

    def _check_out(self, checkout: Checkout, mirror: Mirror, builder: Builder) -> None:
        """Checks out the sources. An incremental build gets them on top of its seed's build."""
        self._record(WorkTreeState())
        if (seed := checkout.seed) is None:
            self._clean_to(mirror, checkout.sources)
        else:
            if not (
                self._load_saved_build(seed, mirror)
                or (result := self._build(seed, mirror, builder)).ok
            ):
                message = f"the layer below built earlier, but fails now: {result.message}"
                raise MachineFaultError(message)
            if self._has_product_of_removed_file(mirror, seed.sources, checkout.sources):
                self._clean_to(mirror, checkout.sources)
            else:
                self._switch(mirror, checkout.sources)
        self._write_repository(mirror, checkout.sources, checkout.version)

    def _has_product_of_removed_file(self, mirror: Mirror, built: str, sources: str) -> bool:
        """Whether a built file is named after a removed one, as ``a.o`` is after ``a.c``.

        Make would consider that file up to date, along with every library that contains it.
        """
        removed = ("diff-tree", "-r", "--no-renames", "--diff-filter=D", "--name-only", "-z")
        paths = os.fsdecode(git(mirror.path, *removed, built, sources)).split("\0")
        if not (stems := set(map(_stem, paths)) - {""}):
            return False
        tracked = {os.fsdecode(path) for _, path in trees.rows_of(mirror, built)}
        made = (
            p for p, entry in self._current_files().items() if not folders.is_folder_entry(entry)
        )
        # automake puts a program's name and a hyphen before that of its object file.
        own = (_stem(path) for path in made if path not in tracked)
        return any(stem in stems or stem.partition("-")[2] in stems for stem in own)

    def _load_saved_build(self, checkout: Checkout, mirror: Mirror) -> bool:
        """Restores a saved incremental build, with the file times that its build system needs."""
        if not self.saved.has(checkout):
            return False
        self._record(WorkTreeState())
        (self.root / "pristine.json").unlink(missing_ok=True)
        if not self.saved.load(checkout):
            return False
        self._index.with_suffix(".lock").unlink(missing_ok=True)  # A killed git leaves its lock.
        self._git(mirror, "read-tree", "--reset", checkout.sources)
        # Without a refresh, git would see each copied file as edited and give it a new time.
        self._git(mirror, "update-index", "-q", "--ignore-submodules", "--refresh")
        return True

    def _finish(self, checkout: Checkout, mirror: Mirror) -> None:
        if checkout.build and _is_sandboxed(checkout):
            self._save_scratch(checkout)
        self._complete_tree(checkout, mirror, checkout.sources)

    def _undo_gate_changes(self, checkout: Checkout, mirror: Mirror) -> bool:
        """Undoes what gates did to the tree. It returns False if they damaged a build product."""
        built, current = folders.load(self.root / "built.json"), self._current_files()
        may_change = path_matcher(checkout.build.scratch if checkout.build else ())
        changed = [p for p, entry in built.items() if current.get(p) != entry and not may_change(p)]
        if changed and not self._untouched_by_build(mirror).issuperset(changed):
            return False
        keep = {path: current[path] for path in built.keys() & current.keys() - set(changed)}
        # The next gate may belong to another pull, which must not inherit even a cache.
        changed_scratch = {p: e for p, e in built.items() if current.get(p) != e and may_change(p)}
        changed_scratch = changed_scratch if _is_sandboxed(checkout) else {}
        folders.prune(
            self.path, current, {p: e for p, e in keep.items() if p not in changed_scratch}
        )
        if changed_scratch and not self._restore_scratch(changed_scratch):
            return False
        if changed:
            return self._restore_from_git(mirror, {path: built[path] for path in changed})
        if changed_scratch:
            folders.save(self.root / "built.json", self._snapshot())
        return True

    def _snapshot(self) -> folders.Snapshot:
        return folders.snapshot(self.path, without=".git")

    def _write_repository(self, mirror: Mirror, tree: str, version: str | None) -> None:
        folders.remove(self.path / ".git")
        write_tree_repository(mirror, tree, version, self.path, index=self._index)
        folders.save(self.root / "repository.json", {tree: folders.snapshot(self.path / ".git")})

    def _repair_repository(self, mirror: Mirror, checkout: Checkout) -> None:
        """Writes ``.git`` again if it changed, since a command without a sandbox can edit it."""
        with suppress(OSError):
            current = is_folder(self.path / ".git") and folders.snapshot(self.path / ".git")
            if json.loads((self.root / "repository.json").read_bytes()) == {checkout.tree: current}:
                return
        self._write_repository(mirror, checkout.tree, checkout.version)

    def _current_files(self) -> folders.Snapshot:
        """Returns a snapshot of the tree.

        If a command has made the tree unreadable, the tree is emptied. Otherwise every later job
        would fail on it.
        """
        self.path.mkdir(exist_ok=True)
        try:
            return self._snapshot()
        except OSError:
            folders.remove(self.path)
            self.path.mkdir()
            return {}

    def _save_scratch(self, checkout: Checkout) -> None:
        """Copies the files that gates may change, so that they can be restored after each gate."""
        assert checkout.build is not None
        current, may_change = self._snapshot(), path_matcher(checkout.build.scratch)
        # Git is about to read the tree, and would wait for ever on a pipe.
        plain = {path: entry for path, entry in current.items() if folders.is_plain_entry(entry)}
        folders.prune(self.path, current, plain)
        folders.remove(saved := self.root / "scratch")
        for path in filter(may_change, plain):
            (saved / path).parent.mkdir(parents=True, exist_ok=True)
            folders.copy_missing(self.path, saved, {path: plain[path]})

    def _restore_scratch(self, files: folders.Snapshot) -> bool:
        if not all(os.path.lexists(self.root / "scratch" / path) for path in files):
            return False
        folders.copy_missing(self.root / "scratch", self.path, files)
        return True

    def _untouched_by_build(self, mirror: Mirror) -> set[str]:
        """Returns the committed files that the build did not change, which git can restore."""
        if not (self.root / "rebuilt").exists():
            return set()
        tracked, rebuilt = self._git(mirror, "ls-files", "-z"), (self.root / "rebuilt").read_bytes()
        return set(os.fsdecode(tracked).split("\0")) - set(os.fsdecode(rebuilt).split("\0"))

    def _restore_from_git(self, mirror: Mirror, files: folders.Snapshot) -> bool:
        """Restores committed files, and returns whether they match their entries in ``files``.

        Their times are restored too, or a gate that runs the build system would build them again.
        """
        state = self.state
        self._record(WorkTreeState())
        self._git(mirror, "checkout-index", "--force", "-z", "--stdin", stdin=nul_separated(files))
        for path, entry in files.items():
            status = (self.path / path).lstat()
            if [status.st_mode, status.st_size] != entry[:2]:
                return False  # The build's inputs left out attributes that now apply.
            os.utime(self.path / path, ns=(entry[2], entry[2]), follow_symlinks=False)
        self._git(mirror, "update-index", "-q", "--ignore-submodules", "--refresh")
        folders.save(self.root / "built.json", self._snapshot())
        self._record(state)
        return True

    def _clean_to(self, mirror: Mirror, tree: str) -> None:
        """Switches to a git tree, keeping only files that are untouched since their checkout.

        ``git clean`` is not used because it misses some files.
        """
        pristine = self.root / "pristine.json"
        folders.prune(self.path, self._current_files(), folders.load(pristine))
        pristine.unlink(missing_ok=True)
        self._switch(mirror, tree)
        folders.save(pristine, self._snapshot())

    def _complete_tree(self, checkout: Checkout, mirror: Mirror, old_tree: str) -> None:
        """Switches from the git tree ``old_tree`` to the full checkout, and records the result.

        A build sees only its ``inputs``, while gates see the whole tree plus the build's products.
        """
        self._record(WorkTreeState())
        if old_tree != checkout.tree:
            tracked = {file.path for file in trees.files(mirror, old_tree)}
            for file in trees.files(mirror, checkout.tree):
                if file.path not in tracked and (self.path / file.path).is_file():
                    raise MachineFaultError(
                        f"{file.path} is both committed and made by the build; "
                        "add it to the build's inputs"
                    )
            trees.carry_over(mirror, old_tree, checkout.tree, self.path, self._index)
        self._repair_repository(mirror, checkout)
        # In a submodule, git would run whatever the build has put in the submodule's configuration.
        edited = ("diff-files", "--ignore-submodules=all", "--name-only", "-z")
        rebuilt = self._git(mirror, *edited) if checkout.build else b""
        (self.root / "rebuilt").write_bytes(rebuilt)
        folders.save(self.root / "built.json", self._snapshot())
        self._record(WorkTreeState(checkout.key, checkout.build_key, checkout.tree))

    def _switch(self, mirror: Mirror, tree: str) -> None:
        self._index.with_suffix(".lock").unlink(missing_ok=True)  # A killed git leaves its lock.
        trees.switch(mirror, tree, self.path, self._index)

    def _git(self, mirror: Mirror, *arguments: str, stdin: bytes = b"") -> bytes:
        env = trees.working_in(self.path, self._index)
        return git(mirror.path, "-C", str(self.path), *arguments, stdin=stdin, env=env)

    def _record(self, state: WorkTreeState) -> None:
        folders.save(self.root / "contents.json", asdict(state))


class TreePool:
    """Hands out a repository's work trees, reusing a build wherever it can."""

    def __init__(
        self,
        root: Path,
        machine: Machine,
        mirror: Mirror,
        builder: Builder,
        pause: Callable[[], None],
    ) -> None:
        """``pause`` sleeps briefly, and raises if the job has been cancelled."""
        (root / "locks").mkdir(parents=True, exist_ok=True)
        self._root, self._machine, self._mirror = root, machine, mirror
        self._builder, self._pause = builder, pause

    @contextmanager
    def build(self, checkout: Checkout, *, afresh: bool) -> Iterator[tuple[Path, Observation]]:
        """Runs the checkout's build, and keeps the tree locked while the caller reads from it."""
        self._mirror.obtain(_tree_ids(checkout), self._pause)
        while True:
            with self._lock(checkout.build_key[:3]), ExitStack() as stack:
                if taken := self._take_spare(checkout, stack, may_wait=True):
                    tree = taken[0]
                    yield tree.path, tree.make(checkout, self._mirror, self._builder, afresh=afresh)
                    return
            self._pause()

    @contextmanager
    def hold(self, checkout: Checkout, *, exclusive: bool, holds_another: bool) -> Iterator[Path]:
        """Locks a tree that has the checkout as its build left it, building it again if needed.

        ``holds_another`` says that the caller has already locked a tree. It must then not wait for
        a tree that merely has the same build, because that may be the tree which it holds.
        """
        self._mirror.obtain(_tree_ids(checkout), self._pause)
        with ExitStack() as stack:
            while (tree := self._try_hold(checkout, exclusive, holds_another, stack)) is None:
                self._pause()
            yield tree.path

    def _try_hold(
        self, checkout: Checkout, exclusive: bool, holds_another: bool, stack: ExitStack
    ) -> WorkTree | None:
        """Makes one attempt for ``hold``. It returns None if the caller should wait and retry."""
        with self._lock(checkout.build_key[:3]):
            with self._lock("pool"):
                trees = self._trees()
                same = [tree for tree in trees if tree.state.key == checkout.key]
                same_build = [tree for tree in trees if tree.state.build_key == checkout.build_key]
                worth_waiting = bool(same_build) and not holds_another
                taken = _take_first(same or same_build, fcntl.LOCK_EX, stack)
                if same and not taken:
                    joined = None if exclusive else _take_first(same, fcntl.LOCK_SH, stack)
                    return joined and joined[0]
                if worth_waiting and not taken:
                    return None
            if not (
                taken := taken or self._take_spare(checkout, stack, may_wait=not holds_another)
            ):
                return None
            tree, lock = taken
            if not tree.restore(checkout, self._mirror):
                result = tree.make(checkout, self._mirror, self._builder)
                if not result.ok:
                    message = f"the tree built earlier, but fails to build now: {result.message}"
                    raise MachineFaultError(message)
            if not exclusive:
                # flock releases the lock for an instant while converting it.
                with self._lock("pool"):
                    fcntl.flock(lock, fcntl.LOCK_SH)
            return tree

    def _take_spare(
        self, checkout: Checkout, stack: ExitStack, *, may_wait: bool
    ) -> tuple[WorkTree, IO[str]] | None:
        """Locks a tree to build in, or returns None if the caller should wait and retry.

        Switching a tree that no job needs is preferred to checking out a new one.
        """
        padding = self._padding(checkout)
        # Without a sandbox, a saved build can be restored only in the folder it was built in.
        for start in () if self._machine.confinement.sandboxed else checkout.chain:
            with self._lock("pool"):
                if with_saved_build := [tree for tree in self._trees() if tree.saved.has(start)]:
                    taken = _take_first(with_saved_build, fcntl.LOCK_EX, stack)
                    # Do not wait for the folder with the target's build, or all pulls would queue
                    # for it. Each folder may build the target once.
                    if taken or (may_wait and start.seed):
                        return taken
        in_use = self._machine.trees_in_use()
        with self._lock("pool"):
            trees = [tree for tree in self._trees() if tree.root.name.lstrip(digits) == padding]
            trees.sort(key=lambda tree: tree.lock.stat().st_mtime_ns)
            spare = [tree for tree in trees if tree.state.tree is None]
            spare += [tree for tree in trees if tree.state.tree not in in_use]
            spare += trees if len(trees) >= self._machine.settings.work_trees else []
            while (taken := _take_first(spare, fcntl.LOCK_EX, stack)) is None:
                numbers = (int(tree.root.name.rstrip("_")) for tree in self._trees())
                spare = [self._tree(f"{1 + max(numbers, default=0):04}{padding}")]
                spare[0].root.mkdir(exist_ok=True)
            return taken

    def _padding(self, checkout: Checkout) -> str:
        """Returns the suffix that gives a tree's path the length ``BUILD_PATH``.

        Only builds with artifacts need a fixed length; see ``artifacts.laid_out``.
        """
        if not (checkout.build and checkout.build.artifacts):
            return ""
        return "_" * (BUILD_PATH - len(os.fsencode(self._tree("0001").path)))

    def _trees(self) -> list[WorkTree]:
        return [self._tree(lock.parent.name) for lock in self._root.glob("*/lock")]

    def _tree(self, name: str) -> WorkTree:
        return WorkTree(self._root / name, self._machine)

    def _lock(self, name: str) -> AbstractContextManager[None]:
        return locked(self._root / "locks" / name, self._pause)


def _is_sandboxed(checkout: Checkout) -> bool:
    return checkout.environment is not None and checkout.environment.sandboxed


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def _tree_ids(checkout: Checkout) -> list[str]:
    return [checkout.tree, *(one.sources for one in checkout.chain)]


def _take_first(
    trees: list[WorkTree], mode: int, stack: ExitStack
) -> tuple[WorkTree, IO[str]] | None:
    """Locks the first tree that is free, and adds its lock to ``stack``."""
    for tree in trees:
        with ExitStack() as attempt:
            lock = attempt.enter_context(tree.lock.open("a"))
            if try_lock(lock, mode):
                os.utime(tree.lock)
                stack.push(attempt.pop_all())
                return tree, lock
    return None
