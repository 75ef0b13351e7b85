"""Sends a mirror's objects over HTTP: packs of trees to workers, and commits to ``git fetch``.

Workers do not use git's own protocol, which negotiates by history. Many of a job's trees are in no
commit, and a worker needs no history, so it names the trees that it needs and some that it has.

For ``git fetch``, git hands out any object that is requested by id, whatever refs it advertises. A
mirror also contains what ``check`` fetched and the commits of other repositories, so every request
is checked here first.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import pygit2
from pydantic import Field

from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.records import Record
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git, git_streaming, lines, only_objects_of
from stackqual.git.remote import is_ref

PACK_TYPE = "application/x-git-packed-objects"
_Ids = Annotated[list[Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]], Field(max_length=1000)]

_CONFIG = "[core]\nbare = true\n[uploadpack]\nallowAnySHA1InWant = true\n"
_LENGTH = re.compile(rb"[0-9a-f]{4}")
_NAMES_OBJECT = re.compile(rb"(want|have|shallow) ([0-9a-f]{40})(?: [ -~]*)?\n?")
# Anything else that could name an object, such as object-info's "oid" or a filter, is refused.
_HARMLESS = re.compile(
    rb"(?:command=(?:ls-refs|fetch)|(?:agent|object-format|server-option)=[ -~]*"
    rb"|peel|symrefs|unborn|done|thin-pack|no-progress|include-tag|ofs-delta|wait-for-done"
    rb"|deepen-relative|deepen(?:-since)? \d+|(?:deepen-not|ref-prefix) [^\0\n]*)\n?"
)
_NO_OBJECT = b"0" * 40

_COMPLETE = "refs/stackqual/held"
_MOST_OFFERED = 64
MAX_PACKS = 32


class PackRequest(Record):
    """The trees or commits that a worker needs, and some that it already has.

    A commit's id means the commit and its tree, without its parents.
    """

    want: _Ids
    have: _Ids


Download = Callable[[PackRequest], Generator[bytes]]


def stream_pack(mirror: Mirror, request: PackRequest) -> AbstractContextManager[int]:
    """A context manager that starts git, and yields a descriptor to read the pack from."""
    words = []
    for id in request.want:
        found = mirror.repository.get(id)
        if not isinstance(found, pygit2.Tree | pygit2.Commit):
            raise NotFoundError(f"The service's mirror has no tree {id}.")
        words += [f"--shallow {id}", id] if isinstance(found, pygit2.Commit) else [id]
    for id in request.have:
        if isinstance(found := mirror.repository.get(id), pygit2.Tree | pygit2.Commit):
            words.append(f"^{found.peel(pygit2.Tree).id}")
    # Skip the search for deltas, so that the first bytes are sent before a proxy times out.
    options = "--revs", "--stdout", "--quiet", "--window=0", "--delta-base-offset"
    return git_streaming(
        mirror.path, "pack-objects", *options, "--no-use-bitmap-index", stdin=lines(words), env={}
    )


def packet(text: str) -> bytes:
    """The text as one line of git's packet format."""
    return b"%04x%s" % (len(text.encode()) + 4, text.encode())


def checked_fetch_request(
    mirror: Mirror, request: bytes, tips: Collection[str], is_recorded: Callable[[str], bool]
) -> bytes:
    """Check a fetch request, and return the version of it that is safe to pass to git.

    The client may ask only for commits that the tips reach or that are recorded. If it claims to
    have any other commit, that id is replaced with zeros. Git would otherwise confirm that the
    commit exists, send deltas against its files, and send its parents when asked to deepen it.
    """
    named = list(_named_objects(request))
    wants = {id for verb, id, _ in named if verb == "want"}
    tips = set(filter(mirror.has_commit, tips))
    for want in sorted(wants - _reachable_from(mirror, wants, tips)):
        if not (is_recorded(want) and mirror.has_commit(want)):
            raise NotFoundError(f"upload-pack: not our ref {want}")
    known = _reachable_from(mirror, {id for _, id, _ in named}, tips | wants)
    result = bytearray(request)
    for _, id, at in named:
        if id not in known:
            result[at : at + len(_NO_OBJECT)] = _NO_OBJECT
    return bytes(result)


@contextmanager
def upload_pack(
    mirror: Mirror, refs: Mapping[str, str], head: str, request: bytes | None, version: int
) -> Iterator[int]:
    """Yield a descriptor with git's answer to a checked request.

    If ``request`` is None, the answer is the advertisement of ``refs``.
    """
    offered = [
        f"{commit} {ref}"
        for ref, commit in refs.items()
        if is_ref(ref) and mirror.has_commit(commit)
    ]
    # Serve the mirror's objects from a repository with only these refs, because the mirror's own
    # refs name every commit that it ever had.
    with tempfile.TemporaryDirectory(prefix="stackqual-") as folder:
        view = Path(folder)
        (view / "refs").mkdir()
        (view / "config").write_text(_CONFIG)
        (view / "HEAD").write_bytes(lines([f"ref: {head if is_ref(head) else 'refs/heads/main'}"]))
        (view / "packed-refs").write_bytes(lines(offered))
        env = only_objects_of(mirror.path) | {"GIT_PROTOCOL": f"version={version}"}
        options = ["--stateless-rpc", *(["--advertise-refs"] if request is None else [])]
        with git_streaming(
            view, "upload-pack", *options, ".", stdin=request or b"", env=env
        ) as out:
            yield out


