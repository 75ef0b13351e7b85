"""A pull's revisions, and its three diffs: the own change, one own commit, and between revisions.

``pull_diff`` and ``qualification_diff`` choose the two sides, and return a ``Diff`` that lists the
changed files. ``diffs_of_files`` then reads the lines of many small files together, and
``diff_of_file`` reads one file a page at a time.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.pulls import Pull
from stackqual.core.records import Record
from stackqual.core.stack import Stack
from stackqual.core.text import split_name
from stackqual.db import repositories
from stackqual.db.lookup import find_pull
from stackqual.db.paging import Page, Window
from stackqual.db.tables import PullRow, QualificationRow
from stackqual.git import compose, diffs, history
from stackqual.git.compose import Merge, apply_change
from stackqual.git.diffs import (
    LARGE_FILE_BYTES,
    FilePair,
    FileVersion,
    LineEdit,
    LineRun,
    Lines,
    RunKind,
    line_after_edits,
    line_runs,
    reversed_edits,
    row_of,
    rows_window,
)
from stackqual.git.history import has_ancestor
from stackqual.git.landings import landing_in
from stackqual.git.mirror import Mirror
from stackqual.git.own_commits import Ownership
from stackqual.git.program import readable
from stackqual.qualifications.layers import QualifiedPull, find_qualification, last_layer
from stackqual.qualifications.revisions import Revision, named_commit, named_revision, revisions_of
from stackqual.stacks.bases import Bases
from stackqual.stacks.graph import depends_on
from stackqual.stacks.stored import StoredStacks

Status = Literal["added", "deleted", "renamed", "modified", "unchanged"]

_MOST_BYTES = 256 * 2**20
_FOLDED_ROWS, _FOLDED_BYTES = 600, 2**16
"""In a list of files, a file is folded if it has more rows or bytes than this to show."""
_PAGE_ROWS = 4000
_NO_LINES, _FIRST_PAGE = Lines(b""), Window()
_LONG_LINE, _LONG_LINES_TOGETHER = 1000, 2**19

Fold = Literal["binary", "large", "long", "crowded", "too_large"]
"""Why a file's lines are left out. ``crowded`` means that the page has no room left for them."""


@dataclass(frozen=True)
class OwnChange:
    """A revision's own commits, and where they start."""

    head: str
    merge_base: str
    """The branch as it would be without its own commits."""
    commits: tuple[str, ...]
    carried: tuple[str, ...]
    estimated: bool = False


@dataclass(frozen=True)
class DiffChoice:
    """Which diff to show. ``to`` and ``since`` each name a revision by its number or its head."""

    to: str = ""
    since: str = ""
    commit: str = ""


class OwnCommit(Record):
    id: str
    message: str
    author: str
    authored_at: datetime
    is_merge: bool


class ChangedFile(Record):
    path: str
    """Bytes that are not UTF-8 are escaped. If that makes two names equal, one gets a number."""
    old_path: str | None
    status: Status
    old_mode: str | None
    mode: str | None
    """The mode as git writes it: 120000 is a symbolic link and 160000 a submodule."""
    old_size: int | None
    size: int | None
    added: int | None
    removed: int | None
    """Null for a binary or large file."""
    large: bool
    conflict: bool
    """Whether git's merge conflicts in this file. If so, the old side includes conflict markers."""


class DiffSummary(Record):
    to: Revision
    since: Revision | None
    commit: OwnCommit | None
    merge_base: str
    """The commit at which the own change of ``to`` starts."""
    own_commits: tuple[str, ...]
    carried: tuple[str, ...]
    """Undeclared pulls whose commits are in the branch. The diff leaves those commits out."""
    estimated: bool
    """Whether an own change was estimated, because no qualification resolved that revision."""
    rebased: bool
    """Whether the two revisions are based on different trees."""
    clean: bool
    """False if the old side comes from a merge that conflicts."""
    added: int
    removed: int
    files: Page[ChangedFile]


