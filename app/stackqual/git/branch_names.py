"""The names of a clone's branches, which a shell asks for as its user types."""

from pathlib import Path

import pygit2

from stackqual.git.program import git, readable


def local_branches(path: Path) -> list[str]:
    if (found := pygit2.discover_repository(str(path.absolute()), True)) is None:
        return []
    listing = git(Path(found), "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
    return readable(listing).splitlines()
