"""Checks an item gate's results against what the pull claims with ``Expect:``."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from wcmatch import glob

from stackqual.core.corpora import Item
from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.observations import Observation, Runs, is_fixed
from stackqual.core.patterns import path_matcher
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import Outcome
from stackqual.core.stack import Expectation
from stackqual.core.text import counted, listed

_SEPARATOR = re.compile(r",? and |, ")
_PATH_LIKE = re.compile(r"[/.*]")

_MOST_RERUNS = 8
"""How many differing items are run again, to confirm that the change made them differ."""


def break_patterns(text: str) -> tuple[str, ...]:
    """The path patterns that the text after ``Expect: breaks`` may mean.

    A name may contain spaces, so the whole text and each entry of a list count. A single word
    counts only if it looks like a path, so that `a.c because tests` does not name `tests`.
    """
    parts = _SEPARATOR.split(text)
    words = (word for part in parts for word in part.split() if _PATH_LIKE.search(word))
    names = (glob.escape(part, unix=True) if " " in part else part for part in (text, *parts))
    return tuple(dict.fromkeys(filter(None, [*names, *words])))


class ChangeEffect:
    """Tracks what a change did to a gate's items, for ``must_exercise`` and ``Expect:`` claims."""

    def __init__(self, context: GateContext, must_exercise: bool) -> None:
        self._context = context
        self._claims = {claim.claim: claim for claim in context.stack.expectations}
        self._must_exercise = must_exercise and "no-change" not in self._claims
        self._differing: dict[str, None] = {}
        self._exercised = self._improved = self._is_noisy = False

    def tasks_to_rerun(self, firsts: Iterable[tuple[str, Observation, Observation]]) -> set[str]:
        """Choose the tasks to run again in order to confirm that the change has an effect.

        The choice uses only each side's first run, so that it stays the same as reruns finish.
        """
        if not self._must_exercise and "improvement" not in self._claims:
            return set()
        differing = [
            (key, old, new) for key, old, new in firsts if _result_of(old) != _result_of(new)
        ]
        fixed = [key for key, old, new in differing if new.ok and not old.ok]
        chosen = fixed[:_MOST_RERUNS]
        if self._must_exercise:
            chosen += [key for key, _, _ in differing[:_MOST_RERUNS]]
        return set(chosen)

    def add(self, path: str, baseline: Runs, candidate: Runs) -> None:
        """Record one item's runs. A difference is confirmed only once both sides have run again."""
        unbuilt = self._context.baseline is None
        if not candidate or not (baseline or unbuilt):
            return
        before, after = set(map(_result_of, baseline)), set(map(_result_of, candidate))
        if before == after:
            return
        self._differing[path] = None
        self._is_noisy |= len(before) > 1 or len(after) > 1
        if unbuilt or min(len(baseline), len(candidate)) > 1:
            self._exercised |= len(after) == 1 and len(before) <= 1
            self._improved |= is_fixed(baseline, candidate)

    def judge(self, result: GateResult) -> None:
        """Check ``must_exercise`` and the pull's claims, and add any reasons to the result."""
        context, differing = self._context, self._differing
        if self._must_exercise and not self._exercised and result.outcome is Outcome.PASS:
            why = (
                "the outputs that differ also differ from run to run on one side"
                if differing
                else f"all {counted(result.counts.total, 'item')} gave the baseline's result"
            )
            step = "Add an item that reaches the change, or say `Expect: no-change` in the pull."
            message = f"Gate {context.name} did not exercise the change: {why}."
            result.reasons.append(context.reason(Code.NOT_EXERCISED, message, step))
            result.outcome = outcome_of(result.reasons)
        if (claim := self._claims.get("no-change")) and differing:
            message = (
                f"The pull expects no change, but in gate {context.name} "
                f"{counted(len(differing), 'item')} changed: {listed(differing)}."
            )
            step = "Fix the change, or remove `Expect: no-change` from the pull's text."
            if self._is_noisy:
                message += " Some results also differ between two runs of one side."
            reason = context.reason(Code.EXPECTATION_UNMET, message, step)
            result.unmet[claim] = reason.model_copy(update={"files": tuple(differing)[:100]})
        elif claim and result.outcome is Outcome.PASS:
            result.confirmed.add(claim)
        if (claim := self._claims.get("improvement")) and self._improved:
            result.confirmed.add(claim)


class BreakClaims:
    """Checks one gate's broken items against the pull's ``Expect: breaks`` claims."""

    def __init__(self, context: GateContext) -> None:
        self._gate = context.name
        self._claims = [
            (claim, path_matcher((pattern,)))
            for claim in context.stack.expectations
            if claim.claim == "breaks" and claim.name
            for pattern in break_patterns(claim.name)
        ]
        self.broken: dict[Expectation, dict[str, None]] = defaultdict(dict)
        self.count = 0
        self.removed: set[str] = set()
        """The broken items that the pull removes."""

    def claim_for(self, item: Item) -> str | None:
        """Record a broken item, and quote the claim that allows it to break, if there is one.

        Call this only if the version that broke is one that the pull replaces or removes.
        """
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
                f"baseline's version of {counted(len(paths), 'item')}: {listed(paths, 20)}.",
                next_step="Check that it is acceptable for these items to break.",
                gate=self._gate,
                files=tuple(paths)[:100],
            )


def _result_of(run: Observation) -> object:
    return run.status, run.output
