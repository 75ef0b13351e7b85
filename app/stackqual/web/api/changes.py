"""API routes for what changed in the outputs of the gates over a corpus."""

from typing import Annotated

from fastapi import Query

from stackqual.core.changes import ChangedFunction
from stackqual.core.errors import NotFoundError
from stackqual.db.paging import Page
from stackqual.qualifications import changes, layers
from stackqual.qualifications.changes import Changes
from stackqual.web.access import CallerAccess, QualificationId, Reader, RepoName
from stackqual.web.api import PULL, api_router
from stackqual.web.parameters import AppContext, Number, Paging, RevisionName

router = api_router("changes")

_OneGate = Annotated[str | None, Query(max_length=300, description="Only the gate of this name.")]
_OnePattern = Annotated[str | None, Query(max_length=100, description="A pattern's `id`.")]


@router.get("/qualifications/{id}/changes")
def get_changes(
    context: AppContext,
    id: QualificationId,
    reader: Reader,
    gate: _OneGate = None,
    since: RevisionName = "",
) -> Changes:
    """Get the changed items, the patterns and the metrics of each gate over a corpus.

    `new` refers to the revision in `since`. The default is the last revision that you have read on
    the gate's page, or else the previous revision at which the gate finished.
    """
    return changes.changes_of(context, id, gate, reader=reader, since=since)


@router.get(f"{PULL}/changes")
def get_pull_changes(
    context: AppContext,
    access: CallerAccess,
    repo: RepoName,
    number: Number,
    reader: Reader,
    gate: _OneGate = None,
    since: RevisionName = "",
) -> Changes:
    """Get what changed in the outputs at the pull's current head."""
    found = layers.document_of_pull(context, repo, number)
    if found.id is None:
        raise NotFoundError(f"{found.pull} has not been qualified at its current head yet.")
    access.repository_of(found.id)
    return changes.changes_of(context, found.id, gate, reader=reader, since=since)


@router.get("/qualifications/{id}/gates/{gate}/functions")
def list_changed_functions(
    context: AppContext, id: QualificationId, gate: str, window: Paging, pattern: _OnePattern = None
) -> Page[ChangedFunction]:
    """List a gate's changed functions, or those of one pattern with the smallest first."""
    return changes.gate_functions(context, id, gate, pattern, window)
