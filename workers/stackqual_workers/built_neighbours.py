"""The files that a build leaves in a corpus's folder, such as a generated header."""

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from stackqual.domain.builds import Checkout
from stackqual.domain.corpora import File, Item
from stackqual.gates.files import copy_with_digest
from stackqual.gates.links import is_folder
from stackqual.git import checkouts, trees
from stackqual_workers.workspace import Workspace

_MOST_COPIED = 64 << 20
_LEFT_OUT = {".git", "__pycache__"}
"""Python would take the bytecode of a module's new form for that of its old one."""


def built_neighbours(
    item: Item, checkout: Checkout, tree: Path, workspace: Workspace
) -> list[File]:
    """Those of the item's corpus, by their paths in the tree. Call it before any item runs.

    Files are copied now, as a command could later put a link in the place of a folder. Folders,
    and the largest files, are links whose ``link`` is the worker's path.
    """
    above = accumulate(item.folder.split("/"), posixpath.join)
    if item.source or not checkout.build or not all(is_folder(tree / path) for path in above):
        return []
    mirror = workspace.mirror_with(checkout.repo, [checkout.tree])
    folder = trees.folder_id(mirror, checkout.tree, item.folder or ".")
    listing = checkouts.listing_of(mirror, folder) if folder else {}
    committed = {posixpath.join(item.folder, os.fsdecode(path)) for path in listing}
    folders = {above for path in committed for above in accumulate(path.split("/"), posixpath.join)}
    found = sorted(_uncommitted(tree, item.folder, committed, folders))
    if not found:
        return []
    files, copies, total = [], workspace.new_folder("built"), 0
    for number, (size, path, mode) in enumerate(found):
        if stat.S_ISREG(mode) and (total := total + size) <= _MOST_COPIED:
            with suppress(FileNotFoundError, PermissionError):
                sha256 = copy_with_digest(tree / path, copy := copies / str(number))
                files.append(File(path, sha256, copy.as_uri(), size, bool(mode & stat.S_IXUSR)))
        else:
            files.append(File(path, "", link=str(tree / path)))
    return files


def _uncommitted(
    tree: Path, folder: str, committed: set[str], folders: set[str]
) -> Iterator[tuple[int, str, int]]:
    """The size, path and mode of each. With no sandbox, another job may remove one meanwhile."""
    for name in set(os.listdir(tree / folder)) - _LEFT_OUT:
        if (path := posixpath.join(folder, name)) in committed:
            continue
        with suppress(FileNotFoundError, PermissionError):
            status = (tree / path).lstat()
            if path in folders and stat.S_ISDIR(status.st_mode):
                yield from _uncommitted(tree, path, committed, folders)
            else:
                yield status.st_size, path, status.st_mode
