"""Trees as a pack, for a worker.

Git's own protocol negotiates by history. Many of a job's trees are in no commit, and a worker
needs no history, so it names the trees that it wants and some that it has.
"""

from contextlib import AbstractContextManager
from typing import Annotated

import pygit2
from pydantic import Field

from stackqual.domain.errors import NotFoundError
from stackqual.domain.records import Record
from stackqual.git.mirror import Mirror
from stackqual.git.program import git_streaming, lines

PACK_TYPE = "application/x-git-packed-objects"
_Ids = Annotated[list[Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]], Field(max_length=1000)]


class PackRequest(Record):
    """A commit stands for itself and its tree, without its parents."""

    want: _Ids
    have: _Ids


def packing(mirror: Mirror, request: PackRequest) -> AbstractContextManager[int]:
    """Entering it starts git, and gives a descriptor with the pack."""
    words = []
    for id in request.want:
        found = mirror.repository.get(id)
        if not isinstance(found, pygit2.Tree | pygit2.Commit):
            raise NotFoundError(f"The service's mirror has no tree {id}.")
        words += [f"--shallow {id}", id] if isinstance(found, pygit2.Commit) else [id]
    for id in request.have:
        if isinstance(found := mirror.repository.get(id), pygit2.Tree | pygit2.Commit):
            words.append(f"^{found.peel(pygit2.Tree).id}")
    # With no search for deltas, the first bytes leave before any proxy gives up.
    options = "--revs", "--stdout", "--quiet", "--window=0", "--delta-base-offset"
    return git_streaming(
        mirror.path, "pack-objects", *options, "--no-use-bitmap-index", stdin=lines(words), env={}
    )
