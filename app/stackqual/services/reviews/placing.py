"""Where a finding's line is in any revision of its pull, and the code around it."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import StackqualError
from stackqual.domain.findings import Statement
from stackqual.domain.records import Record
from stackqual.git.following import Follower
from stackqual.git.program import readable
from stackqual.services.context import Context
from stackqual.store.tables import PullRow, QualificationRow

_AROUND, _WIDEST = 5, 400


class Whereabouts(Record):
    file: str
    line: int | None = None
    status: Literal["found", "line_changed", "file_gone", "unknown"]
    """``unknown``: a revision is not fetched, or never had such a file or line."""


@dataclass(frozen=True)
class Excerpt:
    revision: str
    file: str
    line: int
    lines: list[tuple[int, str]]


class Placer:
    def __init__(self, context: Context, session: Session, pull: PullRow) -> None:
        self._session, self._pull = session, pull
        self._mirror = context.mirror(pull.repository.name)
        self.follower = Follower(self._mirror)
        self._changed = cache(self._find_changed)

    def place(self, said: Statement, head: str) -> Whereabouts | None:
        if said.file is None:
            return None
        path = self.full_path(said.head, said.file)
        if path is None or not self._mirror.has_commit(head):
            return Whereabouts(file=path or said.file, status="unknown")
        if said.line and said.line > len(self.follower.lines(said.head, path) or ()):
            return Whereabouts(file=path, status="unknown")
        found = self.follower.follow(said.head, head, path, said.line)
        if found.file is None:
            return Whereabouts(file=path, status="file_gone")
        lost = said.line and not found.line
        status: Literal["found", "line_changed"] = "line_changed" if lost else "found"
        return Whereabouts(file=found.file, line=found.line, status=status)

    def full_path(self, revision: str, file: str) -> str | None:
        """People write only the end of a path, which serves if one changed file ends so."""
        if self.follower.has_file(revision, file):
            return file
        fitting = [path for path in self._changed(revision) if f"/{path}".endswith(f"/{file}")]
        found = [path for path in fitting if self.follower.has_file(revision, path)]
        return found[0] if len(found) == 1 else None

    def checked_file(self, head: str, file: str | None, line: int | None) -> str | None:
        """The full path of a file that a person names. It raises if the place does not exist."""
        if line is not None and (file is None or line < 1):
            raise StackqualError("A line needs a file, and lines count from 1.")
        if file is None or not self._mirror.has_commit(head):
            return file
        file = file.removeprefix("./")
        if line is None and file in self._changed(head):  # The pull may delete it.
            return file
        if (path := self.full_path(head, file)) is None:
            raise StackqualError(f"Revision {head[:10]} has no file {file}.")
        if line is not None:
            if (lines := self.follower.lines(head, path)) is None:
                raise StackqualError(f"{path} is binary or over 8 MiB; leave the line out.")
            if line > len(lines):
                raise StackqualError(f"{path} ends at line {len(lines):,} in revision {head[:10]}.")
        return path

    def excerpt(self, revision: str, file: str | None, line: int | None) -> Excerpt | None:
        path = self.full_path(revision, file) if file else None
        lines = self.follower.lines(revision, path) if path else None
        if not (path and lines and line and 1 <= line <= len(lines)):
            return None
        first = max(1, line - _AROUND)
        shown = (readable(text[:_WIDEST]).rstrip() for text in lines[first - 1 : line + _AROUND])
        return Excerpt(revision, path, line, list(enumerate(shown, first)))

    def _find_changed(self, revision: str) -> list[str]:
        query = select(QualificationRow.inputs).filter_by(pull_id=self._pull.id, head=revision)
        inputs = self._session.scalar(query.order_by(QualificationRow.id.desc()).limit(1))
        return [change.path for change in inputs.stack.changes] if inputs else []
