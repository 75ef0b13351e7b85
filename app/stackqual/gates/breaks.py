"""``Expect: breaks PATTERN``: the author's word that these items are meant to break."""

import re
from collections import defaultdict
from collections.abc import Iterator

from wcmatch import glob

from stackqual.domain.corpora import Item
from stackqual.domain.expectations import Expectation
from stackqual.domain.globs import path_matcher
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.trial import Trial
from stackqual.domain.wording import counted, listed

_SEPARATOR = re.compile(r",? and |, ")
_PATH_LIKE = re.compile(r"[/.*]")


class Breaks:
    """Holds one gate's broken items against the pull's claims."""

    def __init__(self, trial: Trial) -> None:
        self._gate = trial.name
        self._claims = [
            (claim, path_matcher((pattern,)))
            for claim in trial.stack.expectations
            if claim.claim == "breaks" and claim.name
            for pattern in patterns_of(claim.name)
        ]
        self.broken: dict[Expectation, dict[str, None]] = defaultdict(dict)
        self.count = 0
        self.removed: set[str] = set()
        """The broken items that the pull removes."""

    def claim_for(self, item: Item) -> str | None:
        """Why the item may break, which it did only in a form that the pull does away with."""
        if item.removed:
            self.removed.add(item.path)
        for claim, matches in self._claims:
            if matches(item.path) or matches(item.place):
                self.broken[claim][item.path] = None
                self.count += 1
                return f'the pull says "{claim.quote}"'
        return None

    def notes(self) -> Iterator[Reason]:
        for claim, paths in self.broken.items():
            yield Reason(
                code=Code.EXPECTED_BREAK,
                message=f'The pull says "{claim.quote}", and in gate {self._gate} it breaks the '
                f"old form of {counted(len(paths), 'item')}: {listed(paths, 20)}.",
                next_step="Review by eye whether those may break.",
                gate=self._gate,
                files=tuple(paths)[:100],
            )


def patterns_of(text: str) -> tuple[str, ...]:
    """A name may hold a space, and words such as `a.c because tests` name no folder `tests`."""
    parts = _SEPARATOR.split(text)
    words = (word for part in parts for word in part.split() if _PATH_LIKE.search(word))
    names = (glob.escape(part, unix=True) if " " in part else part for part in (text, *parts))
    return tuple(dict.fromkeys(filter(None, [*names, *words])))
