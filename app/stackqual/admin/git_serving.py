"""Lets readers fetch from a mirror, but only the commits that the service's records name."""

import shlex
from contextlib import AbstractContextManager
from functools import partial

from sqlalchemy import Select, Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.facts import Inputs
from stackqual.core.stack import Stack
from stackqual.db.tables import PullRow, QualificationRow, RepositoryRow, RevisionRow, TargetRow
from stackqual.git import transfer


def answer_fetch(
    context: Context, repository: RepositoryRow, request: bytes | None, version: int
) -> AbstractContextManager[int]:
    """Returns a context manager that starts git to answer one request of a fetch.

    A request for a commit that is not served raises here, before git starts.
    """
    mirror = context.mirror(repository.name)
    with context.database.read() as session:
        # Version 2 of git's protocol lists the refs in a separate request.
        refs, tips = (
            ({}, set()) if request is None and version == 2 else _served_refs(session, repository)
        )
        if request is not None:
            recorded = partial(_is_in_a_qualification, session, repository)
            request = transfer.checked_fetch_request(mirror, request, tips, recorded)
    head = f"refs/heads/{repository.default_branch}"
    return transfer.upload_pack(mirror, refs, head, request, version)


def fetch_command(base_url: str, repo: str, commit: str) -> str:
    """Returns the command that fetches a commit from the service into ``FETCH_HEAD``."""
    return shlex.join(["git", "fetch", f"{base_url.rstrip('/')}/{repo}.git", commit])


def _served_refs(session: Session, repository: RepositoryRow) -> tuple[dict[str, str], set[str]]:
    """Returns the refs, and the commits whose history is served, which include merge groups."""
    targets = session.scalars(select(TargetRow).filter_by(repository_id=repository.id))
    refs = {f"refs/heads/{target.branch}": target.commit for target in targets}
    revisions = select(PullRow.key, RevisionRow.head).join_from(RevisionRow, PullRow)
    revisions = revisions.where(PullRow.repository_id == repository.id).order_by(RevisionRow.id)
    tips, seen = set(), dict[str, int]()
    for key, head in session.execute(revisions):
        tips.add(head)
        if key.startswith("#"):
            seen[key] = seen.get(key, 0) + 1
            refs[f"refs/pull/{key[1:]}/revisions/{seen[key]}"] = head
    for inputs in session.scalars(_inputs(repository).where(~QualificationRow.superseded)):
        stack = inputs.stack
        tips |= _commits(stack)
        if stack.number is not None:
            refs.setdefault(f"refs/pull/{stack.number}/head", stack.head)
            for name, side in (("baseline", stack.baseline), ("candidate", stack.candidate)):
                if side:
                    refs.setdefault(f"refs/pull/{stack.number}/{name}", side.commit)
    return refs, tips.union(refs.values())


def _is_in_a_qualification(session: Session, repository: RepositoryRow, commit: str) -> bool:
    """Whether any qualification names the commit. Superseded ones have no refs to check.

    The text search can also match a pull's title, so each match is parsed.
    """
    mentions = type_coerce(QualificationRow.inputs, Text).contains(commit)
    with session.scalars(_inputs(repository).where(mentions)) as found:
        return any(commit in _commits(inputs.stack) for inputs in found)


def _inputs(repository: RepositoryRow) -> Select[Inputs]:
    query = select(QualificationRow.inputs).join(PullRow)
    return query.where(PullRow.repository_id == repository.id).order_by(QualificationRow.id.desc())


def _commits(stack: Stack) -> set[str]:
    sides = (side.commit for side in (stack.baseline, stack.candidate) if side)
    return {stack.base, stack.head, *sides, *(layer.merge_base for layer in stack.layers)}
