"""A maintainer's corrections to a pull's edges and to the range of its own commits."""

import re
from typing import Literal

from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.facts import Rerun
from stackqual.core.pulls import (
    MOST_PULLS,
    EdgeEdit,
    OwnRange,
    Pull,
    PullEdits,
    check_repo_name,
    pull_name,
)
from stackqual.core.text import split_name
from stackqual.db import audit, pulls
from stackqual.db.lookup import find_open_pull, find_pull
from stackqual.db.tables import PullRow
from stackqual.git.history import has_ancestor
from stackqual.stacks.graph import BaseBranches, build_graph, edges_of

Action = Literal["add", "remove", "undo"]


def edits_of(context: Context, repo: str, number: int) -> PullEdits:
    with context.database.read() as session:
        return find_pull(session, repo, number).pull.edits


def edit_edge(
    context: Context, repo: str, number: int, other: str, action: Action, by: str, reason: str = ""
) -> None:
    """Add or remove the pull's edge to another pull, or undo an earlier edit.

    A pull has at most one edit for each other pull, so a new edit replaces the earlier one.
    """
    with context.database.write() as session:
        row = find_open_pull(session, repo, number)
        known = pulls.StoredPulls(session, row.repository)
        branches = BaseBranches(known, row.repository.default_branch)
        name, edits = _full_name(row.pull.repo, other), row.pull.edits
        edges = tuple(edit for edit in edits.edges if edit.pull.lower() != name.lower())
        unedited = row.pull.model_copy(update={"edits": PullEdits(edges=edges)})
        if action == "undo":
            if edges == edits.edges:
                raise NotFoundError(
                    f"No maintainer has edited the edge from {row.pull.name} to {name}."
                )
        else:
            (_check_addition if action == "add" else _check_removal)(branches, unedited, name)
            edges += (EdgeEdit(pull=name, action=action, by=_display_name(by), reason=reason),)
        if len(edges) > MOST_PULLS:
            raise StackqualError(
                f"{row.pull.name} has reached the limit of {MOST_PULLS} edits; undo some."
            )
        _store(session, row, edits.model_copy(update={"edges": edges}))
        detail = f"{name}: {reason}" if reason else name
        audit.record(session, by, f"{action}_edge", row.pull.name, detail)
    context.send(TaskName.REFRESH)


def state_range(context: Context, repo: str, number: int, after: str, by: str) -> None:
    """Record that the pull's own commits are those after the commit ``after``."""
    with context.database.read() as session:
        pull = find_open_pull(session, repo, number).pull
    if not re.fullmatch(r"[0-9a-f]{40}", after := after.lower()):
        raise StackqualError(f"{after!r} is not a commit id; give all 40 hex digits.")
    mirror = context.mirror(pull.repo)
    if not mirror.has_commit(pull.head):
        raise StackqualError(f"The head of {pull.name} has not been fetched yet; try again soon.")
    if after == pull.head:
        raise StackqualError(
            f"That is the head of {pull.name}; name the last commit that is not its own."
        )
    if not (mirror.has_commit(after) and has_ancestor(mirror.path, pull.head, after)):
        raise StackqualError(f"The head of {pull.name} does not contain commit {after}.")
    _set_range(context, repo, number, OwnRange(after=after, by=_display_name(by)), by)


def withdraw_range(context: Context, repo: str, number: int, by: str) -> None:
    _set_range(context, repo, number, None, by)


def _set_range(context: Context, repo: str, number: int, stated: OwnRange | None, by: str) -> None:
    with context.database.write() as session:
        row = find_open_pull(session, repo, number)
        if not (stated or row.pull.edits.range):
            raise NotFoundError(f"No range has been stated for {row.pull.name}.")
        _store(session, row, row.pull.edits.model_copy(update={"range": stated}))
        action, after = ("state_range", stated.after) if stated else ("withdraw_range", "")
        audit.record(session, by, action, row.pull.name, after)
    context.send(TaskName.REFRESH)


def _display_name(actor: str) -> str:
    """The actor as messages name it. A token goes by its name, without the prefix."""
    return actor.removeprefix("token:")


def _full_name(repo: str, written: str) -> str:
    found = re.fullmatch(r"(?:([^#]*)#)?([1-9][0-9]{0,8})", written)
    if not found:
        raise StackqualError(f"{written!r} is not a pull; write it as N, #N or OWNER/NAME#N.")
    named = check_repo_name(found[1] or repo)
    return pull_name(repo if named.lower() == repo.lower() else named, int(found[2]))


def _is_merged(pull: Pull) -> bool:
    return pull.state == "merged"


def _check_addition(branches: BaseBranches, pull: Pull, name: str) -> None:
    if name == pull.name:
        raise StackqualError(f"{pull.name} cannot depend on itself.")
    if split_name(name)[0] != pull.repo:
        return
    other = branches.pulls.named(name)
    if other is None:
        raise NotFoundError(f"{name} is not a pull that stackqual knows.")
    if not _is_merged(other) and pull.name in build_graph(branches, other, _is_merged).nodes:
        raise StackqualError(f"{name} depends on {pull.name}, so the edge would create a cycle.")


def _check_removal(branches: BaseBranches, pull: Pull, name: str) -> None:
    if all(edge.pull.lower() != name.lower() for edge in edges_of(branches, pull, _is_merged)):
        raise StackqualError(
            f"{pull.name} does not depend directly on {name}. Remove the edge from the pull that "
            "has it, or undo the edit if a maintainer added it."
        )


def _store(session: Session, row: PullRow, edits: PullEdits) -> None:
    if edits == row.pull.edits:
        return
    row.pull = row.pull.model_copy(update={"edits": edits})
    # An edit can change a baseline without changing any head or prerequisite, so request a rerun.
    for affected in (row, *pulls.pulls_above(session, row)):
        affected.rerun = Rerun().joined(affected.rerun)
    pulls.mark_changed(session, row)
