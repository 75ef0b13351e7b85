"""API routes for a pull's revisions and diffs. The diff pages share their query parameters."""

from typing import Annotated

from fastapi import Depends, Query
from pydantic import Field

from stackqual.db.paging import Page
from stackqual.qualifications.revisions import Revision
from stackqual.reviews import diffs
from stackqual.reviews.diffs import DiffChoice, DiffSummary, FileDiffRequest, FileLines
from stackqual.web.access import QualificationId, RepoName
from stackqual.web.api import PULL, api_router
from stackqual.web.parameters import MAX_INTEGER, AppContext, Number, Paging, RevisionName

router = api_router("diffs")


CommitName = Annotated[str, Query(max_length=40, description="One of the pull's own commits.")]
FileName = Annotated[str, Query(max_length=4096, description="The `path` of a changed file.")]
PathFilter = Annotated[
    str, Query(max_length=200, description="Only files whose path contains this.")
]
_Position = Annotated[int, Field(ge=1, le=MAX_INTEGER)] | None


async def _diff_query(
    to: RevisionName = "",
    since: RevisionName = "",
    commit: CommitName = "",
) -> DiffChoice:
    return DiffChoice(to, since, commit)


async def _file_query(
    line: Annotated[
        _Position, Query(description="Return the page with this line of the head.")
    ] = None,
    at: Annotated[
        _Position, Query(description="Like `line`, but numbered as in the diff's new side.")
    ] = None,
    whole: bool = False,
    text: bool = False,
    page: _Position = None,
    per_page: Annotated[int, Query(ge=1, le=2000)] = 1000,
) -> FileDiffRequest:
    return FileDiffRequest(line, at, whole, text, page, per_page)


DiffQuery = Annotated[DiffChoice, Depends(_diff_query)]
FileQuery = Annotated[FileDiffRequest, Depends(_file_query)]


@router.get(f"{PULL}/revisions")
def list_revisions(
    context: AppContext, repo: RepoName, number: Number, window: Paging
) -> Page[Revision]:
    """List a pull's revisions, newest first."""
    return diffs.list_revisions(context, repo, number, window)


@router.get(f"{PULL}/diff")
def get_diff(
    context: AppContext,
    repo: RepoName,
    number: Number,
    choice: DiffQuery,
    window: Paging,
    q: PathFilter = "",
) -> DiffSummary:
    """List the files changed by the own change, by one own commit, or since another revision."""
    return diffs.pull_diff(context, repo, number, choice).summary(window, q)


@router.get(f"{PULL}/diff/lines")
def get_diff_lines(
    context: AppContext,
    repo: RepoName,
    number: Number,
    choice: DiffQuery,
    file: FileName,
    file_request: FileQuery,
) -> FileLines:
    """Get the lines of one file in a pull's diff.

    `whole` includes all unchanged lines, and `text` reads a binary file as text.
    """
    diff = diffs.pull_diff(context, repo, number, choice)
    return diffs.diff_of_file(diff, file, file_request, {}).as_record()


@router.get("/qualifications/{id}/diff")
def get_qualification_diff(
    context: AppContext,
    id: QualificationId,
    window: Paging,
    commit: CommitName = "",
    q: PathFilter = "",
) -> DiffSummary:
    """List the files changed by the own change that was qualified, or by one of its commits."""
    return diffs.qualification_diff(context, id, commit).summary(window, q)


@router.get("/qualifications/{id}/diff/lines")
def get_qualification_diff_lines(
    context: AppContext,
    id: QualificationId,
    file: FileName,
    file_request: FileQuery,
    commit: CommitName = "",
) -> FileLines:
    """Get the lines of one file in a qualification's diff."""
    diff = diffs.qualification_diff(context, id, commit)
    return diffs.diff_of_file(diff, file, file_request, {}).as_record()
