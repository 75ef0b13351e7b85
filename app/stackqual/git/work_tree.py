"""The user's files as they are on disk. Unlike ``Clone``, it needs no commit."""

import os
from pathlib import Path

import pygit2

from stackqual.git.program import git


class WorkTree:
    def __init__(self, git_dir: Path, top: Path, excludes: Path) -> None:
        self._git_dir, self.top, self._excludes = git_dir, top, excludes

    def has_commits(self) -> bool:
        return bool(git(self._git_dir, "rev-list", "--max-count=1", "--all"))

    def ignored(self) -> set[str]:
        """Files, and whole folders by their own path."""
        how = ("--others", "--ignored", "--exclude-standard", "--directory")
        return {path.removesuffix("/") for path in self._list("ls-files", *how)}

    def uncommitted(self) -> list[str]:
        how = ("--porcelain", "--no-renames", "--untracked-files=normal")
        return [entry[3:] for entry in self._list("status", *how, "--ignore-submodules=dirty")]

    def _list(self, *arguments: str) -> list[str]:
        # Otherwise `git status` writes the index.
        env = {"GIT_WORK_TREE": str(self.top), "GIT_OPTIONAL_LOCKS": "0"}
        config = ("-c", f"core.excludesFile={self._excludes}", "-c", "core.fsmonitor=false")
        listing = git(self._git_dir, "-C", str(self.top), *config, *arguments, "-z", env=env)
        return os.fsdecode(listing).split("\0")[:-1]


def work_tree_at(path: Path) -> WorkTree | None:
    """None outside a repository, and in a bare one."""
    here = path.resolve()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
    found = pygit2.discover_repository(str(here), True)
    if not (top and found and found == pygit2.discover_repository(str(top), True)):
        return None
    return WorkTree(Path(found), top, _own_excludes())


def _own_excludes() -> Path:
    """Git runs without the user's configuration, yet what they ignore everywhere is no change."""
    try:
        named = pygit2.Config.get_global_config()["core.excludesFile"]
    except (KeyError, OSError, pygit2.GitError):
        named = None
    usual = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    return Path(os.path.expanduser(named or usual))
