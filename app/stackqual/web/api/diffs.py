"""Own changes, commits and interdiffs."""

from typing import Annotated

from fastapi import Depends, Query
from pydantic import Field

from stackqual.services.views import diffs, file_diffs
from stackqual.services.views.diffs import Choice, DiffSummary
from stackqual.services.views.file_diffs import FileLines, Opening
from stackqual.services.views.own_changes import Revision
from stackqual.services.views.paging import Page
from stackqual.web.access import QualificationId, RepoName
from stackqual.web.api import PULL, api_router
from stackqual.web.parameters import LARGEST, AppContext, Number, Paging

router = api_router("diffs")

_REVISION = "A revision's number or head."

CommitName = Annotated[str, Query(max_length=40, description="One of the own commits.")]
FileName = Annotated[str, Query(max_length=4096, description="The `path` of a changed file.")]
Filter = Annotated[str, Query(max_length=200, description="Only files whose path holds this.")]
_Place = Annotated[int, Field(ge=1, le=LARGEST)] | None


async def _choice(
    to: Annotated[str, Query(max_length=40, description=_REVISION)] = "",
    since: Annotated[str, Query(max_length=40, description=_REVISION)] = "",
    commit: CommitName = "",
) -> Choice:
    return Choice(to, since, commit)


async def _opening(
    line: Annotated[_Place, Query(description="Give the page with this line of the head.")] = None,
    at: Annotated[_Place, Query(description="Likewise, of the new side as it is shown.")] = None,
    whole: bool = False,
    text: bool = False,
    page: _Place = None,
    per_page: Annotated[int, Query(ge=1, le=2000)] = 1000,
) -> Opening:
    return Opening(line, at, whole, text, page, per_page)


Chosen = Annotated[Choice, Depends(_choice)]
Opened = Annotated[Opening, Depends(_opening)]


@router.get(f"{PULL}/revisions")
def list_revisions(
    context: AppContext, repo: RepoName, number: Number, window: Paging
) -> Page[Revision]:
    """Newest first."""
    return diffs.revisions(context, repo, number, window)


@router.get(f"{PULL}/diff")
def get_diff(
    context: AppContext,
    repo: RepoName,
    number: Number,
    choice: Chosen,
    window: Paging,
    q: Filter = "",
) -> DiffSummary:
    """The files of the own change, of one own commit, or of the change since another revision."""
    return diffs.of_pull(context, repo, number, choice).summary(window, q)


@router.get(f"{PULL}/diff/lines")
def get_diff_lines(
    context: AppContext,
    repo: RepoName,
    number: Number,
    choice: Chosen,
    file: FileName,
    opening: Opened,
) -> FileLines:
    """One file of that diff. `whole` leaves no gaps, and `text` reads a binary file as text."""
    diff = diffs.of_pull(context, repo, number, choice)
    return file_diffs.alone(diff, file, opening, {}).as_record()


@router.get("/qualifications/{id}/diff")
def get_qualification_diff(
    context: AppContext,
    id: QualificationId,
    window: Paging,
    commit: CommitName = "",
    q: Filter = "",
) -> DiffSummary:
    """The files of the own change that was qualified, or of one of its commits."""
    return diffs.of_qualification(context, id, commit).summary(window, q)


@router.get("/qualifications/{id}/diff/lines")
def get_qualification_diff_lines(
    context: AppContext,
    id: QualificationId,
    file: FileName,
    opening: Opened,
    commit: CommitName = "",
) -> FileLines:
    """One file of that diff."""
    diff = diffs.of_qualification(context, id, commit)
    return file_diffs.alone(diff, file, opening, {}).as_record()
