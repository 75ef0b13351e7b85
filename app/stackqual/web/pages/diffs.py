"""The diff pages, and the markup of their lines: syntax colours and marks on changed words.

Invisible characters are always shown by name, so that a change cannot hide from its reviewer.
"""

import json
import subprocess
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from stackqual.core.errors import NotFoundError
from stackqual.core.roles import Role
from stackqual.db.paging import Window
from stackqual.gates.changes.words import Span, rewrites
from stackqual.git.diffs import Lines
from stackqual.github.context import ServiceContext
from stackqual.qualifications import layers
from stackqual.qualifications.layers import QualifiedPull
from stackqual.reviews import diffs, findings
from stackqual.reviews.diffs import Diff, DiffRow, FileDiff, FileDiffRequest
from stackqual.reviews.findings import LocatedFinding, candidate_line_in_head
from stackqual.web.access import CallerAccess, QualificationId, Readable
from stackqual.web.api.diffs import CommitName, DiffQuery, FileName, FileQuery, PathFilter
from stackqual.web.pages.code import boxed, escape_visibly
from stackqual.web.pages.rendering import check_page, render
from stackqual.web.parameters import MAX_INTEGER, AppContext, Number

router = APIRouter(include_in_schema=False)

_FILES_PER_PAGE = 50
_MAX_COMMITS = 100
HIGHLIGHT_SECONDS = 2.5
"""The time limit for highlighting one page."""
_CONTEXT_BYTES_PER_PAGE = 200_000
"""The budget, shared by a page's files, for lexing each file from its first line."""
_MAX_CHUNK_BYTES = 2**17

_Candidate = Annotated[int | None, Query(ge=1, le=MAX_INTEGER)]
"""The qualification whose candidate the ``file`` and ``line`` parameters refer to."""
_Spans = list[tuple[int, str]]
"""The end offset and the CSS class of each piece of a text."""


@dataclass(frozen=True)
class _Chunk:
    """Consecutive lines of one file, which are lexed together."""

    file: int
    text: str
    rows: list[tuple[int, int]]
    """For each diff row in the chunk, its index and the index of its line in ``text``."""


@router.get("/qualifications/{id}/diff")
def qualification_diff_page(
    request: Request,
    context: AppContext,
    id: QualificationId,
    file_request: FileQuery,
    commit: CommitName = "",
    file: FileName = "",
    q: PathFilter = "",
    candidate: _Candidate = None,
) -> HTMLResponse:
    layer, diff = layers.layer_by_id(context, id), diffs.qualification_diff(context, id, commit)
    return _render_diff(
        request, context, layer, diff, file, file_request, q, candidate, pinned=True
    )


@router.get("/{owner}/{name}/pull/{number}/diff")
def diff_page(
    request: Request,
    context: AppContext,
    access: CallerAccess,
    repository: Readable,
    number: Number,
    choice: DiffQuery,
    file_request: FileQuery,
    file: FileName = "",
    q: PathFilter = "",
    candidate: _Candidate = None,
) -> HTMLResponse:
    diff = diffs.pull_diff(context, repository.name, number, choice)
    layer = diffs.layer_of_pull(context, repository.name, number)
    placed = findings.at_revision(context, repository.name, number, diff.to.head)
    may_raise = not repository.local and access.has(Role.REVIEWER, repository)
    return _render_diff(
        request, context, layer, diff, file, file_request, q, candidate, placed, may_raise=may_raise
    )