class WorkerMirror(Mirror):
    """A worker's mirror, which downloads from the service each tree that a job names.

    A tree gets a ref only when all of its objects have arrived, so a tree with a ref is complete.
    """

    def __init__(self, path: Path, download: Download) -> None:
        super().__init__(path)
        self._download = download

    def obtain(self, ids: Iterable[str], pause: Callable[[], None]) -> None:
        if not self._missing(ids := list(dict.fromkeys(ids))):
            return
        with self._download_lock(pause):
            if not (want := self._missing(ids)):  # Another job fetched them meanwhile.
                return
            known = dict.fromkeys([*ids, *self._read("recent")])
            have = [id for id in known if self._has(id)][:_MOST_OFFERED]
            self._receive(PackRequest(want=want, have=have), pause)
            self._mark_complete(want, have)
            self._write("recent", [*want, *have])
            self._merge_packs()

    def _has(self, id: str) -> bool:
        return f"{_COMPLETE}/{id}" in self.repository.references

    def _missing(self, ids: list[str]) -> list[str]:
        return [id for id in ids if not self._has(id)]

    @contextmanager
    def _download_lock(self, pause: Callable[[], None]) -> Iterator[None]:
        with (self.path / "fetching").open("w") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                pause()
            # Remove what a killed process left behind.
            for folder in self.path.glob("incoming-*"):
                shutil.rmtree(folder, ignore_errors=True)
            for stale in (self.path / _COMPLETE).glob("*.lock"):
                stale.unlink(missing_ok=True)
            yield

    def _receive(self, request: PackRequest, pause: Callable[[], None]) -> None:
        with tempfile.TemporaryDirectory(dir=self.path, prefix="incoming-") as folder:
            pack = Path(folder, "new.pack")
            with pack.open("wb") as file, closing(self._download(request)) as chunks:
                for chunk in chunks:
                    file.write(chunk)
                    if file.tell() >> 24 != (file.tell() - len(chunk)) >> 24:
                        pause()  # Every 16 MiB, let a cancelled job stop.
                file.flush()
                os.fsync(file.fileno())
            name = git(self.path, "index-pack", str(pack)).decode().strip()
            for suffix in (".pack", ".idx"):  # Git uses a pack once it has an index.
                pack.with_suffix(suffix).replace(self.path / f"objects/pack/pack-{name}{suffix}")

    def _mark_complete(self, want: list[str], have: list[str]) -> None:
        if commits := list(filter(self.has_commit, want)):
            self._write("shallow", sorted({*self._read("shallow"), *commits}))
        walk = [*want, *(f"^{id}^{{tree}}" for id in have)]
        git(self.path, "rev-list", "--objects", "--quiet", "--stdin", stdin=lines(walk))
        updates = [f"update {_COMPLETE}/{id} {id}" for id in want]
        git(self.path, "update-ref", "--stdin", stdin=lines(updates))

    def _merge_packs(self) -> None:
        """Merge the small packs that downloads add. No object is dropped."""
        if len(list(self.path.glob("objects/pack/pack-*.idx"))) > MAX_PACKS:
            with suppress(GitError):  # The next fetch tries again.
                git(self.path, "repack", "-d", "-q", "--geometric=2", "--no-write-bitmap-index")

    def _read(self, name: str) -> list[str]:
        try:
            return (self.path / name).read_text().split()
        except FileNotFoundError:
            return []

    def _write(self, name: str, ids: list[str]) -> None:
        (draft := self.path / f"{name}.new").write_bytes(lines(ids))
        draft.replace(self.path / name)


def _named_objects(request: bytes) -> Iterator[tuple[str, str, int]]:
    """Yield the verb, the id and the id's offset for each line that names an object."""
    at = 0
    while at < len(request):
        digits = _LENGTH.match(request, at)
        length = int(digits[0], 16) if digits else -1
        if length in (0, 1):
            at += 4
            continue
        if length < 4 or at + length > len(request):
            raise StackqualError("The request is not in git's packet format.")
        if line := _NAMES_OBJECT.fullmatch(request, at + 4, at + length):
            yield line[1].decode(), line[2].decode(), line.start(2)
        elif not _HARMLESS.fullmatch(request, at + 4, at + length):
            text = request[at + 4 : at + min(length, 64)].decode("latin-1").strip()
            raise StackqualError(f"This server does not accept {text!a}.")
        at += length


def _reachable_from(mirror: Mirror, ids: set[str], tips: set[str]) -> set[str]:
    if not (commits := set(filter(mirror.has_commit, ids - tips))):
        return ids & tips
    walk = lines([*commits, *(f"^{tip}" for tip in tips)])
    beyond = git(mirror.path, "rev-list", "--stdin", stdin=walk).decode().split()
    return (ids & tips) | commits.difference(beyond)
