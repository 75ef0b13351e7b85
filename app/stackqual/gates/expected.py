"""Items that the policy expects to fail or be refused, and why."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from stackqual.domain.corpora import Item
from stackqual.domain.fields import Globs, Regex, Table, When, Word, applies
from stackqual.domain.globs import path_matcher
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.regexes import Searcher
from stackqual.domain.transitions import Runs, Transition
from stackqual.domain.wording import listed

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
_NOTES = {
    Code.UNEXPECTED_PASS: ("is ok on", "though expected to fail", "Remove their entries from"),
    Code.UNEXPECTED_FAILURE: ("fails on", "but not as expected", "Look at them, and correct"),
    Code.EXPECTED_REFUSAL: ("now refuses", "as the policy allows", "Nothing, if that is meant by"),
}


class Expected(Table):
    """A known failure or refusal."""

    sha256: Sha256 | None = None
    """The item, by its content."""
    paths: Globs | None = None
    """The items, by pattern."""
    when: When | None = None
    """Only in these matrix cells: a value or a list for each axis."""
    status: Literal["refused", "failed", "timeout", "crashed", "wrong"]
    """How it ends."""
    message: Regex | None = None
    """A regex that the failure's message must match."""
    reason: Word
    """Shown beside the item."""

    @model_validator(mode="after")
    def _names_items(self) -> Self:
        if (self.sha256 is None) == (self.paths is None):
            raise ValueError("needs either the item's sha256 or paths")
        return self


class Register:
    """Holds one gate's items against its entries, and notes what is not as they say."""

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
        """What the item counts as, and the reason if it failed just as expected."""
        named = [entry for matches, entry in self._by_path if matches(item.path)]
        named += self._by_content.get(item.sha256, ())
        entries = [entry for entry in named if applies(entry.when, cell)]
        if not entries or not candidate:
            return kind, None
        entry = next((entry for entry in entries if self._fits(entry, candidate)), None)
        if entry is None:
            passes = all(run.ok for run in candidate)
            code = Code.UNEXPECTED_PASS if passes else Code.UNEXPECTED_FAILURE
            self._noted[code][item.path] = None
            return kind, None
        # An entry may outlive its bug, so it excuses a safe refusal and never new harm.
        if kind is Transition.REGRESSED and entry.status == "refused":
            self._noted[Code.EXPECTED_REFUSAL][item.path] = None
            return Transition.STILL_FAILING, entry.reason
        return kind, entry.reason if kind is Transition.STILL_FAILING else None

    def _fits(self, entry: Expected, runs: Runs) -> bool:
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
                    files=tuple(paths[:100]),
                )
