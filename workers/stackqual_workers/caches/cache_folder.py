"""A work tree's ``{cache}``: filled before a build, saved after it, and reset after each gate.

A build saves its caches under its own scope, which is the target and the pulls in its tree. It
reads that scope and the scopes of the layers below. A pull's cache entries therefore reach only
that pull and the pulls above it.

Compiler caches can return a stale object file in two cases. ``_HeaderSalt`` guards against one, and
``_names_with_unseen_reads`` against the other.
"""

import logging
import os
import re
import secrets
import stat
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from stackqual.core.builds import COMPILER_CACHES, Checkout
from stackqual.core.observations import Observation, Status
from stackqual.core.records import digest
from stackqual.db.saved_folders import FolderState, Listing, build_caches
from stackqual.gates.files import is_folder, make_folder
from stackqual.settings import Settings
from stackqual_workers import folders
from stackqual_workers.caches import tools
from stackqual_workers.caches.saved_folders import WorkingCopy, added, merged
from stackqual_workers.machine import Machine

log = logging.getLogger(__name__)
_COMPILERS_SHARE = 0.25
"""The share of the size limit that one compiler cache gets. Its spare copy takes as much again."""

_HEADER = re.compile(r".*\.(h|hh|h(pp|xx|\+\+)|cuh|inc|def|inl|[it](pp|cc|xx)|[gp]ch)", re.I | re.S)
_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|c\+\+|cu|hip|m|mm)", re.I | re.S)
_READ_HINTS = (b"embed", b".inc")
_READS = re.compile(rb"#[ \t]*embed\b|__has_embed|\.inc(?:lude|bin)(?:\s|\\t)*\\?\"")
_INCLUDE = re.compile(rb"#[ \t]*(?:include|import)\w*[ \t]*[\"<]([^\">\n]{1,4096})")


def cache_of(tree: Path, settings: Settings) -> Path | None:
    """Returns the cache folder of a tree, if it is a work tree whose build has caches."""
    cache = tree.with_name("cache")
    return cache if tree.is_relative_to(settings.home / "trees") and is_folder(cache) else None


