"""A work tree's ``{cache}``: filled before a build, saved after it, and reset after each gate.

A build saves its caches under its own scope, which is the target and the pulls in its tree. It
reads that scope and those of the layers below it, so nothing reaches a pull that is not above it.
"""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path

from stackqual.domain.builds import COMPILER_CACHES, Checkout
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual.gates.links import is_folder, make_folder
from stackqual.settings import Settings
from stackqual.store.saved_folders import Listing, State, build_caches
from stackqual_workers import folders
from stackqual_workers.caches import tools
from stackqual_workers.caches.copies import WorkingCopy, added, merged
from stackqual_workers.caches.headers import HeaderWatch
from stackqual_workers.caches.unseen_reads import names_with_unseen_reads
from stackqual_workers.machine import Machine

log = logging.getLogger(__name__)

_COMPILERS_SHARE = 0.25
"""Of the size limit, for one compiler cache. Its spare copy takes as much again."""


def cache_of(tree: Path, settings: Settings) -> Path | None:
    """The caches of the build in that tree, if it is a work tree and the build has any."""
    cache = tree.with_name("cache")
    return cache if tree.is_relative_to(settings.home / "trees") and is_folder(cache) else None


class CacheFolder:
    def __init__(self, tree: Path, checkout: Checkout, machine: Machine) -> None:
        self._tree, self._checkout, self._machine = tree, checkout, machine
        self._path, self._records = tree.with_name("cache"), tree.with_name("cache-records")
        self._store, self._limit = build_caches(machine.settings), machine.settings.cache_bytes
        build = checkout.build
        self._names = list(dict.fromkeys(build.caches)) if build else []
        self._search = (machine.env | (build.env if build else {}))["PATH"]
        self._below: dict[str, Listing] = {}
        self._started_from: dict[str, State] = {}
        self._headers: HeaderWatch | None = None
        self._uncached: set[str] = set()

    def fill(self, *, afresh: bool) -> None:
        """``afresh`` leaves out what this scope saved, in case that is why a build has failed."""
        self._lay_out()
        for name in self._names:
            with self._store.in_use():
                *lower, own = (self._store.read(key) for key in self._keys(name))
                below = [state for state in lower if state]
                states = [*below, own] if own and not afresh else below
                if name in COMPILER_CACHES:
                    self._fill_compilers(name, below, states)
                elif states:
                    # Its files may depend on each other, so it is one that a build left whole.
                    latest = max(reversed(states), key=lambda state: state.notes["changed"])
                    if self._restore(name, latest.files):
                        self._started_from[name] = latest
                else:
                    self._restore(name, {})

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """For the build, whose other variables are ``env``. Those of its policy win."""
        assert self._checkout.build is not None
        found = tools.build_variables(
            programs := tools.installed(self._names, self._search),
            env,
            int(min(self._limit * _COMPILERS_SHARE, 1 << 50)),
            self._headers.salt if self._headers else "",
            None if self._machine.confinement.sandboxed else self._tree,
        )
        if programs:
            self._uncached |= names_with_unseen_reads(self._tree)
            found |= tools.leaving_out(self._uncached)
        own = self._checkout.build.env.keys() - {tools.SALTED}
        return {name: value for name, value in found.items() if name not in own}

    def must_repeat(self) -> bool:
        """Whether the build that has just ended may have been given a stale object file."""
        if not tools.installed(self._names, self._search):
            return False
        generated = names_with_unseen_reads(self._tree) - self._uncached
        self._uncached |= generated
        has_new_header = self._headers is not None and self._headers.must_repeat()
        return has_new_header or bool(generated)

    def save(self, made: Observation) -> None:
        for name in self._names:
            # A build that was killed may have left a file half written.
            if made.status in (Status.OK, Status.FAILED):
                try:
                    with self._store.in_use():
                        self._save(name, made)
                except OSError as error:  # The next build takes longer, and is as right.
                    log.warning("Cache %s could not be saved: %s", name, error)
                    self._copy(name).record.unlink(missing_ok=True)
            if name in COMPILER_CACHES:
                self._give_up_copy(name)
        if self._names:
            self._store.limit(size=self._limit)

    def reset(self) -> bool:
        """Undo what gates have written. False if the store has lost a file that they changed."""
        with suppress(OSError):
            for name in self._names:
                with self._store.in_use():
                    copy = self._copy(name)
                    if (files := copy.recorded()) is None or not copy.restore(files):
                        return False
            return True
        return False

    def load(self) -> bool:
        """The caches as this checkout's build left them, wherever on this machine it ran."""
        self._lay_out()
        for name in self._names:
            with self._store.in_use():
                is_compilers = name in COMPILER_CACHES
                state = State({}) if is_compilers else self._store.read(self._built_key(name))
                if state is None or not self._restore(name, state.files):
                    return False
        return True

    def _lay_out(self) -> None:
        folders.remove(self._tree.with_name(".cargo"))
        if not self._names:
            folders.remove(self._path)
            return
        make_folder(self._path)
        self._records.mkdir(exist_ok=True)
        for other in set(os.listdir(self._path)) - set(self._names):
            folders.remove(self._path / other)
        tools.write_scripts(self._path / tools.SCRIPTS, self._names, self._search)
        if "cargo" in self._names and not self._machine.confinement.sandboxed:
            # With a new home, Cargo finds the user's settings only in a folder above the tree.
            usual = Path(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo")).resolve()
            if not any(usual == (folder / ".cargo").resolve() for folder in self._tree.parents):
                self._tree.with_name(".cargo").symlink_to(usual)

    def _fill_compilers(self, name: str, below: list[State], states: list[State]) -> None:
        """Each entry of a compiler cache stands alone, so those of all the layers are merged."""
        self._below[name] = reduce(merged, (state.files for state in below), Listing())
        files = merged(self._below[name], states[-1].files) if states else {}
        self._take_spare(name)
        if not self._restore(name, files):
            self._below[name] = {}
        if name == "ccache" and tools.installed([name], self._search):
            self._headers = HeaderWatch(self._tree, [state.notes for state in states])

    def _restore(self, name: str, files: Listing) -> bool:
        """If that cannot be done, the folder is left empty."""
        copy = self._copy(name)
        with suppress(OSError):
            if copy.restore(files):
                return True
        folders.remove(copy.folder)
        copy.restore({})
        return False

    def _save(self, name: str, made: Observation) -> None:
        assert self._checkout.cache is not None
        copy, keys = self._copy(name), self._keys(name)
        state = State(copy.read())
        if not self._limit or _bytes_in(copy.folder) > self._limit:
            return
        if name in COMPILER_CACHES:
            state.files = added(self._below[name], state.files)
            if name == "ccache" and self._headers:
                state.notes = self._headers.notes(finished=made.ok)
        else:
            start = self._started_from.get(name)
            is_same = start and not added(start.files, state.files)
            state.notes = start.notes if start and is_same else {"changed": time.time_ns()}
        copy.store_contents(state.files)
        if made.ok and name not in COMPILER_CACHES:
            self._store.write(self._built_key(name), state)
        if self._checkout.cache.kept:
            self._store.write(keys[-1], state)
        for key in reversed(keys):  # The target's serves the most builds, so it goes last.
            self._store.mark_used(key)

    def _take_spare(self, name: str) -> None:
        copy, spare = self._copy(name), self._records / "spare"
        folders.remove(spare)
        with suppress(OSError):
            self._spare(name).rename(spare)
            folders.remove(copy.folder)
            (spare / "files").rename(copy.folder)
            (spare / "record").replace(copy.record)

    def _give_up_copy(self, name: str) -> None:
        """Gates do without a compiler cache, so that not every work tree holds a copy of one."""
        copy, spare = self._copy(name), self._records / "spare"
        folders.remove(spare)
        with suppress(OSError), self._store.in_use():
            spare.mkdir()
            (spare / "size").write_text(str(_bytes_in(copy.folder)))
            copy.folder.rename(spare / "files")
            copy.record.rename(spare / "record")
            self._store.spares.mkdir(exist_ok=True)
            spare.rename(self._spare(name))
        folders.remove(spare)
        self._restore(name, {})

    def _copy(self, name: str) -> WorkingCopy:
        return WorkingCopy(self._store, self._path / name, self._records / f"{name}.json")

    def _keys(self, name: str) -> list[str]:
        """Of the target's scope, of each layer's below, and last of this build's own."""
        checkout, scope = self._checkout, self._checkout.cache
        assert scope is not None
        # A pull that is judged by its own policy runs its own command on the target's tree.
        how = digest(checkout.repo, checkout.build, checkout.environment, checkout.as_base, name)
        depths = range(len(scope.pulls) + 1)
        return [digest(how, scope.target, scope.pulls[:depth]) for depth in depths]

    def _built_key(self, name: str) -> str:
        return digest(self._checkout.build_key, name)

    def _spare(self, name: str) -> Path:
        return self._store.spares / digest(self._checkout.repo, name)


def _bytes_in(folder: Path) -> int:
    """On a disk with blocks of 4 KiB."""
    entries = folders.snapshot(folder).values() if is_folder(folder) else ()
    return sum(4096 * (1 + sum(entry[1:2]) // 4096) for entry in entries)