@dataclass(frozen=True)
class Diff:
    """One of a pull's diffs. Its mirror is not thread-safe, so use it from one thread only."""

    mirror: Mirror
    revisions: list[Revision]
    to: Revision
    own: OwnChange
    old: Merge
    since: Revision | None = None
    commit: OwnCommit | None = None
    estimated: bool = False
    rebased: bool = False

    @property
    def new(self) -> str:
        return self.commit.id if self.commit else self.to.head

    @cached_property
    def pairs(self) -> dict[str, FilePair]:
        named: dict[str, FilePair] = {}
        for pair in sorted(self._pairs(), key=lambda pair: pair.path.rpartition("/")[::2]):
            name, number = pair.path, 1
            while name in named:
                name = f"{pair.path} ({(number := number + 1)})"
            named[name] = pair
        return named

    @cached_property
    def counts(self) -> tuple[int, int]:
        counted = [pair.counts for pair in self.pairs.values() if pair.counts]
        return sum(added for added, _ in counted), sum(removed for _, removed in counted)

    def files(self, window: Window, containing: str = "") -> Page[ChangedFile]:
        names = [name for name in self.pairs if containing.lower() in name.lower()]
        some = [self.describe(name, self.pairs[name]) for name in window.part(names)]
        return window.page_of(some, len(names))

    def find(self, path: str) -> tuple[str, FilePair]:
        """Find a file by its old or its new name. An unchanged file can be found too."""
        if path in self.pairs:
            return path, self.pairs[path]
        for name, pair in self.pairs.items():
            if pair.old and pair.old.path == path:
                return name, pair
        if version := diffs.version_at(self.mirror, self.new, path):
            return path, FilePair(version, version)
        raise NotFoundError(f"Neither this diff nor commit {self.new[:10]} has a file {path!r}.")

    def describe(self, name: str, pair: FilePair) -> ChangedFile:
        old, new = pair.old, pair.new
        sides = [side for side in (old, new) if side]
        return ChangedFile(
            path=name,
            old_path=old.path if old else None,
            status=_status(old, new),
            old_mode=old.mode if old else None,
            mode=new.mode if new else None,
            old_size=old.size if old else None,
            size=new.size if new else None,
            added=pair.counts[0] if pair.counts else None,
            removed=pair.counts[1] if pair.counts else None,
            large=any(side.size > LARGE_FILE_BYTES for side in sides),
            conflict=any(side.path in self.old.conflicts for side in sides),
        )

    def summary(self, window: Window, containing: str = "") -> DiffSummary:
        return DiffSummary(
            to=self.to,
            since=self.since,
            commit=self.commit,
            merge_base=self.own.merge_base,
            own_commits=self.own.commits,
            carried=self.own.carried,
            estimated=self.estimated,
            rebased=self.rebased,
            clean=self.old.clean,
            added=self.counts[0],
            removed=self.counts[1],
            files=self.files(window, containing),
        )

    def own_commit(self, id: str) -> OwnCommit:
        return OwnCommit(id=id, **vars(history.commit_details(self.mirror, id)))

    def _pairs(self) -> Iterator[FilePair]:
        found = diffs.file_pairs(self.mirror, self.old.tree, self.mirror.tree_of(self.new))
        yield from found
        # A conflict over a binary or deleted file has no markers, and may leave no difference.
        listed = {side.path for pair in found for side in (pair.old, pair.new) if side}
        for path in set(self.old.conflicts) - listed:
            version = diffs.version_at(self.mirror, self.new, path) or diffs.absent_version(path)
            yield FilePair(version, version)


@dataclass(frozen=True)
class DiffRow:
    kind: RunKind
    old: int | None
    new: int | None
    line: int | None
    """The number of the same line in the revision's head."""
    text: bytes = b""
    """The line, without its newline."""
    newline: bool = True
    left_out: int = 0


class DiffLine(Record):
    kind: RunKind
    old: int | None
    new: int | None
    """The line's number on the new side. In a commit's diff, the new side is that commit."""
    line: int | None
    """The line's number in the revision's head, which findings use. Null if it is not there."""
    text: str
    """The line, without its newline. Bytes that are not UTF-8 are escaped."""
    newline: bool
    left_out: int
    """The number of lines in a gap, or the number of bytes cut from a very long line."""


class FileLines(Record):
    file: ChangedFile
    folded: Fold | None
    """Why the file's lines are left out, or null if they are given."""
    lines: Page[DiffLine]


@dataclass(frozen=True)
class FileDiffRequest:
    """Which part of a file's diff is requested, and how."""

    line: int | None = None
    """A line of the head. The page that contains it is returned, unless ``page`` is set."""
    at: int | None = None
    """Like ``line``, but numbered on the diff's new side."""
    whole: bool = False
    """Whether to include the unchanged lines."""
    text: bool = False
    """Whether to show a binary file as text."""
    page: int | None = None
    per_page: int = 1000


