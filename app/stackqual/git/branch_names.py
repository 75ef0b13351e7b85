"""Lists a clone's branches for shell completion.

The shell asks on every press of Tab, so this module is separate from ``clone``, whose imports are
slow to load.
"""

from pathlib import Path

import pygit2

from stackqual.git.program import git, readable


def local_branches(path: Path) -> list[str]:
    """The local branches of the repository that contains ``path``, if there is one."""
    if (found := pygit2.discover_repository(str(path.absolute()), True)) is None:
        return []
    listing = git(Path(found), "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
    return readable(listing).splitlines()
