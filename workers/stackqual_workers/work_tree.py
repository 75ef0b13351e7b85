"""One folder in which trees are checked out and built, one after another."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from stackqual.domain.builds import Checkout
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.globs import path_matcher
from stackqual.domain.observations import Observation, Status
from stackqual.gates.links import is_folder
from stackqual.git import trees
from stackqual.git.drift import separated
from stackqual.git.mirror import Mirror
from stackqual.git.program import git
from stackqual.git.tree_repository import write_tree_repository
from stackqual_workers import folders
from stackqual_workers.caches.cache_folder import CacheFolder
from stackqual_workers.caches.saved_builds import SavedBuilds
from stackqual_workers.machine import Machine

Builder = Callable[[Checkout, Path, CacheFolder], Observation]
"""Runs a checkout's build in a folder."""


@dataclass(frozen=True)
class Contents:
    """Written only once it is true, so a worker that dies leaves nothing to be trusted."""

    key: str | None = None
    build_key: str | None = None
    tree: str | None = None


class WorkTree:
    """The caller holds its lock: alone to change it, or shared to run commands in it."""

    def __init__(self, root: Path, machine: Machine) -> None:
        self.root = root
        self.path = root / "tree"
        self.lock = root / "lock"
        self.saved = SavedBuilds(self.path, machine)
        self._index, self._machine = root / "index", machine

    @property
    def contents(self) -> Contents:
        try:
            recorded = json.loads((self.root / "contents.json").read_bytes())
        except FileNotFoundError:
            return Contents()
        return Contents(recorded["key"], recorded["build_key"], recorded["tree"])

    def make(
        self, checkout: Checkout, mirror: Mirror, builder: Builder, *, afresh: bool = False
    ) -> Observation:
        """Check the sources out and build them. ``afresh`` is for ``CacheFolder.fill``."""
        made = self._build(checkout, mirror, builder, afresh)
        if made.ok:
            self._finish(checkout, mirror)
        return made

    def restore(self, checkout: Checkout, mirror: Mirror) -> bool:
        """Get back to the checkout without building, if that can be done."""
        contents, caches = self.contents, CacheFolder(self.path, checkout, self._machine)
        # One pull's attributes must not decide the bytes of a file that another is judged on.
        usable = contents.build_key == checkout.build_key and not (
            contents.tree != checkout.tree
            and trees.converts_anew(mirror, checkout.tree, self.path, self._index)
        )
        if usable and self._tidy(checkout, mirror) and caches.reset():
            if contents.tree and contents.tree != checkout.tree:
                self._complete(checkout, mirror, contents.tree)
            else:
                self._repair_repository(mirror, checkout)
            return True
        if not (self._load(checkout, mirror) and caches.load()):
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
        made = builder(checkout, self.path, caches)
        if caches.must_repeat():
            self._check_out(checkout, mirror, builder)
            made = builder(checkout, self.path, caches)
            caches.must_repeat()
        caches.save(made)
        if made.ok and checkout.build.incremental:
            self.saved.save(checkout)
        return made

    def _check_out(self, checkout: Checkout, mirror: Mirror, builder: Builder) -> None:
        self._record(Contents())
        if (seed := checkout.seed) is None:
            self._clean_to(mirror, checkout.sources)
        else:
            if not (self._load(seed, mirror) or (made := self._build(seed, mirror, builder)).ok):
                message = f"the layer below built before, and does not now: {made.message}"
                raise MachineFaultError(message)
            if self._outlives_its_source(mirror, seed.sources, checkout.sources):
                self._clean_to(mirror, checkout.sources)
            else:
                self._switch(mirror, checkout.sources)
        self._write_repository(mirror, checkout.sources, checkout.version)

    def _outlives_its_source(self, mirror: Mirror, built: str, sources: str) -> bool:
        """Whether a built file is named after one that is removed, as ``a.o`` is after ``a.c``.

        Make would take it, and each library that holds it, for up to date.
        """
        removed = ("diff-tree", "-r", "--no-renames", "--diff-filter=D", "--name-only", "-z")
        paths = os.fsdecode(git(mirror.path, *removed, built, sources)).split("\0")
        if not (stems := set(map(_stem, paths)) - {""}):
            return False
        tracked = {os.fsdecode(path) for _, path in trees.rows_of(mirror, built)}
        made = (p for p, entry in self._present().items() if not folders.is_folder(entry))
        # automake puts a program's name and a hyphen before that of its object file.
        own = (_stem(path) for path in made if path not in tracked)
        return any(stem in stems or stem.partition("-")[2] in stems for stem in own)

    def _load(self, checkout: Checkout, mirror: Mirror) -> bool:
        """Put back an incremental build, with the times by which its build system goes."""
        if not self.saved.has(checkout):
            return False
        self._record(Contents())
        (self.root / "pristine.json").unlink(missing_ok=True)
        if not self.saved.load(checkout):
            return False
        self._index.with_suffix(".lock").unlink(missing_ok=True)  # left by a killed git
        self._git(mirror, "read-tree", "--reset", checkout.sources)
        # Or git would take each copied file for edited, and write it again with a new time.
        self._git(mirror, "update-index", "-q", "--ignore-submodules", "--refresh")
        return True

    def _finish(self, checkout: Checkout, mirror: Mirror) -> None:
        if checkout.build and _is_sandboxed(checkout):
            self._keep_scratch(checkout)
        self._complete(checkout, mirror, checkout.sources)

    def _tidy(self, checkout: Checkout, mirror: Mirror) -> bool:
        """Undo what gates have done. False if one changed or removed what the build made."""
        built, present = folders.load(self.root / "built.json"), self._present()
        may_change = path_matcher(checkout.build.scratch if checkout.build else ())
        changed = [p for p, entry in built.items() if present.get(p) != entry and not may_change(p)]
        if changed and not self._unbuilt(mirror).issuperset(changed):
            return False
        keep = {path: present[path] for path in built.keys() & present.keys() - set(changed)}
        # The next gate may be another pull's, which must not inherit even a cache.
        spoilt = {p: e for p, e in built.items() if present.get(p) != e and may_change(p)}
        spoilt = spoilt if _is_sandboxed(checkout) else {}
        folders.prune(self.path, present, {p: e for p, e in keep.items() if p not in spoilt})
        if spoilt and not self._put_scratch_back(spoilt):
            return False
        if changed:
            return self._put_back(mirror, {path: built[path] for path in changed})
        if spoilt:
            folders.save(self.root / "built.json", self._snapshot())
        return True

    def _snapshot(self) -> folders.Snapshot:
        return folders.snapshot(self.path, without=".git")

    def _write_repository(self, mirror: Mirror, tree: str, version: str | None) -> None:
        folders.remove(self.path / ".git")
        write_tree_repository(mirror, tree, version, self.path, index=self._index)
        folders.save(self.root / "repository.json", {tree: folders.snapshot(self.path / ".git")})

    def _repair_repository(self, mirror: Mirror, checkout: Checkout) -> None:
        """Without a sandbox, a command can write to ``.git``. The next one must not see that."""
        with suppress(OSError):
            present = is_folder(self.path / ".git") and folders.snapshot(self.path / ".git")
            if json.loads((self.root / "repository.json").read_bytes()) == {checkout.tree: present}:
                return
        self._write_repository(mirror, checkout.tree, checkout.version)

    def _present(self) -> folders.Snapshot:
        """A tree that a command has made unreadable is given up, or it would stop every job."""
        self.path.mkdir(exist_ok=True)
        try:
            return self._snapshot()
        except OSError:
            folders.remove(self.path)
            self.path.mkdir()
            return {}

    def _keep_scratch(self, checkout: Checkout) -> None:
        assert checkout.build is not None
        present, may_change = self._snapshot(), path_matcher(checkout.build.scratch)
        # Git is about to read the tree, and would wait for ever on a pipe.
        plain = {path: entry for path, entry in present.items() if folders.is_plain(entry)}
        folders.prune(self.path, present, plain)
        folders.remove(kept := self.root / "scratch")
        for path in filter(may_change, plain):
            (kept / path).parent.mkdir(parents=True, exist_ok=True)
            folders.copy_missing(self.path, kept, {path: plain[path]})

    def _put_scratch_back(self, files: folders.Snapshot) -> bool:
        if not all(os.path.lexists(self.root / "scratch" / path) for path in files):
            return False
        folders.copy_missing(self.root / "scratch", self.path, files)
        return True

    def _unbuilt(self, mirror: Mirror) -> set[str]:
        """The committed files that the build left alone, which git can therefore give back."""
        if not (self.root / "rebuilt").exists():
            return set()
        tracked, rebuilt = self._git(mirror, "ls-files", "-z"), (self.root / "rebuilt").read_bytes()
        return set(os.fsdecode(tracked).split("\0")) - set(os.fsdecode(rebuilt).split("\0"))

    def _put_back(self, mirror: Mirror, files: folders.Snapshot) -> bool:
        """With their times, or a gate that runs the build system would find work to do."""
        contents = self.contents
        self._record(Contents())
        self._git(mirror, "checkout-index", "--force", "-z", "--stdin", stdin=separated(files))
        for path, entry in files.items():
            status = (self.path / path).lstat()
            if [status.st_mode, status.st_size] != entry[:2]:
                return False  # The build's inputs left out attributes that now apply.
            os.utime(self.path / path, ns=(entry[2], entry[2]), follow_symlinks=False)
        self._git(mirror, "update-index", "-q", "--ignore-submodules", "--refresh")
        folders.save(self.root / "built.json", self._snapshot())
        self._record(contents)
        return True

    def _clean_to(self, mirror: Mirror, tree: str) -> None:
        """Keep only files untouched since they were checked out: ``git clean`` misses some."""
        pristine = self.root / "pristine.json"
        folders.prune(self.path, self._present(), folders.load(pristine))
        pristine.unlink(missing_ok=True)
        self._switch(mirror, tree)
        folders.save(pristine, self._snapshot())

    def _complete(self, checkout: Checkout, mirror: Mirror, present: str) -> None:
        """A build sees only its ``inputs``; gates see the whole tree around its products."""
        self._record(Contents())
        if present != checkout.tree:
            tracked = {file.path for file in trees.files(mirror, present)}
            for file in trees.files(mirror, checkout.tree):
                if file.path not in tracked and (self.path / file.path).is_file():
                    raise MachineFaultError(
                        f"{file.path} is both committed and made by the build; "
                        "add it to the build's inputs"
                    )
            trees.carry_over(mirror, present, checkout.tree, self.path, self._index)
        self._repair_repository(mirror, checkout)
        # In a submodule, git would run whatever the build has put in that one's configuration.
        edited = ("diff-files", "--ignore-submodules=all", "--name-only", "-z")
        rebuilt = self._git(mirror, *edited) if checkout.build else b""
        (self.root / "rebuilt").write_bytes(rebuilt)
        folders.save(self.root / "built.json", self._snapshot())
        self._record(Contents(checkout.key, checkout.build_key, checkout.tree))

    def _switch(self, mirror: Mirror, tree: str) -> None:
        self._index.with_suffix(".lock").unlink(missing_ok=True)  # left by a killed git
        trees.switch(mirror, tree, self.path, self._index)

    def _git(self, mirror: Mirror, *arguments: str, stdin: bytes = b"") -> bytes:
        env = trees.working_in(self.path, self._index)
        return git(mirror.path, "-C", str(self.path), *arguments, stdin=stdin, env=env)

    def _record(self, contents: Contents) -> None:
        folders.save(self.root / "contents.json", asdict(contents))


def _is_sandboxed(checkout: Checkout) -> bool:
    return checkout.environment is not None and checkout.environment.sandboxed


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0]