@dataclass(frozen=True)
class FileDiff:
    file: ChangedFile
    folded: Fold | None = None
    rows: Sequence[DiffRow] = ()
    old: Lines = _NO_LINES
    new: Lines = _NO_LINES
    head_path: str | None = None
    """The file's name in the revision's head, if it exists there."""
    focus: int | None = None
    """The requested line, numbered on the new side, if it exists."""
    total: int = 0
    window: Window = _FIRST_PAGE

    @property
    def paged(self) -> Page[DiffLine]:
        return self.window.page_of([], self.total)

    def as_record(self) -> FileLines:
        lines = [DiffLine(**vars(row) | {"text": readable(row.text)}) for row in self.rows]
        page = self.window.page_of(lines, self.total)
        return FileLines(file=self.file, folded=self.folded, lines=page)


def list_revisions(context: Context, repo: str, number: int, window: Window) -> Page[Revision]:
    """A pull's revisions, newest first."""
    with context.database.read() as session:
        found = revisions_of(session, find_pull(session, repo, number))[::-1]
    return window.page_of(window.part(found), len(found))


def layer_of_pull(context: Context, repo: str, number: int) -> QualifiedPull:
    """The pull's last layer. A closed pull has one even if its last head was never qualified."""
    with context.database.read() as session:
        return last_layer(session, find_pull(session, repo, number))


def pull_diff(context: Context, repo: str, number: int, choice: DiffChoice) -> Diff:
    """The diff that ``choice`` selects. By default, it is the own change of the current head."""
    if choice.since and choice.commit:
        raise StackqualError("Ask for one commit or for the change since a revision, not both.")
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        mirror, all_revisions = context.mirror(pull.repository.name), revisions_of(session, pull)
        to = named_revision(all_revisions, choice.to or pull.pull.head)
        if choice.commit:
            # Search older revisions too, so that a link to a commit survives the next push.
            others = [] if choice.to else [other for other in all_revisions[::-1] if other != to]
            return _commit_diff(context, session, pull, all_revisions, [to, *others], choice.commit)
        diff = _own_change_diff(context, session, pull, all_revisions, to)
        if not choice.since:
            return diff
        since = named_revision(all_revisions, choice.since)
        earlier, own = _own_change(context, session, pull, since), diff.own
    return replace(
        diff,
        since=since,
        old=apply_change(mirror, own.merge_base, earlier.merge_base, earlier.head),
        estimated=own.estimated or earlier.estimated,
        rebased=mirror.tree_of(own.merge_base) != mirror.tree_of(earlier.merge_base),
    )


def qualification_diff(context: Context, id: int, commit: str = "") -> Diff:
    """The own change that a qualification judged, or one of its commits."""
    with context.database.read() as session:
        row = find_qualification(session, id)
        pull = row.pull
        to = named_revision(revisions_of(session, pull), row.head)
        to = to.model_copy(update={"qualification": id, "verdict": row.judgement.verdict})
        if commit:
            return _commit_diff(context, session, pull, [to], [to], commit)
        return _own_change_diff(context, session, pull, [to], to)


def diffs_of_files(
    diff: Diff, files: Sequence[ChangedFile], marked: Mapping[str, Collection[int]]
) -> Iterator[FileDiff]:
    """The diffs of several files for one page, with the large ones folded.

    ``marked`` has, for each path, lines of the head that are shown even if no edit is near them.
    """
    rows_left = _PAGE_ROWS
    for file in files:
        pair = diff.pairs[file.path]
        changed, without_lines = sum(pair.counts or ()), FileDiff(file, head_path=pair.path)
        if pair.old and pair.new and pair.old.id == pair.new.id and not marked.get(pair.path):
            yield without_lines
        elif file.large or pair.counts is None:
            yield replace(without_lines, folded="large" if file.large else "binary")
        elif changed > min(_FOLDED_ROWS, rows_left):
            yield replace(without_lines, folded="long" if changed > _FOLDED_ROWS else "crowded")
        else:
            shown = _file_diff(diff, file, pair, FileDiffRequest(per_page=2 * _FOLDED_ROWS), marked)
            size = sum(len(row.text) for row in shown.rows)
            if shown.total > len(shown.rows) or size > _FOLDED_BYTES:
                yield replace(without_lines, folded="long")
            else:
                rows_left -= len(shown.rows)
                yield shown


