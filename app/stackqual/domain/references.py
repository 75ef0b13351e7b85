"""Integration references: frozen qualifications, and how another differs from one."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from stackqual.domain.document import Qualification
from stackqual.domain.errors import StackqualError
from stackqual.domain.records import Record

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")
MOST_IN_NOTE = 1000
NO_RESULT = "no result"
WORKING = ("ok", "passed")
"""The status of an item that works, and of a test."""

Place = tuple[str, tuple[tuple[str, str], ...]]
"""An item's path, and its matrix cell."""


class ItemResult(NamedTuple):
    """What the candidate did with one item. Tests have no digests."""

    status: str
    output: str | None = None
    input: str | None = None


Sheet = Mapping[Place, ItemResult]
"""One gate's results, the ``same`` ones included."""


class Reference(Record):
    name: str
    reason: str
    by: str
    created_at: datetime
    qualification: Qualification
    """As it stood when it was frozen. It is never ``ready``, and qualifies no other head."""


class Snapshot(Record):
    """A pull that is kept to compare with, not to merge."""

    pull: str
    title: str
    reason: str
    by: str
    created_at: datetime


def place(path: str, cell: Mapping[str, str]) -> Place:
    return path, tuple(sorted(cell.items()))


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check_name(name: str) -> None:
    if not is_name(name):
        raise StackqualError(
            "A reference's name is at most 64 letters, digits and . + - _, "
            "and starts with a letter or digit."
        )
    if name.lower() == "new":
        raise StackqualError("The name new is the address of the form; choose another.")


def checked_note(text: str, what: str) -> str:
    text = text.replace("\r\n", "\n").strip()
    if len(text) > MOST_IN_NOTE:
        raise StackqualError(f"The {what} is longer than {MOST_IN_NOTE:,} characters.")
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)  # Not every database holds these.


def differing(reference: Sheet, other: Sheet) -> list[Place]:
    """Where the status or the output differs, or only one has the item. Gravest first."""
    return [at for _, at in sorted(_ranked(reference, other))]


def _ranked(reference: Sheet, other: Sheet) -> Iterator[tuple[int, Place]]:
    for at in reference.keys() | other.keys():
        then, now = reference.get(at), other.get(at)
        if then is None or now is None:
            yield 3, at
        elif then.status != now.status:
            yield 0 if then.status in WORKING else 1, at
        elif then.output != now.output:
            yield 2, at
