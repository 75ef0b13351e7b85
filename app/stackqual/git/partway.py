"""A pull as it stood at one of its own commits, composed on the baseline that it has now."""

from stackqual.domain.records import Record
from stackqual.domain.stack import Layer, Stack
from stackqual.git.changes import difference
from stackqual.git.compose import Conflict, compose
from stackqual.git.history import History
from stackqual.git.merges import merge_commits, write_commit
from stackqual.git.mirror import Mirror
from stackqual.git.program import readable


class Commit(Record):
    id: str
    author: str
    subject: str


def describe(mirror: Mirror, sha: str) -> Commit:
    commit = mirror.commit(sha)
    return Commit(
        id=sha,
        author=readable(b"%s <%s>" % (commit.author.raw_name, commit.author.raw_email)),
        subject=readable(commit.raw_message.strip().partition(b"\n")[0].strip()),
    )


def own_parents(mirror: Mirror, stack: Stack) -> dict[str, list[str]]:
    """Each own commit's nearest own ancestors, looking past other pulls' commits between."""
    own = set(stack.own_commits)
    nearest: dict[str, list[str]] = {}
    for commit, parents in History(mirror.path, stack.base, [stack.head]).parents.items():
        found = (n for p in parents for n in ([p] if p in own else nearest.get(p, [])))
        nearest[commit] = list(dict.fromkeys(found))
    return {commit: parents for commit, parents in nearest.items() if commit in own}


def up_to(mirror: Mirror, stack: Stack, commit: str) -> Stack | Conflict:
    """The stack with only the own commits that ``commit`` holds."""
    assert stack.baseline is not None
    if commit == stack.head:
        return stack
    whole = stack.layers[-1]
    # The branch may have merged its target since. That is no change of the commit's.
    merge = merge_commits(mirror, whole.merge_base, commit)
    if not merge.clean:
        return Conflict(whole, merge.conflicts)
    caught_up = write_commit(mirror, merge.tree, [commit, whole.merge_base])
    layer = Layer(whole.pull, caught_up, whole.merge_base)
    composition = compose(mirror, stack.baseline.commit, [layer])
    if composition.conflict:
        return composition.conflict
    candidate = composition.steps[-1]
    held = History(mirror.path, stack.base, [commit]).parents
    return stack.model_copy(
        update={
            "head": commit,
            "own_commits": tuple(own for own in stack.own_commits if own in held),
            "layers": (*stack.layers[:-1], layer),
            "candidate": candidate,
            "changes": difference(mirror, stack.baseline.tree, candidate.tree).changes,
        }
    )
