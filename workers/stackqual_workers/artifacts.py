"""Collects a build's declared artifacts, and lays them out again without the rest of the tree."""

import mmap
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from stackqual.core.builds import Artifacts
from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Blobs, Observation, Status
from stackqual.core.patterns import path_matcher
from stackqual.core.records import Record, digest
from stackqual.core.text import listed
from stackqual.gates.files import portable_digest, search_file, verified_blob
from stackqual_workers import folders
from stackqual_workers.sandbox.bubblewrap import TREE

LONGEST_HOME = 100
"""A home folder whose path has at most this many bytes can use artifacts from any other home."""
BUILD_PATH = LONGEST_HOME + 41
"""The length of the path in which artifacts are built without a sandbox.

It is the length of a work tree's path in the longest home. Shorter homes pad the path.
"""


@dataclass(frozen=True)
class _Entry:
    blob: str | None = None
    executable: bool = False
    link: str | None = None


class _Manifest(Record):
    origin: str
    """The folder that the artifacts were built in."""
    entries: dict[str, _Entry]


def collect(
    build_result: Observation, tree: Path, origin: str, patterns: tuple[str, ...], blobs: Blobs
) -> Observation:
    """Stores the files that match ``patterns``, and adds their manifest to the build's result.

    ``origin`` is the path at which the build saw its tree. The artifacts' digest does not depend on
    that path.
    """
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
            # The digest replaces the build's path with "{tree}". A file that really contains the
            # text "{tree}" gets a second digest, to distinguish it from one that contains the path.
            if search_file(tree / path, r"\{tree\}") is not None:
                contents[path].append(portable_digest(tree / path, {"root": origin}))
    if not entries:
        message = f"it made none of its artifacts, {listed(patterns)}"
        return replace(build_result, status=Status.FAILED, message=message)
    manifest = _Manifest(origin=origin, entries=entries).model_dump_json().encode()
    return replace(
        build_result,
        blobs={"artifacts": blobs.put(manifest)},
        detail={"artifacts": digest(contents)},
    )


@contextmanager
def laid_out(artifacts: Artifacts, parent: Path, blobs: Blobs, sandboxed: bool) -> Iterator[Path]:
    """Gives a folder that contains only the artifacts.

    Paths into the build's folder, such as a RUNPATH, are rewritten to point at this copy. Otherwise
    a program would load whatever that folder contains by now, under an unchanged digest. The new
    path is as long as the old one, so no offset in a binary moves.
    """
    manifest = _Manifest.model_validate_json(blobs.path(artifacts.manifest).read_bytes())
    length, root = len(os.fsencode(manifest.origin)), parent / "tree"
    with ExitStack() as stack:
        if sandboxed:
            new_origin = TREE.ljust(length, "/")
        elif manifest.origin == TREE:
            # No path in the home folder is as short as the sandbox's path, so use a link.
            new_origin = f"/tmp/{secrets.token_hex(length)}"[:length]
            os.symlink(root, new_origin)
            stack.callback(os.unlink, new_origin)
        elif (room := length - len(os.fsencode(parent)) - 1) > 0:
            new_origin = str(root := parent / "tree".ljust(room, "_")[:room])
        else:
            raise MachineFaultError(
                "the worker's home is too long for artifacts that were built elsewhere; "
                f"give it one of at most {LONGEST_HOME} bytes"
            )
        _write(manifest, root, new_origin, blobs)
        yield root if sandboxed else Path(new_origin)


def _write(manifest: _Manifest, root: Path, new_origin: str, blobs: Blobs) -> None:
    blobs.expect(entry.blob for entry in manifest.entries.values() if entry.blob)
    for path, entry in manifest.entries.items():
        (file := root / path).parent.mkdir(parents=True, exist_ok=True)
        if entry.link is not None:
            file.symlink_to(entry.link.replace(manifest.origin, new_origin))
        elif entry.blob:
            shutil.copyfile(verified_blob(blobs, entry.blob), file)
            if new_origin != manifest.origin:
                repoint(file, os.fsencode(manifest.origin), os.fsencode(new_origin))
            file.chmod(0o755 if entry.executable else 0o644)


def repoint(path: Path, old: bytes, new: bytes) -> None:
    """Replaces each occurrence of ``old`` in a file with ``new``, which has the same length."""
    if path.stat().st_size:
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            at = content.find(old, 0)
            while at >= 0:
                content[at : at + len(old)] = new
                at = content.find(old, at + len(old))
