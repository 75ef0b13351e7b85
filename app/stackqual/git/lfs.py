"""Puts the content of Git LFS files into the mirror, as ordinary blobs."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from stackqual.domain.errors import NotFoundError
from stackqual.domain.records import digest
from stackqual.git.copying import scratch_repository
from stackqual.git.lfs_pointers import Pointer
from stackqual.git.merges import write_commit
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git, git_with_status
from stackqual.git.remote import Address

_FETCHED = "refs/stackqual/lfs"


class _Source:
    """What came from one place. Another source's objects are no proof that this one has them.

    The record is a tree that has each blob under its pointer's name, so that backups hold it.
    """

    def __init__(self, mirror: Mirror, key: str) -> None:
        self._mirror, self._ref = mirror, f"{_FETCHED}/{digest(key)}"

    def known(self, pointers: Collection[Pointer]) -> dict[Pointer, str]:
        if (tree := self._tree()) is None:
            return {}
        return {one: str(tree[one.name].id) for one in pointers if one.name in tree}

    def take(self, folder: Path, pointers: Collection[Pointer]) -> dict[Pointer, str]:
        """Store those of the objects that are in an LFS folder, and are undamaged."""
        whole = [one for one in pointers if _is_whole(folder / one.place, one)]
        if not whole:
            return {}
        paths = b"".join(_quoted(folder / one.place) for one in whole)
        storing = ("hash-object", "-w", "--no-filters", "--stdin-paths")
        blobs = git(self._mirror.path, *storing, stdin=paths).decode().split()
        found, repository = dict(zip(whole, blobs, strict=True)), self._mirror.repository
        tree = self._tree()
        builder = repository.TreeBuilder() if tree is None else repository.TreeBuilder(tree)
        for pointer, blob in found.items():
            builder.insert(pointer.name, blob, FileMode.BLOB)
        self._mirror.remember(self._ref, write_commit(self._mirror, str(builder.write())))
        return found

    def _tree(self) -> pygit2.Tree | None:
        ref = self._mirror.repository.references.get(self._ref)
        return None if ref is None else ref.peel(pygit2.Tree)


def fetch_contents(
    mirror: Mirror,
    pointers: Collection[Pointer],
    git_dirs: Sequence[Path],
    server: Address | None,
    endpoint: str | None = None,
) -> tuple[dict[Pointer, str], str]:
    """The blob of each pointer that can be had, and why the server did not give the others.

    ``endpoint`` is the LFS server's own URL, where that does not follow from the repository's.
    """
    if server and (folder := server.folder) and (found := pygit2.discover_repository(folder)):
        git_dirs = [*git_dirs, Path(found)]
        server = None
    stores = {store: _Source(mirror, store.as_uri()) for store in map(_store_of, git_dirs)}
    downloaded = _Source(mirror, server.key) if server else None
    blobs = {one: str(mirror.repository.create_blob(b"")) for one in pointers if one.is_empty}

    def lacking() -> list[Pointer]:
        return [one for one in pointers if one not in blobs]

    for source in filter(None, [*stores.values(), downloaded]):
        blobs |= source.known(lacking())
    for store, source in stores.items():
        blobs |= source.take(store, lacking())
    if not (server and downloaded and lacking()):
        return blobs, ""
    problem = f"{server} does not have it"
    with scratch_repository(mirror) as scratch:
        try:
            server.remote(scratch).fetch_lfs(_commit_of(scratch, lacking()), endpoint)
        except (GitError, NotFoundError) as error:
            problem = _complaint(error, server)
        # What did arrive is kept, so that the next try goes on from there.
        blobs |= downloaded.take(scratch / "lfs", lacking())
    return blobs, problem


def _store_of(git_dir: Path) -> Path:
    named = git_with_status(git_dir, "config", "--null", "--get", "lfs.storage", accept=(0, 1, 128))
    return git_dir.absolute() / (os.fsdecode(named[1]).removesuffix("\0") or "lfs")


def _is_whole(file: Path, pointer: Pointer) -> bool:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size == pointer.size:
            with file.open("rb") as content:
                return hashlib.file_digest(content, "sha256").hexdigest() == pointer.sha256
    return False


def _quoted(path: Path) -> bytes:
    raw = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
    return b'"%s"\n' % raw


def _commit_of(git_dir: Path, pointers: Collection[Pointer]) -> str:
    """git-lfs fetches by commit. This one has nothing else, such as a pull's ``.lfsconfig``."""
    scratch = Mirror(git_dir)
    builder = scratch.repository.TreeBuilder()
    for pointer in pointers:
        builder.insert(pointer.name, scratch.repository.create_blob(pointer.text), FileMode.BLOB)
    return write_commit(scratch, str(builder.write()))


def _complaint(error: GitError | NotFoundError, server: Address) -> str:
    said = error.stderr if isinstance(error, GitError) else ""
    if "'lfs' is not a git command" in said:
        return "git-lfs is not installed, so it cannot be downloaded"
    # Its last line only says that the fetch failed.
    first = next(_causes(said), str(error))
    return f"{server} did not give it ({first.rstrip('.')})"


def _causes(said: str) -> Iterator[str]:
    for line in map(str.strip, said.splitlines()):
        if line and not line.startswith(("fetch: ", "Downloading LFS", "hint: ", "warning: ")):
            yield line.partition("] ")[2] if line.startswith("[") else line