def _render_diff(
    request: Request,
    context: ServiceContext,
    layer: QualifiedPull,
    diff: Diff,
    path: str,
    file_request: FileDiffRequest,
    containing: str,
    candidate: int | None,
    placed: Sequence[LocatedFinding] = (),
    *,
    may_raise: bool = False,
    pinned: bool = False,
) -> HTMLResponse:
    """Renders one file of a diff, or a page of its files.

    ``pinned`` means that the URL names a qualification, which fixes the revision.
    """
    moved = None
    if candidate and path:
        place = candidate_line_in_head(
            context, layer, candidate, diff.to.head, path, file_request.line
        )
        if (place.file, place.line) != (path, file_request.line):
            moved = {"file": path, "line": file_request.line, "now": place}
        path, file_request = place.file or "", replace(file_request, line=place.line)
    by_file = defaultdict(list)
    for finding in placed:
        by_file[finding.file or ""].append(finding)
    marked = {name: [f.line for f in some if f.line] for name, some in by_file.items()}
    names, before, after = list(diff.pairs), None, None
    if path:
        shown = [diffs.diff_of_file(diff, path, file_request, marked)]
        paged = shown[0].paged
        at = names.index(shown[0].file.path) if shown[0].file.path in diff.pairs else None
        if at is not None:
            before, after = names[at - 1] if at else None, next(iter(names[at + 1 :]), None)
        files = diff.files(Window((at or 0) // _FILES_PER_PAGE + 1, _FILES_PER_PAGE))
        check_page(paged.page, paged.pages)
    elif file_request.line or file_request.at:
        raise NotFoundError("A line needs a file; add `file` to the address.")
    else:
        files = diff.files(Window(file_request.page or 1, _FILES_PER_PAGE), containing)
        check_page(files.page, files.pages)
        shown = list(diffs.diffs_of_files(diff, files.items, marked))

    # Links name the revision, so that a push does not change the diff while someone reads it.
    revision = {} if pinned else {"to": str(diff.to.number)}
    view = revision | ({"since": str(diff.since.number)} if diff.since else {})
    view |= {"commit": diff.commit.id} if diff.commit else {}

    def address(**changes: object) -> str:
        return "?" + urlencode({name: value for name, value in (view | changes).items() if value})

    commits = diff.own.commits
    at = commits.index(diff.commit.id) if diff.commit else 0
    first = max(0, min(at - _MAX_COMMITS // 2, len(commits) - _MAX_COMMITS))
    return render(
        request,
        "diff.html",
        layer=layer,
        diff=diff,
        files=files,
        shown=list(zip(shown, _render_rows(shown), strict=True)),
        alone=bool(path),
        opening=file_request,
        moved=moved,
        containing=containing,
        neighbours=(before, after),
        commits=[diff.own_commit(id) for id in commits[first : first + _MAX_COMMITS]],
        findings=dict(by_file),
        may_raise=may_raise,
        pinned=pinned,
        view=view,
        address=address,
        visible=_visible,
        visible_name=_visible_name,
    )


def _visible(text: str) -> Markup:
    """Escapes a message of several lines, and shows its invisible characters."""
    return Markup("\n".join(map(escape_visibly, text.split("\n"))))


def _visible_name(name: str) -> Markup:
    """Escapes a name, and shows its invisible characters, including tabs and newlines."""
    return Markup(escape_visibly(name).replace("\t", boxed("U+0009")))


def _render_rows(files: Sequence[FileDiff]) -> list[list[Markup]]:
    """Returns the markup of each row of each file."""
    found = []
    for file, spans in zip(files, _highlight(files), strict=True):
        texts = [row.text.decode(errors="surrogateescape") for row in file.rows]
        marks = dict(_changed_words(file.rows, texts))
        found.append(
            [_render_line(t, spans.get(at, []), marks.get(at, [])) for at, t in enumerate(texts)]
        )
    return found


def _render_line(text: str, spans: _Spans, marks: Sequence[Span]) -> Markup:
    pieces, done = [], 0
    for start, end in (mark for mark in marks if mark[0] < mark[1]):
        within = _coloured(text, spans, start, end)
        pieces += [_coloured(text, spans, done, start), f"<mark>{within}</mark>"]
        done = end
    return Markup("".join(pieces) + _coloured(text, spans, done, len(text)))


def _coloured(text: str, spans: _Spans, at: int, stop: int) -> str:
    pieces = []
    for end, name in (*spans, (stop, "")):
        if (end := min(end, stop)) > at:
            piece = escape_visibly(text[at:end])
            pieces.append(f'<span class="{name}">{piece}</span>' if name else piece)
            at = end
    return "".join(pieces)


def _changed_words(rows: Sequence[DiffRow], texts: list[str]) -> Iterator[tuple[int, list[Span]]]:
    """Yields the index of each row that was rewritten, and its changed words."""
    removed: list[int] = []
    for kind, group in groupby(range(len(rows)), lambda at: rows[at].kind):
        indices = list(group)
        if kind == "added" and removed:
            for found in rewrites([texts[at] for at in removed], [texts[at] for at in indices]):
                yield removed[found.old], found.old_spans
                yield indices[found.new], found.new_spans
        removed = indices if kind == "removed" else []


def _highlight(files: Sequence[FileDiff]) -> list[dict[int, _Spans]]:
    """Returns each file's colour spans by row. Rows that are not lexed in time stay plain.

    Only offsets come back from Pygments, so it cannot alter the text.
    """
    share = _CONTEXT_BYTES_PER_PAGE // max(1, sum(bool(file.rows) for file in files))
    chunks = [s for at, file in enumerate(files) for s in _chunks(at, file, share)]
    found: list[dict[int, _Spans]] = [{} for _ in files]
    lexed = _run_lexer([(files[s.file].file.path, s.text) for s in chunks]) if chunks else []
    for chunk, spans in zip(chunks, lexed, strict=False):
        starts = [0]
        for line in chunk.text.split("\n"):
            starts.append(starts[-1] + len(line) + 1)
        for row, line_at in chunk.rows:
            start, stop = starts[line_at], starts[line_at + 1]
            first, last = (bisect_right(spans, at, key=lambda s: s[0]) for at in (start, stop))
            found[chunk.file][row] = [(end - start, c) for end, c in spans[first : last + 1]]
    return found


def _chunks(at: int, file: FileDiff, share: int) -> Iterator[_Chunk]:
    if file.file.mode in ("120000", "160000"):
        return
    rows = [(index, row) for index, row in enumerate(file.rows) if row.kind != "gap"]
    new = [(index, row.new) for index, row in rows if row.new]
    old = [(index, row.old) for index, row in rows if row.old and not row.new]
    for lines, rows_to_colour in ((file.new, new), (file.old, old)):
        for first, group in _nearby_rows(lines, rows_to_colour, share // 2):
            start, stop = lines.start_of(first), lines.start_of(group[-1][1] + 1)
            if stop - start <= _MAX_CHUNK_BYTES:
                text = lines.data[start:stop].decode(errors="surrogateescape").removesuffix("\n")
                yield _Chunk(at, f"{text}\n", [(row, line - first) for row, line in group])


def _nearby_rows(
    lines: Lines, rows_to_colour: list[tuple[int, int]], context_bytes: int
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Groups the rows to lex together, and yields each group with the line to start from.

    A hunk may begin inside a comment, so rows near the top are lexed from the file's first line.
    Later rows are lexed hunk by hunk.
    """
    near = lines.data.count(b"\n", 0, context_bytes) + 1
    first, group = 1, list[tuple[int, int]]()
    for row, line in rows_to_colour:
        if line > near and (not group or line > group[-1][1] + 20):
            if group:
                yield first, group
            first, group = line, []
        group.append((row, line))
    if group:
        yield first, group


def _run_lexer(texts: list[tuple[str, str]]) -> list[_Spans]:
    command = [sys.executable, "-P", "-m", "stackqual.web.pages.lexer"]
    given = json.dumps(texts).encode()
    try:
        output = subprocess.run(
            command, input=given, capture_output=True, timeout=HIGHLIGHT_SECONDS
        ).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    return [json.loads(line) for line in output.split(b"\n")[:-1]]
