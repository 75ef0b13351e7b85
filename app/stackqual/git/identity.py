"""Whether two changes are one, though they were made on different commits."""

from typing import NamedTuple

from stackqual.git.merges import apply_change
from stackqual.git.mirror import Mirror


class Span(NamedTuple):
    """The change from one commit to another."""

    start: str
    end: str


def identical(mirror: Mirror, one: Span, other: Span) -> bool:
    """Each, replayed where the other starts, gives exactly the other's tree.

    A patch id would miss lines that moved to another function. One direction alone would miss a
    part that the new start already holds, and that a later rebase may bring back unread.
    """
    return _replays(mirror, one, other) and _replays(mirror, other, one)


def _replays(mirror: Mirror, change: Span, onto: Span) -> bool:
    merge = apply_change(mirror, onto.start, change.start, change.end)
    return merge.clean and merge.tree == mirror.tree_of(onto.end)
