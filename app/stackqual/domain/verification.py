"""Whether stored evidence bears a repair out: the test failed before it, and is ok after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from stackqual.domain.records import Record
from stackqual.domain.wording import listed

Code = Literal[
    "verified",
    "no_test",
    "not_later",
    "running",
    "not_run_on_repair",
    "still_fails",
    "not_run_on_reviewed",
    "passed_on_reviewed",
    "unsteady_on_reviewed",
    "fails_again",
    "not_run_on_head",
    "test_changed",
]


class Shown(StrEnum):
    """By all attempts together."""

    OK = "ok"
    FAILS = "fails"
    UNSTEADY = "unsteady"
    NOTHING = "nothing"


@dataclass(frozen=True)
class Spot:
    """A gate, in one cell of its matrix."""

    gate: str
    cell: str = ""
    settings: str = ""
    """Their digest: under other settings it is another test."""

    def __str__(self) -> str:
        return f"{self.gate} ({self.cell})" if self.cell else self.gate


@dataclass(frozen=True)
class Reading:
    """What one revision's candidate showed of the test."""

    head: str
    spots: Mapping[Spot, Shown] = field(default_factory=dict)
    qualification: int | None = None
    running: bool = False
    why_not: str = "it has not been qualified"
    """For wherever it has no result."""

    def where(self, *shown: Shown) -> list[Spot]:
        return [spot for spot, one in self.spots.items() if one in shown]

    @property
    def has_result(self) -> bool:
        return bool(self.where(Shown.OK, Shown.FAILS, Shown.UNSTEADY))


class Verification(Record):
    verified: bool
    code: Code
    message: str
    before: int | None = None
    """The qualification that was read for the reviewed revision."""
    after: int | None = None
    """And that for the repaired one."""


def unverified(code: Code, message: str) -> Verification:
    return Verification(verified=False, code=code, message=message)


def verify(
    test: str, before: Reading, after: Reading, head: Reading, edited: Sequence[str] = ()
) -> Verification:
    """``edited`` are the files through which it may be another test after than before."""
    code, message = _judge(before, after, head)
    if code == "verified" and edited:
        code = "test_changed"
        message = (
            f"fails on {before.head[:10]} and is ok on {after.head[:10]}, but the repair also "
            f"edits {listed(edited, 4)}, so the test may only have been weakened. Push the edit of "
            "the test alone on top of the reviewed revision, let it fail, and then push the repair"
        )
    return Verification(
        verified=code == "verified",
        code=code,
        message=f"{test} {message}.",
        before=before.qualification,
        after=after.qualification,
    )


def _judge(before: Reading, after: Reading, head: Reading) -> tuple[Code, str]:
    reviewed, repaired = f"the reviewed revision {before.head[:10]}", after.head[:10]
    failed = before.where(Shown.FAILS)
    if bad := after.where(Shown.FAILS, Shown.UNSTEADY):
        how = "" if after.where(Shown.FAILS) else " some of the time"
        return "still_fails", f"still fails{how} on {repaired}, in {_named(bad)}"
    if not after.has_result or _lacking(after, failed):
        if after.running:
            return "running", f"has no result yet on {repaired}, which is still running"
        return "not_run_on_repair", f"did not run on {repaired}{_why(after, failed)}"
    if bad := head.where(Shown.FAILS, Shown.UNSTEADY):
        return "fails_again", f"fails again at the present head {head.head[:10]}, in {_named(bad)}"
    if not failed:
        if before.running and (not before.has_result or before.where(Shown.NOTHING)):
            return "running", f"has no result yet on {reviewed}, which is still running"
        if before.where(Shown.UNSTEADY):
            return "unsteady_on_reviewed", f"failed only some of the time on {reviewed}"
        if before.has_result:
            return "passed_on_reviewed", f"passed on {reviewed} too, so it does not show the defect"
        return "not_run_on_reviewed", (
            f"is ok on {repaired}, but did not run on {reviewed}: {before.why_not}"
        )
    if _lacking(head, failed) and not head.running:
        return "not_run_on_head", (
            f"was ok on {repaired}, but did not run at the present head "
            f"{head.head[:10]}{_why(head, failed)}"
        )
    return "verified", (
        f"fails on {before.head[:10]}, in {_named(failed)}, and is ok on {repaired}"
        + "; the present head is still running" * bool(_lacking(head, failed))
    )


def _lacking(reading: Reading, failed: list[Spot]) -> list[Spot]:
    """In a gate where it failed, every cell must be ok."""
    gates = {spot.gate for spot in failed}
    needed = dict.fromkeys([*failed, *(spot for spot in reading.spots if spot.gate in gates)])
    return [spot for spot in needed if reading.spots.get(spot) is not Shown.OK]


def _why(reading: Reading, failed: list[Spot]) -> str:
    lacking = _lacking(reading, failed)
    if reading.has_result and not reading.where(Shown.NOTHING):
        return f" as it had before, in {_named(lacking)}: the gate or its settings have changed"
    return f"{f' in {_named(lacking)}' if lacking else ''}: {reading.why_not}"


def _named(spots: list[Spot]) -> str:
    return listed(map(str, spots), 4)
