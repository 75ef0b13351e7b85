"""What was written on GitHub that may be a finding, through all of its edits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from typing import Literal

from stackqual.domain.findings import BLOCKING, Severity
from stackqual.domain.records import Record

Kind = Literal["comment", "review", "thread", "reply", "resolution"]


class Point(Record):
    """One finding as a comment words it."""

    severity: Severity
    title: str
    body: str = ""
    file: str | None = None
    line: int | None = None


class Remark(Record):
    """One version of a text that makes points, or one resolving or unresolving of a thread."""

    author: str
    text: str = ""
    points: tuple[Point, ...] = ()
    commit: str | None = None
    file: str | None = None
    line: int | None = None
    resolved: bool = False


@dataclass
class Lineage:
    """One point through the versions of its comment."""

    point: Point
    since: datetime
    """When it came to have its severity."""
    titles: set[str] = field(default_factory=set)
    present: bool = True
    lowered_to: Severity | None = None
    """What the comment says now, if that is not believed."""


def lineages(versions: Iterable[tuple[datetime, Iterable[Point]]]) -> list[Lineage]:
    """From the oldest version on. Any writer can edit any comment, so no edit unblocks a point."""
    found: list[Lineage] = []
    for at, points in versions:
        free: dict[str, list[Lineage]] = {}
        for lineage in found:
            lineage.present = False
            free.setdefault(lineage.point.title, []).append(lineage)
        reworded = []
        for point in points:
            if free.get(point.title):
                follow(free[point.title].pop(0), point, at)
            else:
                reworded.append(point)
        for point in reworded:
            left = [title for title, holders in free.items() if holders]
            if close := get_close_matches(point.title, left, 1, 0.8):
                follow(free[close[0]].pop(0), point, at)
            else:
                found.append(Lineage(point, at, {point.title}))
    return found


def follow(lineage: Lineage, point: Point, at: datetime) -> None:
    held = lineage.point.severity
    lineage.present, lineage.lowered_to = True, None
    lineage.titles.add(point.title)
    if point.severity < held:
        lineage.since = at
    elif held in BLOCKING and point.severity not in BLOCKING:
        lineage.lowered_to, point = point.severity, point.model_copy(update={"severity": held})
    lineage.point = point
