"""Creates the ``.git`` folder that builds and gates find in a work tree.

The repository has two commits with fixed ids, and the target's tag is on the first. A replacement
ref gives ``HEAD`` the tree that is checked out. Every side therefore reports the same version and
commit, and ``git status`` is clean. The repository contains nothing from the mirror but that tree.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pygit2
from pygit2.enums import ObjectType, RepositoryOpenFlag

from stackqual.core.errors import NotFoundError
from stackqual.git.checkout import attribute_files, listing_of
from stackqual.git.mirror import EMAIL, Mirror
from stackqual.git.program import borrowing_objects, git, lines
from stackqual.git.remote import is_ref
from stackqual.git.submodules import gitlink_names

MOST_FILES, MOST_BYTES = 20_000, 256 << 20
"""A larger tree's blobs are left out, because copying them would cost more than the checkout."""

_BRANCH = "refs/heads/stackqual"
"""If the branch had the target's name, ``git diff --check main`` would see no change and pass."""
_TIME = 946_684_800
"""The start of 2000. Builds take ``SOURCE_DATE_EPOCH`` from it, and zip has no year before 1980."""
_SIGNATURE = f"stackqual <{EMAIL}> {_TIME} +0000"
_CONFIG = """\
[core]
    repositoryformatversion = 0
    bare = false
    checkStat = minimal
    trustctime = false
[gc]
    auto = 0
"""


def write_tree_repository(
    mirror: Mirror, tree: str, version: str | None, work_tree: Path, *, index: Path | None = None
) -> None:
    """Replace ``work_tree/.git`` with a repository for the tree that is checked out there.

    ``version`` comes from ``version_tags``. ``index`` is the index that the files were checked out
    with. Without it, git has to read every file.
    """
    git_dir = work_tree.absolute() / ".git"
    if git_dir.is_dir() and not git_dir.is_symlink():
        shutil.rmtree(git_dir)
    git_dir.unlink(missing_ok=True)
    for folder in ("objects/pack", "objects/info", "refs/heads", "refs/tags"):
        (git_dir / folder).mkdir(parents=True)
    _write(git_dir / "HEAD", f"ref: {_BRANCH}\n")
    _write(git_dir / "config", _CONFIG)
    # This tree has LFS content as plain blobs. The machine's filter must not turn it into pointers.
    _write(git_dir / "info/attributes", "* -filter\n")
    _copy_objects(mirror, tree, git_dir)
    _write_history(git_dir, tree, version)
    _disable_submodules(mirror, tree, git_dir)

    env = {"GIT_WORK_TREE": str(git_dir.parent)}
    if index:
        # Keep the index's time. Git uses it to find files that may have changed in the same
        # instant.
        shutil.copy2(index, git_dir / "index")
    git(git_dir, "read-tree", "--reset", tree, env=env)
    # Refresh the index now. It is read-only later, and `git diff-index` would report the tree as
    # dirty.
    refresh = ("update-index", "-q", "--ignore-submodules", "--refresh")
    git(git_dir, "-C", str(git_dir.parent), *refresh, env=env)


def _copy_objects(mirror: Mirror, tree: str, git_dir: Path) -> None:
    listing = listing_of(mirror, tree)
    roots, options = [tree], []
    if len(listing) > MOST_FILES or _size(mirror, tree) > MOST_BYTES:
        roots += [listing[path].id for path in attribute_files(listing)]
        options = ["--filter=blob:none"]
    # Pack from inside the new repository, because git cannot move a pack to another file system.
    env = borrowing_objects(mirror.path)
    walk = ("rev-list", "--objects", "--no-object-names", *options, "--stdin")
    ids = git(git_dir, *walk, stdin=lines(roots), env=env)
    pack = ("pack-objects", "--quiet", "--window=0", "--compression=1", "--delta-base-offset")
    git(git_dir, *pack, str(git_dir / "objects/pack/pack"), stdin=ids, env=env)


def _disable_submodules(mirror: Mirror, tree: str, git_dir: Path) -> None:
    """Make ``git submodule update --init`` ignore the submodules that the policy skips.

    The command would otherwise fail, because it cannot write to this repository.
    """
    with suppress(NotFoundError):
        for name in gitlink_names(mirror, tree):
            for key, value in {"url": os.devnull, "active": "true", "update": "none"}.items():
                git(git_dir, "config", f"submodule.{name}.{key}", value)


def _size(mirror: Mirror, tree: str) -> int:
    sizes = git(mirror.path, "ls-tree", "-r", "--format=%(objectsize)", tree).split()
    return sum(int(size) for size in sizes if size.isdigit())


def _write_history(git_dir: Path, tree: str, version: str | None) -> None:
    objects = pygit2.Repository(str(git_dir), RepositoryOpenFlag.NO_SEARCH).odb

    def commit(tree: object, message: str, parent: str = "") -> str:
        people = f"author {_SIGNATURE}\ncommitter {_SIGNATURE}\n"
        parents = f"parent {parent}\n" if parent else ""
        text = f"tree {tree}\n{parents}{people}\n{message}\n"
        return str(objects.write(ObjectType.COMMIT, text.encode()))

    empty = objects.write(ObjectType.TREE, b"")
    first = commit(empty, "The last release")
    head, real = (commit(one, "The tree that stackqual checks", first) for one in (empty, tree))
    _write(git_dir / _BRANCH, f"{head}\n")
    if real != head:
        _write(git_dir / "refs/replace" / head, f"{real}\n")
    # Some builds depend on this file, and create it if it is missing.
    _write(git_dir / "logs/HEAD", f"{'0' * 40} {head} {_SIGNATURE}\tcheckout\n")
    for age, name in enumerate((version or "").split(" ")):
        if is_ref(ref := f"refs/tags/{name}"):
            # When a commit has several tags, `git describe` chooses the newest.
            tagger = f"stackqual <{EMAIL}> {_TIME - age} +0000"
            text = f"object {first}\ntype commit\ntag {name}\ntagger {tagger}\n\n{name}\n"
            _write(git_dir / ref, f"{objects.write(ObjectType.TAG, text.encode())}\n")


def _write(path: Path, text: str) -> None:
    """Write a file with a fixed time, so that builds that depend on ``.git/HEAD`` stay cached."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    os.utime(path, (_TIME, _TIME))
