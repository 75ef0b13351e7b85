"""What a checkout holds: its converted files, and the repository that builds find in it."""

import os
import subprocess

import pytest

from stackqual.core.errors import NotFoundError
from stackqual.git import trees, work_tree
from stackqual.git.checkout import read_checked_out
from stackqual.git.mirror import Mirror
from stackqual.git.work_tree import write_tree_repository
from tests.support.repos import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def mirror(tmp_path):
    return Mirror(tmp_path / "mirror")


def tree_of(repo, mirror):
    return mirror.tree_of(mirror.fetch_branch(str(repo.path), "main"))


def test_files_are_read_as_git_checks_them_out(repo, mirror, tmp_path):
    odd = os.fsdecode(b"c/caf\xe9 \n.bat")
    repo.commit(
        {
            ".gitattributes": "*.bat eol=crlf\n*.u16 working-tree-encoding=UTF-16LE\n",
            "c/.gitattributes": "id ident\nraw.bat -text\n",
            **dict.fromkeys(["c/a.bat", "c/raw.bat", "c/id", "c/plain", odd], "$Id$\n"),
            "c/t.u16": "text\n".encode("utf-16-le"),
        }
    )
    for link, target in {"c/link": "../d/a.bat", "d": "c", "out": "../x", "loop": "loop"}.items():
        (repo.path / link).symlink_to(target)
    repo.commit({})
    repo.git("clone", "-q", ".", str(clone := tmp_path / "clone"))
    tree, paths = tree_of(repo, mirror), ["c/a.bat", "c/raw.bat", "c/id", "c/t.u16", "c/link", odd]

    expected = [(clone / path).read_bytes() for path in paths]
    assert list(read_checked_out(mirror, tree, paths)) == expected
    assert list(read_checked_out(mirror, tree, ["c/caf\\xe9 \n.bat"])) == [b"$Id$\r\n"]
    for path in ("missing", "c", "out", "loop"):
        with pytest.raises(NotFoundError, match=path):
            list(read_checked_out(mirror, tree, [path]))


def checked_out(repo, mirror, folder, version, *, with_index=False):
    tree, index = tree_of(repo, mirror), folder.with_suffix(".index")
    folder.mkdir(exist_ok=True)
    trees.switch(mirror, tree, folder, index)
    write_tree_repository(mirror, tree, version, folder, index=index if with_index else None)
    return lambda *words: subprocess.check_output(["git", *words], cwd=folder, text=True).strip()


@pytest.mark.parametrize("large", [False, True])
def test_every_tree_has_the_same_history_and_a_clean_status(
    repo, mirror, tmp_path, monkeypatch, large
):
    monkeypatch.setattr(work_tree, "MOST_FILES", 0 if large else 100)
    folder, said = tmp_path / "work", set()
    for name in ("first", "second"):
        files = {".gitattributes": "* eol=crlf\n", "src/f": f"{name}\n", name: ""}
        repo.commit(files, "A secret")
        git = checked_out(repo, mirror, folder, "v1.2", with_index=large)
        assert git("diff-index", "HEAD") == git("status", "--porcelain") == ""
        assert name in git("ls-files").split()
        assert git("rev-parse", "--show-toplevel") == str(folder)
        said.add((git("describe", "--dirty"), git("rev-parse", "HEAD"), git("log", "-1")))
    [(described, head, _)] = said
    assert described == f"v1.2-1-g{head[:7]}"

    objects = git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    assert {repo.head(), repo.head("HEAD~:src/f")}.isdisjoint(objects)
    assert (repo.head("HEAD:src/f") in objects) is not large
    stored = [path.read_bytes() for path in (folder / ".git").rglob("*") if path.is_file()]
    assert not any(os.fsencode(tmp_path) in content for content in stored)
    (folder / "src/f").write_text("edited")
    assert git("status", "--porcelain") == "M src/f"


def test_a_link_in_place_of_the_repository_is_not_followed(repo, mirror, tmp_path):
    head = repo.commit({"f": ""})
    (folder := tmp_path / "work").mkdir()
    (folder / ".git").symlink_to(repo.path / ".git")
    git = checked_out(repo, mirror, folder, None)
    assert git("describe", "--always", "--tags") == git("rev-parse", "--short", "HEAD")
    assert repo.head() == head
