"""Counts and describes what fails on both sides, and applies a policy's ``expected`` entries.

A failure on both sides is no evidence about a pull. If most items fail in that way, the gate is
probably misconfigured.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from stackqual.core.corpora import Item
from stackqual.core.observations import Runs, Transition
from stackqual.core.patterns import Searcher, path_matcher
from stackqual.core.policy_fields import Globs, Regex, Table, When, Word, applies
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import ItemCounts
from stackqual.core.signatures import signature
from stackqual.core.text import counted, cut, listed

_MOST_FILES_NAMED = 100
_NOT_OK = (
    *(Transition.REGRESSED, Transition.WORSENED, Transition.FLAKY),
    *(Transition.STILL_FAILING, Transition.UNKNOWN),
)

_NOTES = {
    Code.UNEXPECTED_PASS: ("is ok on", "though expected to fail", "Remove their entries from"),
    Code.UNEXPECTED_FAILURE: ("fails on", "but not as expected", "Check these items, and correct"),
    Code.EXPECTED_REFUSAL: (
        "now refuses",
        "as the policy allows",
        "If that is not intended, correct",
    ),
}

_Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]


@dataclass(frozen=True, slots=True)
class FailingOnBothSides:
    """A test, item or measurement that is ok on neither the baseline nor the candidate."""

    name: str
    cause: str
    weight: int = 1
    """How many tests it counts as. A skipped module, for example, counts as all of its tests."""


class Expected(Table):
    """A known failure or refusal of some items."""

    sha256: _Sha256 | None = None
    """The SHA-256 of the item's content. Give either this or `paths`."""
    paths: Globs | None = None
    """Patterns of the items' paths. Give either this or `sha256`."""
    when: When | None = None
    """Limits the entry to these matrix cells, with a value or a list for each axis, as in `{ bank =
    [1, 2] }`.
    """
    status: Literal["refused", "failed", "timeout", "crashed", "wrong"]
    """The status that the items are expected to have."""
    message: Regex | None = None
    """A regex that the failure's message must match."""
    reason: Word
    """Why the items fail. Reports show it beside each item."""

    @model_validator(mode="after")
    def _names_items(self) -> Self:
        if (self.sha256 is None) == (self.paths is None):
            raise ValueError("needs either the item's sha256 or paths")
        return self


class ExpectedFailures:
    """Checks one gate's items against its ``expected`` entries, and writes notes about them."""

    def __init__(self, gate: str, entries: Sequence[Expected]) -> None:
        self._gate = gate
        self._by_content: dict[str, list[Expected]] = defaultdict(list)
        for entry in entries:
            if entry.sha256:
                self._by_content[entry.sha256].append(entry)
        self._by_path = [(path_matcher(entry.paths), entry) for entry in entries if entry.paths]
        self._messages = {entry.message: Searcher(entry.message or "") for entry in entries}
        self._noted: dict[Code, dict[str, None]] = {code: {} for code in _NOTES}

    def explain(
        self, item: Item, cell: Mapping[str, str], kind: Transition, candidate: Runs
    ) -> tuple[Transition, str | None]:
        """Return the transition that the item counts as, and the entry's reason if one applies."""
        named = [entry for matches, entry in self._by_path if matches(item.path)]
        named += self._by_content.get(item.sha256, ())
        entries = [entry for entry in named if applies(entry.when, cell)]
        if not entries or not candidate:
            return kind, None
        entry = next((entry for entry in entries if self._matches(entry, candidate)), None)
        if entry is None:
            passes = all(run.ok for run in candidate)
            code = Code.UNEXPECTED_PASS if passes else Code.UNEXPECTED_FAILURE
            self._noted[code][item.path] = None
            return kind, None
        # An entry may outlive its bug, so it can excuse a new refusal but never a new failure.
        if kind is Transition.REGRESSED and entry.status == "refused":
            self._noted[Code.EXPECTED_REFUSAL][item.path] = None
            return Transition.STILL_FAILING, entry.reason
        return kind, entry.reason if kind is Transition.STILL_FAILING else None

    def _matches(self, entry: Expected, runs: Runs) -> bool:
        search = self._messages[entry.message].search
        return all(run.status == entry.status and search(run.message) for run in runs)

    def notes(self) -> Iterator[Reason]:
        for code, (verb, how, step) in _NOTES.items():
            if paths := list(self._noted[code]):
                yield Reason(
                    code=code,
                    message=f"In gate {self._gate}, the candidate {verb} {listed(paths)}, {how}.",
                    next_step=f"{step} [[gates.{self._gate}.expected]].",
                    gate=self._gate,
                    files=tuple(paths[:_MOST_FILES_NAMED]),
                )


