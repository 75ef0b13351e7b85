"""Reads Git LFS pointers, and puts the content that they point to into the mirror as blobs."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import FileMode

from stackqual.core.errors import NotFoundError
from stackqual.core.records import digest
from stackqual.git.copying import scratch_repository
from stackqual.git.mirror import Mirror, write_commit
from stackqual.git.program import GitError, git, git_with_status
from stackqual.git.remote import Address

LARGEST_POINTER = 1023
"""In bytes. git-lfs treats any larger file as content."""

_VERSIONS = (
    b"https://git-lfs.github.com/spec/v1",
    b"https://hawser.github.com/spec/v1",
    b"http://git-media.io/v/2",
)
_POINTER = re.compile(
    rb"version (\S+)\n(?:ext-\d-\S+ sha256:\w+\n)*oid sha256:([0-9a-f]{64})\nsize (\d+)"
)
_FETCHED = "refs/stackqual/lfs"


class Pointer(NamedTuple):
    """The small file that Git LFS commits in place of a file's content."""

    sha256: str
    size: int
    extended: bool = False
    """Whether an LFS extension transformed the content. Only that program can undo it."""

    @property
    def name(self) -> str:
        return f"{self.sha256}-{self.size}"

    @property
    def store_path(self) -> str:
        """The path of the content within a repository's LFS folder."""
        return f"objects/{self.sha256[:2]}/{self.sha256[2:4]}/{self.sha256}"

    @property
    def text(self) -> bytes:
        fields = _VERSIONS[0], self.sha256.encode(), self.size
        return b"version %s\noid sha256:%s\nsize %d\n" % fields


def read_pointer(content: bytes) -> Pointer | None:
    """Parse a pointer file. As in git-lfs, CRLF and blank lines are accepted."""
    if len(content) > LARGEST_POINTER:
        return None
    found = _POINTER.fullmatch(re.sub(rb"(?:\r?\n)+", b"\n", content.strip()))
    if found is None or found[1] not in _VERSIONS:
        return None
    return Pointer(found[2].decode(), int(found[3]), b"\next-" in found[0])


def fetch_contents(
    mirror: Mirror,
    pointers: Collection[Pointer],
    git_dirs: Sequence[Path],
    server: Address | None,
    endpoint: str | None = None,
) -> tuple[dict[Pointer, str], str]:
    """Return the blob of each available pointer, and why the server did not provide the rest.

    ``endpoint`` is the LFS server's own URL, if it does not follow from the repository's URL.
    """
    if server and (folder := server.folder) and (found := pygit2.discover_repository(folder)):
        git_dirs = [*git_dirs, Path(found)]
        server = None
    stores = {store: _ContentCache(mirror, store.as_uri()) for store in map(_store_of, git_dirs)}
    downloaded = _ContentCache(mirror, server.key) if server else None
    blobs = {
        pointer: str(mirror.repository.create_blob(b""))
        for pointer in pointers
        if pointer.size == 0
    }

    def missing() -> list[Pointer]:
        return [pointer for pointer in pointers if pointer not in blobs]

    for cache in filter(None, [*stores.values(), downloaded]):
        blobs |= cache.cached(missing())
    for store, cache in stores.items():
        blobs |= cache.import_from(store, missing())
    if not (server and downloaded and missing()):
        return blobs, ""
    problem = f"{server} does not have it"
    with scratch_repository(mirror) as scratch:
        try:
            server.remote(scratch).fetch_lfs(_commit_pointers(scratch, missing()), endpoint)
        except (GitError, NotFoundError) as error:
            problem = _download_problem(error, server)
        # Store whatever arrived, so that the next attempt continues from there.
        blobs |= downloaded.import_from(scratch / "lfs", missing())
    return blobs, problem


class _ContentCache:
    """The LFS content in the mirror that came from one store or server.

    Each source has its own cache, because content from one source is no proof that another has it.
    The cache is a git tree with each blob under its pointer's name, so that backups include it.
    """

    def __init__(self, mirror: Mirror, key: str) -> None:
        self._mirror, self._ref = mirror, f"{_FETCHED}/{digest(key)}"

    def cached(self, pointers: Collection[Pointer]) -> dict[Pointer, str]:
        if (tree := self._tree()) is None:
            return {}
        return {pointer: str(tree[pointer.name].id) for pointer in pointers if pointer.name in tree}

    def import_from(self, folder: Path, pointers: Collection[Pointer]) -> dict[Pointer, str]:
        """Copy into the mirror the undamaged objects of an LFS folder."""
        intact = [
            pointer for pointer in pointers if _is_intact(folder / pointer.store_path, pointer)
        ]
        if not intact:
            return {}
        paths = b"".join(_quoted(folder / pointer.store_path) for pointer in intact)
        arguments = ("hash-object", "-w", "--no-filters", "--stdin-paths")
        blobs = git(self._mirror.path, *arguments, stdin=paths).decode().split()
        found, repository = dict(zip(intact, blobs, strict=True)), self._mirror.repository
        tree = self._tree()
        builder = repository.TreeBuilder() if tree is None else repository.TreeBuilder(tree)
        for pointer, blob in found.items():
            builder.insert(pointer.name, blob, FileMode.BLOB)
        self._mirror.remember(self._ref, write_commit(self._mirror, str(builder.write())))
        return found

    def _tree(self) -> pygit2.Tree | None:
        ref = self._mirror.repository.references.get(self._ref)
        return None if ref is None else ref.peel(pygit2.Tree)


def _store_of(git_dir: Path) -> Path:
    named = git_with_status(git_dir, "config", "--null", "--get", "lfs.storage", accept=(0, 1, 128))
    return git_dir.absolute() / (os.fsdecode(named[1]).removesuffix("\0") or "lfs")


def _is_intact(file: Path, pointer: Pointer) -> bool:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size == pointer.size:
            with file.open("rb") as content:
                return hashlib.file_digest(content, "sha256").hexdigest() == pointer.sha256
    return False


def _quoted(path: Path) -> bytes:
    raw = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
    return b'"%s"\n' % raw


def _commit_pointers(git_dir: Path, pointers: Collection[Pointer]) -> str:
    """Write a commit with just these pointers, because git-lfs fetches by commit.

    The commit has nothing else, so a pull's ``.lfsconfig`` cannot redirect the download.
    """
    scratch = Mirror(git_dir)
    builder = scratch.repository.TreeBuilder()
    for pointer in pointers:
        builder.insert(pointer.name, scratch.repository.create_blob(pointer.text), FileMode.BLOB)
    return write_commit(scratch, str(builder.write()))


def _download_problem(error: GitError | NotFoundError, server: Address) -> str:
    stderr = error.stderr if isinstance(error, GitError) else ""
    if "'lfs' is not a git command" in stderr:
        return "git-lfs is not installed, so it cannot be downloaded"
    # Use the first error. The last line of git-lfs says only that the fetch failed.
    first = next(_error_lines(stderr), str(error))
    return f"{server} did not provide it ({first.rstrip('.')})"


def _error_lines(stderr: str) -> Iterator[str]:
    for line in map(str.strip, stderr.splitlines()):
        if line and not line.startswith(("fetch: ", "Downloading LFS", "hint: ", "warning: ")):
            yield line.partition("] ")[2] if line.startswith("[") else line
