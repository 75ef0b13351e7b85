"""A pull's diffs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from stackqual.domain.errors import NotFoundError
from stackqual.domain.roles import Role
from stackqual.services.context import Context
from stackqual.services.views import diffs, file_diffs, findings, qualifications
from stackqual.services.views.candidate_lines import in_head
from stackqual.services.views.diffs import Diff
from stackqual.services.views.file_diffs import Opening
from stackqual.services.views.findings import Placed
from stackqual.services.views.layers import Layer
from stackqual.services.views.paging import Window
from stackqual.web.access import Asking, QualificationId, Readable
from stackqual.web.api.diffs import Chosen, CommitName, FileName, Filter, Opened
from stackqual.web.dashboard import code
from stackqual.web.dashboard.rendering import check_page, render
from stackqual.web.parameters import LARGEST, AppContext, Number

router = APIRouter(include_in_schema=False)

_FILES_PER_PAGE = 50
_MOST_COMMITS = 100

_Candidate = Annotated[int | None, Query(ge=1, le=LARGEST)]
"""The qualification in whose candidate ``file`` and ``line`` are meant."""


@router.get("/qualifications/{id}/diff")
def qualification_diff_page(
    request: Request,
    context: AppContext,
    id: QualificationId,
    opening: Opened,
    commit: CommitName = "",
    file: FileName = "",
    q: Filter = "",
    candidate: _Candidate = None,
) -> HTMLResponse:
    layer, diff = qualifications.by_id(context, id), diffs.of_qualification(context, id, commit)
    return _page(request, context, layer, diff, file, opening, q, candidate, pinned=True)


@router.get("/{owner}/{name}/pull/{number}/diff")
def diff_page(
    request: Request,
    context: AppContext,
    access: Asking,
    repository: Readable,
    number: Number,
    choice: Chosen,
    opening: Opened,
    file: FileName = "",
    q: Filter = "",
    candidate: _Candidate = None,
) -> HTMLResponse:
    diff = diffs.of_pull(context, repository.name, number, choice)
    layer = diffs.layer_of_pull(context, repository.name, number)
    placed = findings.at_revision(context, repository.name, number, diff.to.head)
    may_raise = not repository.local and access.has(Role.REVIEWER, repository)
    return _page(
        request, context, layer, diff, file, opening, q, candidate, placed, may_raise=may_raise
    )


def _page(
    request: Request,
    context: Context,
    layer: Layer,
    diff: Diff,
    path: str,
    opening: Opening,
    containing: str,
    candidate: int | None,
    placed: Sequence[Placed] = (),
    *,
    may_raise: bool = False,
    pinned: bool = False,
) -> HTMLResponse:
    """``pinned`` means that the address itself names the revision."""
    moved = None
    if candidate and path:
        place = in_head(context, layer, candidate, diff.to.head, path, opening.line)
        if (place.file, place.line) != (path, opening.line):
            moved = {"file": path, "line": opening.line, "now": place}
        path, opening = place.file or "", replace(opening, line=place.line)
    by_file = defaultdict(list)
    for finding in placed:
        by_file[finding.file or ""].append(finding)
    marked = {name: [f.line for f in some if f.line] for name, some in by_file.items()}
    names, before, after = list(diff.pairs), None, None
    if path:
        shown = [file_diffs.alone(diff, path, opening, marked)]
        paged = shown[0].paged
        at = names.index(shown[0].file.path) if shown[0].file.path in diff.pairs else None
        if at is not None:
            before, after = names[at - 1] if at else None, next(iter(names[at + 1 :]), None)
        files = diff.files(Window((at or 0) // _FILES_PER_PAGE + 1, _FILES_PER_PAGE))
        check_page(paged.page, paged.pages)
    elif opening.line or opening.at:
        raise NotFoundError("A line needs a file; add `file` to the address.")
    else:
        files = diff.files(Window(opening.page or 1, _FILES_PER_PAGE), containing)
        check_page(files.page, files.pages)
        shown = list(file_diffs.together(diff, files.items, marked))

    # Links name the revision, so that a push does not change what is being read.
    revision = {} if pinned else {"to": str(diff.to.number)}
    view = revision | ({"since": str(diff.since.number)} if diff.since else {})
    view |= {"commit": diff.commit.id} if diff.commit else {}

    def address(**changes: object) -> str:
        return "?" + urlencode({name: value for name, value in (view | changes).items() if value})

    commits = diff.own.commits
    at = commits.index(diff.commit.id) if diff.commit else 0
    first = max(0, min(at - _MOST_COMMITS // 2, len(commits) - _MOST_COMMITS))
    return render(
        request,
        "diff.html",
        layer=layer,
        diff=diff,
        files=files,
        shown=list(zip(shown, code.painted(shown), strict=True)),
        alone=bool(path),
        opening=opening,
        moved=moved,
        containing=containing,
        neighbours=(before, after),
        commits=[diff.own_commit(id) for id in commits[first : first + _MOST_COMMITS]],
        findings=dict(by_file),
        may_raise=may_raise,
        pinned=pinned,
        view=view,
        address=address,
        visible=code.visible,
        visible_name=code.visible_name,
    )
