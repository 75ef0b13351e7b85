"""What a commit or a revision is held against, so that only its author's work shows."""

from dataclasses import dataclass
from datetime import UTC, datetime

from stackqual.git.merges import Merge, empty_commit, merge_commits, write_commit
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
    parents = [str(id) for id in mirror.commit(commit).parent_ids]
    merged, *rest = parents or [empty_commit(mirror)]
    clean, conflicts = True, set[str]()
    for parent in rest:
        merge = merge_commits(mirror, merged, parent)
        clean, conflicts = clean and merge.clean, conflicts.union(merge.conflicts)
        merged = write_commit(mirror, merge.tree, [merged, parent])
    return Merge(mirror.tree_of(merged), clean, tuple(sorted(conflicts)))