class CacheFolder:
    """The caches of one checkout's build, with a subfolder for each tool."""

    def __init__(self, tree: Path, checkout: Checkout, machine: Machine) -> None:
        self._tree, self._checkout, self._machine = tree, checkout, machine
        self._path, self._records = tree.with_name("cache"), tree.with_name("cache-records")
        self._store, self._limit = build_caches(machine.settings), machine.settings.cache_bytes
        build = checkout.build
        self._names = list(dict.fromkeys(build.caches)) if build else []
        self._search_path = (machine.env | (build.env if build else {}))["PATH"]
        self._below: dict[str, Listing] = {}
        self._started_from: dict[str, FolderState] = {}
        self._headers: _HeaderSalt | None = None
        self._uncached: set[str] = set()

    def fill(self, *, afresh: bool) -> None:
        """Restores the saved caches before a build.

        ``afresh`` leaves out what this scope saved, in case that is why an earlier attempt failed.
        """
        self._lay_out()
        for name in self._names:
            with self._store.in_use():
                *lower, own = (self._store.read(key) for key in self._scope_keys(name))
                below = [state for state in lower if state]
                states = [*below, own] if own and not afresh else below
                if name in COMPILER_CACHES:
                    self._fill_compiler_cache(name, below, states)
                elif states:
                    # The files of this cache may depend on each other, so restore one build's
                    # complete state and do not merge layers.
                    latest = max(reversed(states), key=lambda state: state.notes["changed"])
                    if self._restore(name, latest.files):
                        self._started_from[name] = latest
                else:
                    self._restore(name, {})

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns variables to add to the build's ``env``, except those that its policy sets."""
        assert self._checkout.build is not None
        found = tools.build_variables(
            programs := tools.installed(self._names, self._search_path),
            env,
            int(min(self._limit * _COMPILERS_SHARE, 1 << 50)),
            self._headers.salt if self._headers else "",
            None if self._machine.confinement.sandboxed else self._tree,
        )
        if programs:
            self._uncached |= _names_with_unseen_reads(self._tree)
            found |= tools.bypass_variables(self._uncached)
        own = self._checkout.build.env.keys() - {tools.SALT_VARIABLE}
        return {name: value for name, value in found.items() if name not in own}

    def must_repeat(self) -> bool:
        """Whether the build that has just ended may have been given a stale object file."""
        if not tools.installed(self._names, self._search_path):
            return False
        generated = _names_with_unseen_reads(self._tree) - self._uncached
        self._uncached |= generated
        has_new_header = self._headers is not None and self._headers.must_repeat()
        return has_new_header or bool(generated)

    def save(self, build_result: Observation) -> None:
        for name in self._names:
            # A build that was killed may have left a file half written.
            if build_result.status in (Status.OK, Status.FAILED):
                try:
                    with self._store.in_use():
                        self._save(name, build_result)
                except OSError as error:  # The next build is slower, but still correct.
                    log.warning("Cache %s could not be saved: %s", name, error)
                    self._working_copy(name).record.unlink(missing_ok=True)
            if name in COMPILER_CACHES:
                self._store_as_spare(name)
        if self._names:
            self._store.limit(size=self._limit)

    def reset(self) -> bool:
        """Undoes what gates wrote. It returns False if the store lacks a file that they changed."""
        with suppress(OSError):
            for name in self._names:
                with self._store.in_use():
                    copy = self._working_copy(name)
                    if (files := copy.recorded()) is None or not copy.restore(files):
                        return False
            return True
        return False

    def load(self) -> bool:
        """Restores the caches as this checkout's build left them, in whichever work tree it ran."""
        self._lay_out()
        for name in self._names:
            with self._store.in_use():
                is_empty = name in COMPILER_CACHES  # Gates get no compiler cache.
                state = FolderState({}) if is_empty else self._store.read(self._built_key(name))
                if state is None or not self._restore(name, state.files):
                    return False
        return True

    def _lay_out(self) -> None:
        """Creates the cache folder and its scripts, and removes what another build left there."""
        folders.remove(self._tree.with_name(".cargo"))
        if not self._names:
            folders.remove(self._path)
            return
        make_folder(self._path)
        self._records.mkdir(exist_ok=True)
        for other in set(os.listdir(self._path)) - set(self._names):
            folders.remove(self._path / other)
        tools.write_scripts(self._path / tools.SCRIPTS, self._names, self._search_path)
        if "cargo" in self._names and not self._machine.confinement.sandboxed:
            # With a new CARGO_HOME, Cargo finds the user's settings only in a folder above the
            # tree.
            usual = Path(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo")).resolve()
            if not any(usual == (folder / ".cargo").resolve() for folder in self._tree.parents):
                self._tree.with_name(".cargo").symlink_to(usual)

    def _fill_compiler_cache(
        self, name: str, below: list[FolderState], states: list[FolderState]
    ) -> None:
        """Merges the caches of all layers, which is safe because their entries are independent."""
        self._below[name] = reduce(merged, (state.files for state in below), Listing())
        files = merged(self._below[name], states[-1].files) if states else {}
        self._take_spare(name)
        if not self._restore(name, files):
            self._below[name] = {}
        if name == "ccache" and tools.installed([name], self._search_path):
            self._headers = _HeaderSalt(self._tree, [state.notes for state in states])

    def _restore(self, name: str, files: Listing) -> bool:
        """Restores one cache. If that fails, it leaves the folder empty and returns False."""
        copy = self._working_copy(name)
        with suppress(OSError):
            if copy.restore(files):
                return True
        folders.remove(copy.folder)
        copy.restore({})
        return False

    def _save(self, name: str, build_result: Observation) -> None:
        assert self._checkout.cache is not None
        copy, keys = self._working_copy(name), self._scope_keys(name)
        state = FolderState(copy.read())
        if not self._limit or _bytes_in(copy.folder) > self._limit:
            return
        if name in COMPILER_CACHES:
            state.files = added(self._below[name], state.files)
            if name == "ccache" and self._headers:
                state.notes = self._headers.notes(finished=build_result.ok)
        else:
            start = self._started_from.get(name)
            is_same = start and not added(start.files, state.files)
            state.notes = start.notes if start and is_same else {"changed": time.time_ns()}
        copy.store_contents(state.files)
        if build_result.ok and name not in COMPILER_CACHES:
            self._store.write(self._built_key(name), state)
        if self._checkout.cache.kept:
            self._store.write(keys[-1], state)
        # The target's cache serves the most builds, so it is marked last and evicted last.
        for key in reversed(keys):
            self._store.mark_used(key)

    def _take_spare(self, name: str) -> None:
        """Moves the repository's spare copy of a compiler cache here, so that less is copied."""
        copy, spare = self._working_copy(name), self._records / "spare"
        folders.remove(spare)
        with suppress(OSError):
            self._spare(name).rename(spare)
            folders.remove(copy.folder)
            (spare / "files").rename(copy.folder)
            (spare / "record").replace(copy.record)

    def _store_as_spare(self, name: str) -> None:
        """Moves a compiler cache out of the work tree, for the next build to take.

        Gates need no compiler cache, and a copy in every work tree would waste disk space.
        """
        copy, spare = self._working_copy(name), self._records / "spare"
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

    def _working_copy(self, name: str) -> WorkingCopy:
        return WorkingCopy(self._store, self._path / name, self._records / f"{name}.json")

    def _scope_keys(self, name: str) -> list[str]:
        """Returns the keys of the target's scope, of each layer below, and of this build."""
        checkout, scope = self._checkout, self._checkout.cache
        assert scope is not None
        # The key covers the build's settings, because a pull that is judged by its own policy runs
        # its own build command on the target's tree.
        how = digest(checkout.repo, checkout.build, checkout.environment, checkout.as_base, name)
        depths = range(len(scope.pulls) + 1)
        return [digest(how, scope.target, scope.pulls[:depth]) for depth in depths]

    def _built_key(self, name: str) -> str:
        return digest(self._checkout.build_key, name)

    def _spare(self, name: str) -> Path:
        return self._store.spares / digest(self._checkout.repo, name)


class _HeaderSalt:
    """Prevents ccache from missing a new header.

    ccache's direct mode skips the preprocessor if the headers that a file included last time are
    unchanged. It cannot see a new header that shadows one of those, or that ``__has_include``
    finds, and would return the old object file. So direct hits are keyed on a salt, which only
    builds with the same set of headers reuse. With a new salt, ccache preprocesses each file and
    still finds every object whose preprocessed source is unchanged.
    """

    def __init__(self, tree: Path, notes: Sequence[Mapping[str, Any]]) -> None:
        """``notes`` are the notes saved with each layer of the cache, lowest layer first."""
        self._tree = tree
        self._before = digest(_includable(tree))
        self._after: list[str] = []
        self._retired = {salt for note in notes for salt in note.get("retired", ())}
        usable = (
            note
            for note in reversed(notes)
            if note.get("before") == self._before and note["salt"] not in self._retired
        )
        self._inherited = next(usable, None)
        self.salt: str = self._inherited["salt"] if self._inherited else secrets.token_hex(8)

    def must_repeat(self) -> bool:
        """Whether the build generated a header that its direct hits ignored.

        Call this after each build, since it also records the headers and retires an outdated salt.
        """
        files = folders.snapshot(self._tree, without=".git")
        self._after = sorted(filter(_HEADER.fullmatch, files))
        if self._inherited is None or self._after == self._inherited["after"]:
            return False
        has_new = not set(self._after) <= set(self._inherited["after"])
        self._retired.add(self.salt)
        self.salt, self._inherited = secrets.token_hex(8), None
        return has_new

    def notes(self, *, finished: bool) -> dict[str, Any]:
        """Returns the notes to save with the cache.

        A build that stopped early saves no salt, because it has not generated all its headers.
        """
        own = {"salt": self.salt, "before": self._before, "after": self._after}
        return {"retired": sorted(self._retired), **(own if finished else {})}


def _bytes_in(folder: Path) -> int:
    """Estimates the space that a folder takes on a disk with blocks of 4 KiB."""
    entries = folders.snapshot(folder).values() if is_folder(folder) else ()
    return sum(4096 * (1 + sum(entry[1:2]) // 4096) for entry in entries)


def _includable(tree: Path) -> list[str]:
    """Lists the headers, links, files without a suffix, and files that share their name.

    Any of them could shadow another file in an ``#include``.
    """
    files = folders.snapshot(tree, without=".git")
    names = {
        p: os.path.basename(p) for p, entry in files.items() if not folders.is_folder_entry(entry)
    }
    count = Counter(names.values())
    found = []
    for path, name in sorted(names.items()):
        if stat.S_ISLNK(files[path][0]):
            found.append(f"{path}\0{os.readlink(tree / path)}")
        elif _HEADER.fullmatch(name) or "." not in name or count[name] > 1:
            found.append(path)
    return found


def _names_with_unseen_reads(tree: Path) -> set[str]:
    """Returns the base names of sources that read a file which a compiler cache does not track.

    The assembler opens the files of ``.include`` and ``.incbin`` after the preprocessor has run,
    and ccache's direct mode misses the files of ``#embed``. After an edit to such a file, the cache
    would return the old object file. Sources that include one of these sources are returned too.
    """
    found = {
        name
        for name, text in _sources(tree)
        if any(word in text for word in _READ_HINTS) and _READS.search(text)
    }
    includers = defaultdict(set)
    for name, text in _sources(tree) if found else ():
        for included in _INCLUDE.findall(text):
            includers[os.path.basename(os.fsdecode(included))].add(name)
    left = [*found]
    while left:
        left += (new := includers[left.pop()] - found)
        found |= new
    return found


def _sources(tree: Path) -> Iterator[tuple[str, bytes]]:
    for path, entry in folders.snapshot(tree, without=".git").items():
        is_code = _SOURCE.fullmatch(path) or (_HEADER.fullmatch(path) and not path.endswith("ch"))
        if is_code and stat.S_ISREG(entry[0]) and entry[0] & stat.S_IRUSR:
            yield os.path.basename(path), (tree / path).read_bytes()