def diff_of_file(
    diff: Diff, path: str, request: FileDiffRequest, marked: Mapping[str, Collection[int]]
) -> FileDiff:
    """One page of one file's diff. ``marked`` is as for ``diffs_of_files``."""
    name, pair = diff.find(path)
    file = diff.describe(name, pair)
    if max(file.size or 0, file.old_size or 0) > _MOST_BYTES:
        return FileDiff(file, "too_large", head_path=pair.path)
    return _file_diff(diff, file, pair, request, marked)


def _own_change_diff(
    context: Context, session: Session, pull: PullRow, all_revisions: list[Revision], to: Revision
) -> Diff:
    mirror, own = context.mirror(pull.repository.name), _own_change(context, session, pull, to)
    return Diff(
        mirror,
        all_revisions,
        to,
        own,
        Merge(mirror.tree_of(own.merge_base)),
        estimated=own.estimated,
    )


def _commit_diff(
    context: Context,
    session: Session,
    pull: PullRow,
    all_revisions: list[Revision],
    among: list[Revision],
    name: str,
) -> Diff:
    """The diff of one commit, in the first revision of ``among`` that has it as an own commit."""
    for to in among:
        try:
            diff = _own_change_diff(context, session, pull, all_revisions, to)
        except NotFoundError:
            if len(among) == 1:
                raise
            continue
        if commit := named_commit(diff.own.commits, name):
            old = compose.diff_start(diff.mirror, commit)
            return replace(diff, commit=diff.own_commit(commit), old=old)
    whose = "this pull" if len(among) > 1 else f"revision {among[0].number}"
    raise NotFoundError(f"{name!r} is not an own commit of {whose}.")


def _own_change(context: Context, session: Session, pull: PullRow, revision: Revision) -> OwnChange:
    mirror, head = context.mirror(pull.repository.name), revision.head
    if not mirror.has_commit(head):
        raise NotFoundError(f"Revision {revision.number}, at {head[:10]}, has not been fetched.")
    stack = None
    if revision.qualification:
        stack = session.get_one(QualificationRow, revision.qualification).inputs.stack
        if stack.layers and mirror.has_commit(merge_base := stack.layers[-1].merge_base):
            return OwnChange(head, merge_base, stack.own_commits, stack.carried)
    return _estimated_own_change(context, session, pull, head, stack)


def _estimated_own_change(
    context: Context, session: Session, row: PullRow, head: str, stack: Stack | None
) -> OwnChange:
    """Work out the own change of a head that has no resolved stack.

    Such a head was replaced before it was resolved, or its prerequisites could not be resolved.
    """
    query = select(QualificationRow.inputs).filter_by(pull_id=row.id)
    if stack is None and (
        inputs := session.scalar(query.order_by(QualificationRow.id.desc()).limit(1))
    ):
        stack = inputs.stack
    stored = StoredStacks(context, session, row.repository)
    mirror, known, heads = stored.mirror, stored.pulls, [r.head for r in row.revisions]
    earlier = tuple(heads[: heads.index(head)])
    pull = row.pull.model_copy(update={"head": head, "earlier_heads": earlier})

    def last_known(branch: str) -> str:
        if found := repositories.target(session, row.repository_id, branch):
            return found.commit
        raise NotFoundError(f"{branch} has not been fetched.")

    # A page must not wait for the network, so use only what has already been fetched.
    lookups = replace(stored.lookups, tip_of=last_known, branch_names=tuple)
    branches = Bases(mirror, known, row.repository.default_branch, last_known, lookups).branches
    below = [*reversed(list(branches.chain(pull))[1:])]
    for prerequisite in stack.prerequisites if stack else ():
        if split_name(prerequisite.pull)[0].lower() == pull.repo.lower():
            below += filter(None, [known.named(prerequisite.pull)])
    below = list({other.name: other for other in below if other.name != pull.name}.values())
    below = [other for other in below if mirror.has_commit(other.head)]
    target = repositories.target(session, row.repository_id, branches.target(pull))
    base = _base_before_landing(
        mirror, pull, [target.commit if target else None, stack.base if stack else None]
    )
    landings = {
        other.name: landing
        for other in below
        if other.state != "open" and (landing := landing_in(mirror, base, other))
    }
    own = Ownership(mirror, known, base, [*below, pull], landings, depends_on).own_commits(
        pull, below
    )
    carried = tuple(share.pull.name for share in own.carried)
    return OwnChange(head, own.merge_base, own.commits, carried, estimated=True)


