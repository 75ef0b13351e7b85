from random import Random

import pytest

from stackqual.git.compose import CommitRange, same_change
from stackqual.git.mirror import Mirror

BLOCK = ["{", "a", "b", "c", "d", "e", "f", "}"]


def text(*edits):
    """Six functions with one body, so that a line has the same context in each."""
    lines = [line for n in range(6) for line in (f"function {n}", *BLOCK)]
    for function, line in sorted(edits, reverse=True):
        lines.insert(function * 9 + 5, line)
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("seed", range(4))
def test_only_a_clean_rebase_is_identical(project, seed):
    mine, theirs, other, second = Random(seed).sample(range(6), 4)
    own, moved = [(mine, "new"), (second, "more")], (theirs, "landed")
    start = project.commit({"f": text(), "data": b"\0a"})
    first = CommitRange(start, project.branch("first", {"f": text(*own), "data": b"\0b"}))
    main = project.branch("moved", {"f": text(moved), "unrelated": "x"})
    mirror = Mirror(project.path / ".git")

    def same(*edits, onto=main, data=b"\0b", **files):
        end = project.branch("again", {"f": text(moved, *edits), "data": data, **files}, onto)
        return same_change(mirror, first, CommitRange(onto, end))

    assert same(*own)
    project.git("update-index", "--chmod=+x", "f")
    project.git("commit", "-qm", "Mode")
    assert not same_change(mirror, first, CommitRange(main, project.head()))
    project.git("reset", "-q", "--hard")
    assert not same((other, "new"), own[1])
    assert not same((mine, "new "), own[1])
    assert not same(*own, data=b"\0c")
    assert not same(*own, extra="x")
    assert not same(*own, onto=project.branch("part", {"f": text(moved, own[0])}, main))