def mostly_failing(
    gate: str,
    noun: str,
    failing: Sequence[FailingOnBothSides],
    total: int,
    remedy: str,
    where: str = "",
) -> Iterator[Reason]:
    """Yield a ``mostly_failing`` reason if more than half of ``total`` fail on both sides.

    The caller leaves expected and waived failures out of both ``failing`` and ``total``. ``remedy``
    tells the user what to do if the failures are intended.
    """
    if 2 * (number := sum(one.weight for one in failing)) > total:
        are = "are" if number > 1 else "is"
        yield _failing_reason(
            Code.MOSTLY_FAILING,
            gate,
            f"In gate {gate}{where}, {number:,} of {counted(total, noun)} {are} ok on neither side",
            failing,
            "Provide what they need in order to run. If the sandbox hides it, list its folder in "
            f"STACKQUAL_SANDBOX_PATHS. If these results are intended, {remedy}.",
        )


def still_failing(gate: str, noun: str, failing: Sequence[FailingOnBothSides]) -> Iterator[Reason]:
    """Yield a ``still_failing`` note if anything fails on both sides."""
    if names := {one.name for one in failing}:
        fail = "fail" if len(names) > 1 else "fails"
        yield _failing_reason(
            Code.STILL_FAILING,
            gate,
            f"In gate {gate}, {counted(len(names), noun)} {fail} on both sides",
            failing,
            "Fix that on the target. Until then, these results are no evidence about a pull.",
        )


def describe_item_counts(counts: ItemCounts) -> str:
    """Summarise the counts, as in ``2,645 ok, 40 still failing, 0 unknown of 2,685``.

    A flaky item is not ok, even if its last attempt was, and neither is a waived one.
    """
    ok = counts.noisy + counts.fixed + counts.changed + counts.same
    return f"{ok:,} ok, {describe_not_ok(counts)} of {counts.total:,}"


def describe_not_ok(counts: ItemCounts) -> str:
    """List the counts that are not ok, as in ``40 still failing, 0 unknown``."""
    return ", ".join(
        f"{number:,} {kind.replace('_', ' ')}"
        for kind in _NOT_OK
        if (number := getattr(counts, kind)) or kind is Transition.UNKNOWN
    )


def _failing_reason(
    code: Code, gate: str, what: str, failing: Sequence[FailingOnBothSides], step: str
) -> Reason:
    names = list(dict.fromkeys(one.name for one in failing))
    message = f"{what}: {listed(names)}. {_commonest_cause(failing)}"
    files = tuple(names[:_MOST_FILES_NAMED])
    return Reason(code=code, message=message, next_step=step, gate=gate, files=files)


def _commonest_cause(failing: Sequence[FailingOnBothSides]) -> str:
    counts, examples = Counter[str](), dict[str, str]()
    for one in failing:
        counts[key := signature(one.cause, one.name)] += one.weight
        examples.setdefault(key, one.cause)
    ((key, number),) = counts.most_common(1)
    heading = f"Most common cause ({number:,} of them)" if number > 1 else "Cause of the first"
    heading = heading if len(counts) > 1 else "Cause"
    return f"{heading}: {cut(examples[key], 500)}"
