"""The ``.git`` that builds and gates find in a work tree.

It has two commits with fixed ids, and the target's tag on the first. A replacement ref gives
``HEAD`` the tree that is checked out. So every side reports the same version and commit, and
``git status`` is clean, while nothing of the mirror is there but that one tree.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pygit2
from pygit2.enums import ObjectType, RepositoryOpenFlag

from stackqual.domain.errors import NotFoundError
from stackqual.git.checkouts import attribute_files, listing_of
from stackqual.git.merges import EMAIL
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, lines
from stackqual.git.remote import is_ref
from stackqual.git.submodules import gitlink_names

MOST_FILES, MOST_BYTES = 20_000, 256 << 20
"""The contents of a larger tree are left out, as copying them would cost more than a checkout."""

_BRANCH = "refs/heads/stackqual"
"""Under a target's name, a gate such as ``git diff --check main`` would see no change and pass."""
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
    """Create ``work_tree/.git`` anew, for the tree's files, which are already checked out there.

    ``version`` is as ``version_tags`` gives it.
    ``index`` is the one that they were checked out with. Without it, git reads every file.
    """
    git_dir = work_tree.absolute() / ".git"
    if git_dir.is_dir() and not git_dir.is_symlink():
        shutil.rmtree(git_dir)
    git_dir.unlink(missing_ok=True)
    for folder in ("objects/pack", "objects/info", "refs/heads", "refs/tags"):
        (git_dir / folder).mkdir(parents=True)
    _write(git_dir / "HEAD", f"ref: {_BRANCH}\n")
    _write(git_dir / "config", _CONFIG)
    # LFS content is committed as it is here, so the machine's filter must not make pointers of it.
    _write(git_dir / "info/attributes", "* -filter\n")
    _copy_objects(mirror, tree, git_dir)
    _write_history(git_dir, tree, version)
    _leave_submodules_out(mirror, tree, git_dir)

    env = {"GIT_WORK_TREE": str(git_dir.parent)}
    if index:
        # With its time, by which git knows the files that may have changed in the same instant.
        shutil.copy2(index, git_dir / "index")
    git(git_dir, "read-tree", "--reset", tree, env=env)
    # Nothing can refresh a read-only index later, and `git diff-index` would call the tree dirty.
    refresh = ("update-index", "-q", "--ignore-submodules", "--refresh")
    git(git_dir, "-C", str(git_dir.parent), *refresh, env=env)


def _copy_objects(mirror: Mirror, tree: str, git_dir: Path) -> None:
    listing = listing_of(mirror, tree)
    wanted, options = [tree], []
    if len(listing) > MOST_FILES or _size(mirror, tree) > MOST_BYTES:
        wanted += [listing[path].id for path in attribute_files(listing)]
        options = ["--filter=blob:none"]
    # Git drafts a pack among its own objects, and cannot move it to another file system.
    quoted = str(mirror.path / "objects").replace("\\", "\\\\").replace('"', '\\"')
    env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}
    walk = ("rev-list", "--objects", "--no-object-names", *options, "--stdin")
    ids = git(git_dir, *walk, stdin=lines(wanted), env=env)
    pack = ("pack-objects", "--quiet", "--window=0", "--compression=1", "--delta-base-offset")
    git(git_dir, *pack, str(git_dir / "objects/pack/pack"), stdin=ids, env=env)


def _leave_submodules_out(mirror: Mirror, tree: str, git_dir: Path) -> None:
    """Or ``git submodule update --init`` would fail on a skipped one, as it cannot write here."""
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
            # Of one commit's tags, `git describe` takes the newest.
            tagger = f"stackqual <{EMAIL}> {_TIME - age} +0000"
            text = f"object {first}\ntype commit\ntag {name}\ntagger {tagger}\n\n{name}\n"
            _write(git_dir / ref, f"{objects.write(ObjectType.TAG, text.encode())}\n")


def _write(path: Path, text: str) -> None:
    """With a fixed time, so that a build which depends on ``.git/HEAD`` finds nothing to redo."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    os.utime(path, (_TIME, _TIME))
