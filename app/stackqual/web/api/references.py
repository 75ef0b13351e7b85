"""Integration references, comparisons with them, and snapshots."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from stackqual.domain.references import MOST_IN_NOTE, Reference, Snapshot
from stackqual.services.reviews import references
from stackqual.services.views import references as views
from stackqual.services.views.paging import Page
from stackqual.web.access import AskedQualification, Maintainer, RepoName
from stackqual.web.api import REPO, RequestBody, api_router
from stackqual.web.parameters import LARGEST, AppContext, Number, Paging

router = api_router("references", REPO)


class FreezeRequest(RequestBody):
    name: str = Field(max_length=64)
    qualification: int = Field(ge=1, le=LARGEST, strict=True)
    reason: str = Field("", max_length=MOST_IN_NOTE)


class SnapshotRequest(RequestBody):
    reason: str = Field("", max_length=MOST_IN_NOTE)


@router.get("/references")
def list_references(
    context: AppContext, repo: RepoName, window: Paging
) -> Page[views.ReferenceSummary]:
    """Newest first."""
    return views.every(context, repo, window)


@router.post("/references", status_code=201)
def freeze_reference(
    context: AppContext, repo: RepoName, by: Maintainer, body: FreezeRequest
) -> Reference:
    """Freeze a finished qualification. A reference cannot be changed, replaced or deleted."""
    return references.freeze(context, repo, body.name, body.qualification, body.reason, by)


@router.get("/references/{reference}")
def get_reference(context: AppContext, repo: RepoName, reference: str) -> Reference:
    """With the qualification as it was frozen."""
    return views.named(context, repo, reference)


@router.get("/references/{reference}/comparison")
def compare_with_reference(
    context: AppContext,
    repo: RepoName,
    reference: str,
    qualification: AskedQualification,
    window: Paging,
    gate: Annotated[str | None, Query(max_length=64)] = None,
) -> views.Comparison:
    """Any qualification of the repository beside the reference, which never qualifies it."""
    return views.compare(context, repo, reference, qualification, gate, window)


@router.get("/snapshots")
def list_snapshots(context: AppContext, repo: RepoName, window: Paging) -> Page[Snapshot]:
    """The open pulls that are marked, newest mark first."""
    return views.snapshots(context, repo, window)


@router.put("/pulls/{number}/snapshot")
def mark_snapshot(
    context: AppContext,
    repo: RepoName,
    number: Number,
    by: Maintainer,
    body: SnapshotRequest | None = None,
) -> Snapshot:
    """The pull, and every pull that rests on it, is `reference_only` until the mark is removed."""
    return references.mark_snapshot(context, repo, number, body.reason if body else "", by)


@router.delete("/pulls/{number}/snapshot", status_code=204)
def unmark_snapshot(context: AppContext, repo: RepoName, number: Number, by: Maintainer) -> None:
    """The pull, and those that rest on it, are judged again without the mark."""
    references.unmark_snapshot(context, repo, number, by)
