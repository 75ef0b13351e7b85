"""A mirror as two files: its refs, and one pack of all its objects."""

import shutil
from pathlib import Path

from stackqual.git.mirror import Mirror
from stackqual.git.program import git

_REFS, _PACK = "refs.txt", "objects.pack"


def archive(mirror: Mirror, folder: Path) -> None:
    """Others may fetch meanwhile. Not a bundle, which leaves out the trees that no ref reaches."""
    folder.mkdir(parents=True)
    listing = "--format=update %(refname) %(objectname)"
    (folder / _REFS).write_bytes(git(mirror.path, "for-each-ref", listing))
    every = git(mirror.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    # Git drafts a pack among its own objects, and cannot move it to another file system.
    (drafts := folder.absolute() / "objects").mkdir()
    quoted = str(mirror.path / "objects").replace("\\", "\\\\").replace('"', '\\"')
    env = {"GIT_OBJECT_DIRECTORY": str(drafts), "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}
    name = git(mirror.path, "pack-objects", "--quiet", str(drafts / "all"), stdin=every, env=env)
    (drafts / f"all-{name.decode().strip()}.pack").rename(folder / _PACK)
    shutil.rmtree(drafts)


def unarchive(folder: Path, mirror: Mirror) -> None:
    pack = mirror.path / "objects" / "pack" / "pack-restored.pack"
    shutil.copyfile(folder / _PACK, pack)
    git(mirror.path, "index-pack", str(pack))
    git(mirror.path, "update-ref", "--stdin", stdin=(folder / _REFS).read_bytes())
    git(mirror.path, "pack-refs", "--all")
    git(mirror.path, "commit-graph", "write", "--reachable")
