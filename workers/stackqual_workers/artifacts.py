"""Takes a build's declared files out of it, and lays them out again with nothing else."""

import mmap
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from stackqual.domain.blobs import Blobs
from stackqual.domain.builds import Artifacts
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.globs import path_matcher
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import Record, digest
from stackqual.domain.wording import listed
from stackqual.gates.files import intact, portable_digest, search
from stackqual_workers import folders
from stackqual_workers.sandbox.layout import TREE

LONGEST_HOME = 100
"""Bytes. Between any two homes no longer than this, artifacts can be carried."""
BUILD_PATH = LONGEST_HOME + 41
"""The length of the path in which they are built with no sandbox, as in the longest home."""


@dataclass(frozen=True)
class _Entry:
    blob: str | None = None
    executable: bool = False
    link: str | None = None


class _Manifest(Record):
    origin: str
    """The folder that they were built in."""
    entries: dict[str, _Entry]


def collect(
    made: Observation, tree: Path, origin: str, patterns: tuple[str, ...], blobs: Blobs
) -> Observation:
    """``origin`` is the path by which the build knew its tree."""
    matches = path_matcher(patterns)
    entries, contents = {}, {}
    for path, (mode, *_) in folders.snapshot(tree, without=".git").items():
        if stat.S_ISLNK(mode) and matches(path):
            entries[path] = _Entry(link=(link := os.readlink(tree / path)))
            contents[path] = ["link", *link.split(origin)]
        elif stat.S_ISREG(mode) and matches(path):
            entries[path] = _Entry(blobs.put_file(tree / path), bool(mode & 0o100))
            kind = "program" if entries[path].executable else "file"
            contents[path] = [kind, portable_digest(tree / path, {"tree": origin})]
            # Or a file that spells the word out could take the key of one that holds the path.
            if search(tree / path, r"\{tree\}") is not None:
                contents[path].append(portable_digest(tree / path, {"root": origin}))
    if not entries:
        message = f"it made none of its artifacts, {listed(patterns)}"
        return replace(made, status=Status.FAILED, message=message)
    manifest = _Manifest(origin=origin, entries=entries).model_dump_json().encode()
    return replace(
        made, blobs={"artifacts": blobs.put(manifest)}, detail={"artifacts": digest(contents)}
    )


@contextmanager
def laid_out(artifacts: Artifacts, parent: Path, blobs: Blobs, sandboxed: bool) -> Iterator[Path]:
    """Paths into the build's folder, such as a RUNPATH, are pointed at this copy instead.

    Otherwise a program would load whatever that folder holds by now, under an unchanged digest.
    The new path is as long as the build's, so no offset in a binary moves.
    """
    manifest = _Manifest.model_validate_json(blobs.path(artifacts.manifest).read_bytes())
    length, root = len(os.fsencode(manifest.origin)), parent / "tree"
    with ExitStack() as stack:
        if sandboxed:
            seen = TREE.ljust(length, "/")
        elif manifest.origin == TREE:
            # No folder in the home is as short as the sandbox's path.
            seen = f"/tmp/{secrets.token_hex(length)}"[:length]
            os.symlink(root, seen)
            stack.callback(os.unlink, seen)
        elif (room := length - len(os.fsencode(parent)) - 1) > 0:
            seen = str(root := parent / "tree".ljust(room, "_")[:room])
        else:
            raise MachineFaultError(
                "the worker's home is too long for artifacts that were built elsewhere; "
                f"give it one of at most {LONGEST_HOME} bytes"
            )
        _write(manifest, root, seen, blobs)
        yield root if sandboxed else Path(seen)


def _write(manifest: _Manifest, root: Path, seen: str, blobs: Blobs) -> None:
    blobs.expect(entry.blob for entry in manifest.entries.values() if entry.blob)
    for path, entry in manifest.entries.items():
        (file := root / path).parent.mkdir(parents=True, exist_ok=True)
        if entry.link is not None:
            file.symlink_to(entry.link.replace(manifest.origin, seen))
        elif entry.blob:
            shutil.copyfile(intact(blobs, entry.blob), file)
            if seen != manifest.origin:
                repoint(file, os.fsencode(manifest.origin), os.fsencode(seen))
            file.chmod(0o755 if entry.executable else 0o644)


def repoint(path: Path, old: bytes, new: bytes) -> None:
    if path.stat().st_size:
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            at = content.find(old, 0)
            while at >= 0:
                content[at : at + len(old)] = new
                at = content.find(old, at + len(old))