def _base_before_landing(mirror: Mirror, pull: Pull, known: list[str | None]) -> str:
    """The newest known commit of the target that does not contain the head yet."""
    if pull.landing and mirror.has_commit(pull.landing):
        known = [*known, *map(str, mirror.commit(pull.landing).parent_ids[:1])]
    for base in known:
        if base and mirror.has_commit(base) and not has_ancestor(mirror.path, base, pull.head):
            return base
    raise NotFoundError(
        f"Where the own change of {pull.head[:10]} starts is not known: it has no resolved stack, "
        "and no commit of its target from before it landed has been fetched."
    )


def _status(old: FileVersion | None, new: FileVersion | None) -> Status:
    if old is None or new is None:
        return "deleted" if old else "added"
    if old.path != new.path:
        return "renamed"
    return "unchanged" if old == new else "modified"


def _file_diff(
    diff: Diff,
    file: ChangedFile,
    pair: FilePair,
    request: FileDiffRequest,
    marked: Mapping[str, Collection[int]],
) -> FileDiff:
    new = Lines(diffs.read_version(diff.mirror, pair.new))
    old = new if pair.old == pair.new else Lines(diffs.read_version(diff.mirror, pair.old))
    if (old.is_binary or new.is_binary) and not (request.text or request.line or request.at):
        return FileDiff(file, "binary", head_path=pair.path)
    edits = diffs.line_edits(diff.mirror, pair.old, pair.new)
    if edits is None:
        edits = (LineEdit(1, old.length, 1, new.length),)
    elif pair.counts is None:
        counts = {"added": sum(e.added for e in edits), "removed": sum(e.removed for e in edits)}
        file = file.model_copy(update=counts)
    head_path, later = _edits_until_head(diff, pair, new.length)
    back = reversed_edits(later)
    focus = request.at or (line_after_edits(back, request.line) if request.line else None)
    around = [focus, *(line_after_edits(back, line) for line in marked.get(head_path or "", ()))]
    inside = [line for line in around if line and line <= new.length]
    whole = request.whole or (file.status == "unchanged" and not file.conflict)
    all_runs = line_runs(edits, new.length, around=inside, whole=whole)
    row = row_of(all_runs, focus) if focus else None
    shown = Window(request.page or (row or 0) // request.per_page + 1, request.per_page)
    part = rows_window(all_runs, shown.offset, shown.per_page)
    rows = _rows(list(part), old, new, lambda line: line_after_edits(later, line))
    total = sum(run.rows for run in all_runs) if edits or whole or inside else 0
    focus = None if row is None else focus
    return FileDiff(file, None, rows[:total], old, new, head_path, focus, total, shown)


def _edits_until_head(
    diff: Diff, pair: FilePair, length: int
) -> tuple[str | None, Sequence[LineEdit]]:
    """The file's name in the head, and the edits that later commits made to it."""
    if pair.new is None or diff.new == diff.to.head:
        return pair.path, ()
    for later in diffs.file_pairs(diff.mirror, diff.new, diff.to.head):
        if later.old and later.old.path == pair.path:
            if later.new is None or later.new.size > _MOST_BYTES:
                return None, [LineEdit(1, length, 1, 0)]
            edits = diffs.line_edits(diff.mirror, later.old, later.new)
            return later.path, [LineEdit(1, length, 1, 0)] if edits is None else edits
    return pair.path, ()


def _rows(
    part: list[LineRun], old: Lines, new: Lines, in_head: Callable[[int], int | None]
) -> list[DiffRow]:
    texts = [
        old.take(run.old, run.lines) if run.kind == "removed" else new.take(run.new, run.rows)
        for run in part
    ]
    long = sum(len(text) > _LONG_LINE for taken in texts for text in taken)
    limit = max(_LONG_LINE, _LONG_LINES_TOGETHER // max(long, 1))
    rows = []
    for run, taken in zip(part, texts, strict=True):
        if run.kind == "gap":
            rows.append(DiffRow("gap", run.old, run.new, in_head(run.new), left_out=run.lines))
            continue
        for step, text in enumerate(taken):
            old_line = None if run.kind == "added" else run.old + step
            new_line = None if run.kind == "removed" else run.new + step
            newline = text.endswith(b"\n")
            kept = text[: min(limit, len(text) - newline)]
            left_out = len(text) - newline - len(kept)
            rows.append(
                DiffRow(
                    run.kind,
                    old_line,
                    new_line,
                    new_line and in_head(new_line),
                    kept,
                    newline,
                    left_out,
                )
            )
    return rows
