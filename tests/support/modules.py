"""Submodules and Git LFS files in test repositories, written as git and git-lfs write them."""

import hashlib

from tests.support.repos import Repo

LFS = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def library(path, files):
    repo = Repo(path)
    repo.commit(files)
    return repo


def link(repo, path, commit, url=None, name=None, **settings):
    """Commit a submodule that is not cloned. With no URL, only its commit moves."""
    (repo.path / path).mkdir(parents=True, exist_ok=True)
    if url is not None:
        for key, value in {"path": path, "url": url, **settings}.items():
            repo.git("config", "-f", ".gitmodules", f"submodule.{name or path}.{key}", str(value))
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    return repo.commit({}, f"Move {path}")


def lfs_object(git_dir, content):
    """Put the content in that repository's LFS store, if one is given, and return its pointer."""
    oid = hashlib.sha256(content).hexdigest()
    if git_dir:
        file = git_dir / "lfs/objects" / oid[:2] / oid[2:4] / oid
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"
