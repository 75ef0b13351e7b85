"""An item's old form and its new one, and which of them a gate goes by."""

from dataclasses import dataclass, replace

from stackqual.domain.corpora import Item
from stackqual.domain.observations import Observation
from stackqual.domain.transitions import WORSE, Runs, Transition


@dataclass(slots=True)
class Form:
    """One form of an item, with its runs in one cell."""

    item: Item
    baseline: Runs
    candidate: Runs
    obstacle: Observation | None
    """The run of the reference that kept it from being judged."""
    ran_as: str
    """The path that ran for all items of this key, and that messages name."""
    kind: Transition = Transition.UNKNOWN
    expected: str | None = None

    @property
    def ok(self) -> bool:
        return bool(self.candidate) and all(run.ok for run in self.candidate)

    @property
    def worked(self) -> bool:
        return any(run.ok for run in self.baseline)

    def after(self, old: "Form") -> "Form":
        """A new form that works on neither side still takes the place of one that worked."""
        spoiled = old.worked and not (self.ok or self.worked)
        return replace(self, baseline=old.baseline) if spoiled else self


def deciding(old: Form, new: Form) -> Form:
    """The form that says more against the pull, or else more about it."""
    if old.kind in WORSE:
        return old
    if new.kind in (*WORSE, Transition.UNKNOWN):
        return new
    if old.kind in (Transition.FLAKY, Transition.UNKNOWN):
        return old
    if new.kind is Transition.FLAKY or (old.ok and not new.ok):
        return new
    return new if old.kind is Transition.SAME and new.kind is not Transition.SAME else old
