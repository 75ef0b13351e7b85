"""One commit as a reviewer reads it: its message, and the tree that its diff starts from."""

from dataclasses import dataclass
from datetime import UTC, datetime

from stackqual.git.merges import Merge, merge_all
from stackqual.git.mirror import Mirror
from stackqual.git.program import readable

_LAST_SECOND = 253_402_300_799
"""Of the year 9999. A commit may claim any date."""


@dataclass(frozen=True)
class Described:
    message: str
    author: str
    authored_at: datetime
    is_merge: bool


def described(mirror: Mirror, sha: str) -> Described:
    commit = mirror.commit(sha)
    when = datetime.fromtimestamp(min(max(commit.author.time, 0), _LAST_SECOND), UTC)
    message, author = readable(commit.raw_message), readable(commit.author.raw_name)
    return Described(message.strip(), author, when, len(commit.parent_ids) > 1)


def before(mirror: Mirror, commit: str) -> Merge:
    """Its parent, or git's own merge of its parents: a merge's change is what was done by hand."""
    return merge_all(mirror, [str(id) for id in mirror.commit(commit).parent_ids])[1]
