"""Decides whose code may run.

Code from people with write access may always run. Anyone else is an outsider, whose head runs only
after someone with write access has approved it.
"""

import re
from collections.abc import Iterable, Iterator

from stackqual.context import Context, TaskName
from stackqual.core.errors import StackqualError
from stackqual.core.pulls import RunApproval
from stackqual.core.stack import Layer, Outsider, Stack
from stackqual.core.text import split_name
from stackqual.db import audit, pulls, repositories
from stackqual.db.lookup import find_open_pull
from stackqual.db.tables import PullRow, RepositoryRow

_QUEUE = "the merge queue"


def outsiders_in(
    context: Context, stack: Stack, elsewhere: Iterable[Layer]
) -> tuple[Outsider, ...]:
    """The outsiders in a pull's stack or in a merge group.

    The members of a merge group are left out if the operator has turned the sandbox off.
    """
    found = outsiders(context, [*elsewhere, *stack.layers])
    return (
        found if context.settings.sandbox == "off" else (*found, *_queued_outsiders(context, stack))
    )


def outsiders(context: Context, layers: Iterable[Layer]) -> tuple[Outsider, ...]:
    """The layers, in any repository, that someone without write access can push to."""
    found = []
    for layer in layers:
        repo, key = split_name(layer.pull)
        with context.database.read() as session:
            repository = repositories.registered(session, repo)
            row = pulls.find(session, repository.id, key)
        assert row is not None
        if (author := _login_without_write_access(context, repository, row)) is not None:
            by = next((a.by for a in row.pull.edits.run_approvals if a.head == layer.head), None)
            found.append(
                Outsider(pull=layer.pull, head=layer.head, author=author, run_approved_by=by)
            )
    return tuple(found)


def approve(context: Context, repo: str, number: int, head: str, by: str) -> None:
    """Allow exactly this head to run. The caller must have checked that ``by`` may approve it."""
    # A prefix is not enough, because forging a commit with the same first digits takes seconds.
    if not re.fullmatch(r"[0-9a-f]{40}", head := head.lower()):
        raise StackqualError("Give all 40 hex digits of the head that you have read.")
    with context.database.write() as session:
        row = find_open_pull(session, repo, number)
        if row.pull.head != head:
            raise StackqualError(
                f"The head of {row.pull.name} is {row.pull.head}, not {head}. "
                "Read the current head before you approve it."
            )
        edits = row.pull.edits
        if all(approval.head != head for approval in edits.run_approvals):
            approvals = (*edits.run_approvals, RunApproval(head=head, by=by))
            edits = edits.model_copy(update={"run_approvals": approvals})
            row.pull = row.pull.model_copy(update={"edits": edits})
            pulls.mark_changed(session, row)
            audit.record(session, by, "approve_run", row.pull.name, head)
    context.send(TaskName.REFRESH)


def _queued_outsiders(context: Context, group: Stack) -> Iterator[Outsider]:
    """The outsiders among a merge group's members.

    Queueing a pull takes write access, so it counts as an approval. A member that is not stored yet
    could be anybody's, so it counts as an outsider.
    """
    for name in group.members:
        with context.database.read() as session:
            repository = repositories.registered(session, group.repo)
            row = pulls.find(session, repository.id, split_name(name)[1])
        if (
            author := _login_without_write_access(context, repository, row) if row else ""
        ) is not None:
            yield Outsider(pull=name, head=group.head, author=author, run_approved_by=_QUEUE)


def _login_without_write_access(
    context: Context, repository: RepositoryRow, row: PullRow
) -> str | None:
    """The pull's author or the owner of its fork, if either lacks write access."""
    pull = row.pull
    if pull.number is None or pull.state == "merged":  # Queueing or merging needs write access.
        return None
    # GitHub cannot be asked, but pushing to the repository's own branches needs write access.
    if not context.has_github:
        return pull.author if pull.from_fork else None
    # Someone with write access can open a pull from anybody's fork, whose owner then controls the
    # head.
    logins = dict.fromkeys((pull.author, row.fork_owner or pull.author))
    return next((login for login in logins if not context.can_write(repository, login)), None)
