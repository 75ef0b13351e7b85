"""Run approvals. Whose code may run: that of writers, and a head that a writer has approved."""

import re
from collections.abc import Iterable, Iterator

from stackqual.domain.errors import StackqualError
from stackqual.domain.pulls import RunApproval, split_name
from stackqual.domain.stack import Layer, Outsider, Stack
from stackqual.services.context import Context, TaskName
from stackqual.services.lookup import find_open_pull
from stackqual.services.security.permissions import can_write
from stackqual.store import audit, pulls, repositories
from stackqual.store.tables import PullRow, RepositoryRow

_QUEUE = "the merge queue"


def outsiders_in(
    context: Context, stack: Stack, elsewhere: Iterable[Layer]
) -> tuple[Outsider, ...]:
    """Those of a pull's stack, or of a merge group unless the operator has the sandbox off."""
    found = outsiders(context, [*elsewhere, *stack.layers])
    return found if context.settings.sandbox == "off" else (*found, *_queued(context, stack))


def _queued(context: Context, group: Stack) -> Iterator[Outsider]:
    """A writer has queued each, which approves the run. One not heard of yet may be anybody's."""
    for name in group.members:
        with context.database.read() as session:
            repository = repositories.registered(session, group.repo)
            row = pulls.find(session, repository.id, split_name(name)[1])
        if (author := _stranger(context, repository, row) if row else "") is not None:
            yield Outsider(pull=name, head=group.head, author=author, run_approved_by=_QUEUE)


def outsiders(context: Context, layers: Iterable[Layer]) -> tuple[Outsider, ...]:
    """Those of the layers, in any repository, that someone without write access can push to."""
    found = []
    for layer in layers:
        repo, key = split_name(layer.pull)
        with context.database.read() as session:
            repository = repositories.registered(session, repo)
            row = pulls.find(session, repository.id, key)
        assert row is not None
        if (author := _stranger(context, repository, row)) is not None:
            by = next((a.by for a in row.pull.edits.run_approvals if a.head == layer.head), None)
            found.append(
                Outsider(pull=layer.pull, head=layer.head, author=author, run_approved_by=by)
            )
    return tuple(found)


def approve(context: Context, repo: str, number: int, head: str, by: str) -> None:
    """Let exactly this head run. The caller has checked that ``by`` may say so."""
    # A prefix would not do: a commit with the same first digits takes seconds to make.
    if not re.fullmatch(r"[0-9a-f]{40}", head := head.lower()):
        raise StackqualError("Give all 40 hex digits of the head that you have read.")
    with context.database.write() as session:
        row = find_open_pull(session, repo, number)
        if row.pull.head != head:
            raise StackqualError(
                f"The head of {row.pull.name} is {row.pull.head}, not {head}. "
                "Read that one before you approve it."
            )
        edits = row.pull.edits
        if all(approval.head != head for approval in edits.run_approvals):
            approvals = (*edits.run_approvals, RunApproval(head=head, by=by))
            edits = edits.model_copy(update={"run_approvals": approvals})
            row.pull = row.pull.model_copy(update={"edits": edits})
            pulls.mark_changed(session, row)
            audit.record(session, by, "approve_run", row.pull.name, head)
    context.send(TaskName.REFRESH)


def _stranger(context: Context, repository: RepositoryRow, row: PullRow) -> str | None:
    """Who lacks write access, of its author and its fork's owner."""
    pull = row.pull
    if pull.number is None or pull.state == "merged":  # Only a writer can queue or merge it.
        return None
    if context.github is None:  # Nobody can be asked, but only writers push to its own branches.
        return pull.author if pull.from_fork else None
    # A writer may open a pull from anybody's fork, whose owner then decides what its head is.
    logins = dict.fromkeys((pull.author, row.fork_owner or pull.author))
    return next((login for login in logins if not can_write(context, repository, login)), None)
