"""What readers may fetch from a mirror: the commits that the service's own records name."""

from contextlib import AbstractContextManager
from functools import partial

from sqlalchemy import Select, Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.domain.facts import Inputs
from stackqual.domain.stack import Stack
from stackqual.git import serving
from stackqual.services.context import Context
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow, RevisionRow, TargetRow


def answering(
    context: Context, repository: RepositoryRow, request: bytes | None, version: int
) -> AbstractContextManager[int]:
    """Entering it starts git. It raises at once if the request wants what is not served."""
    mirror = context.mirror(repository.name)
    with context.database.read() as session:
        # Version 2 lists the refs in a request of their own.
        refs, tips = (
            ({}, set()) if request is None and version == 2 else _offer(session, repository)
        )
        if request is not None:
            recorded = partial(_is_recorded, session, repository)
            request = serving.vetted(mirror, request, tips, recorded)
    head = f"refs/heads/{repository.default_branch}"
    return serving.upload_pack(mirror, refs, head, request, version)


def _offer(session: Session, repository: RepositoryRow) -> tuple[dict[str, str], set[str]]:
    """The refs, and the commits whose history is served, which include merge groups."""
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


def _is_recorded(session: Session, repository: RepositoryRow, commit: str) -> bool:
    """Superseded qualifications have no refs. A title could hold the id too, so each is read."""
    mentions = type_coerce(QualificationRow.inputs, Text).contains(commit)
    with session.scalars(_inputs(repository).where(mentions)) as found:
        return any(commit in _commits(inputs.stack) for inputs in found)


def _inputs(repository: RepositoryRow) -> Select[Inputs]:
    query = select(QualificationRow.inputs).join(PullRow)
    return query.where(PullRow.repository_id == repository.id).order_by(QualificationRow.id.desc())


def _commits(stack: Stack) -> set[str]:
    sides = (side.commit for side in (stack.baseline, stack.candidate) if side)
    return {stack.base, stack.head, *sides, *(layer.merge_base for layer in stack.layers)}
