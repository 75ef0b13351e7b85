"""Integration references, which are frozen qualifications, and comparison with them."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from pydantic import field_validator

from stackqual.core.document import Qualification
from stackqual.core.errors import StackqualError
from stackqual.core.merge_blockers import FROZEN
from stackqual.core.observations import Observation, Status
from stackqual.core.records import Record

MAX_NOTE_LENGTH = 1000
NO_RESULT = "no result"
WORKING = ("ok", "passed")
"""The status of an item that works, and of a test that passes."""
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")

Place = tuple[str, tuple[tuple[str, str], ...]]
"""An item's path and its matrix cell."""


class ItemResult(NamedTuple):
    """The candidate's result for one item. A test has no input or output digest."""

    status: str
    output: str | None = None
    input: str | None = None
    blobs: Mapping[str, str] | None = None
    """The blobs of the output. A reference that 0.1.0 froze names none."""
    metrics: Mapping[str, float | None] | None = None
    """The policy's metrics from the log."""

    @property
    def runs(self) -> tuple[Observation, ...]:
        """A run that stands for the result when outputs are compared, if it has an output."""
        if self.output is None and self.status != Status.OK:
            return ()
        detail = {"metrics": self.metrics} if self.metrics else {}
        return (Observation(Status.OK, output=self.output, blobs=self.blobs or {}, detail=detail),)


ItemResults = Mapping[Place, ItemResult]
"""All the results of one gate, including those that are the same as on the baseline."""


class Reference(Record):
    name: str
    reason: str
    by: str
    created_at: datetime
    qualification: Qualification
    """The qualification as it was when it was frozen. It is never ``ready``."""

    @field_validator("qualification")
    @classmethod
    def _never_ready(cls, qualification: Qualification) -> Qualification:
        return qualification.model_copy(update={"merge_blockers": (FROZEN,)})


class Snapshot(Record):
    """A pull that stays open for comparison, and is not meant to be merged."""

    pull: str
    title: str
    reason: str
    by: str
    created_at: datetime


def place(path: str, cell: Mapping[str, str]) -> Place:
    return path, tuple(sorted(cell.items()))


def is_reference_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check_reference_name(name: str) -> None:
    if not is_reference_name(name):
        raise StackqualError(
            "A reference's name is at most 64 letters, digits and . + - _, "
            "and starts with a letter or digit."
        )
    if name.lower() == "new":
        raise StackqualError("The name new is reserved for the page with the form; choose another.")


def checked_note(text: str, what: str) -> str:
    """Return a person's note in a form that can be stored. ``what`` names it in an error."""
    text = text.replace("\r\n", "\n").strip()
    if len(text) > MAX_NOTE_LENGTH:
        raise StackqualError(f"The {what} is longer than {MAX_NOTE_LENGTH:,} characters.")
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)  # PostgreSQL cannot store these.


def differing_items(reference: ItemResults, other: ItemResults) -> list[Place]:
    """Return the items whose status or output differs, or that one side lacks, worst first."""
    ranked = []
    for at in reference.keys() | other.keys():
        then, now = reference.get(at), other.get(at)
        if then is None or now is None:
            ranked.append((3, at))
        elif then.status != now.status:
            ranked.append((0 if then.status in WORKING else 1, at))
        elif then.output != now.output:
            ranked.append((2, at))
    return [at for _, at in sorted(ranked)]
