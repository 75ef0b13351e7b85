"""A pull's stack as a service reports it, and what exit code that deserves."""

import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from pydantic import BaseModel

from stackqual.cli.labels import short_name
from stackqual.cli.options import FAIL, INCONCLUSIVE, PASS
from stackqual.cli.remote import ConflictError, Remote
from stackqual.cli.terminal import say
from stackqual.domain.document import Qualification
from stackqual.domain.errors import NotFoundError
from stackqual.domain.pulls import PullState, split_name
from stackqual.domain.reports import ItemReport, Outcome, State, Verdict
from stackqual.domain.wording import listed

_POLL_SECONDS = 20
"""Short enough for any proxy."""


class Present(Qualification):
    pull_state: PullState


class _Items(BaseModel):
    items: list[ItemReport]


@dataclass(frozen=True)
class RemoteStack:
    top: Present
    below: list[Present]
    """The unmerged prerequisites that can be read at the heads which ``top`` rests on."""

    @property
    def doubt(self) -> str | None:
        """Why what is stored is not the last word."""
        top, layers = self.top, [*self.below, self.top]
        if top.pull_state != "open":
            return f"{top.pull} is {top.pull_state}, so its verdict is no longer kept up to date."
        if top.stack_verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE):
            return None
        if unfinished := [short_name(one.pull) for one in layers if not one.state.settled]:
            return f"There is no verdict yet for {listed(unfinished)}."
        if any(one.requalification_due for one in layers):
            due = f"{top.target} has moved, so the stack is due to be qualified again."
            is_held = self.below or top.draft or top.approvals.lacking
            return f"{due} To have that done now, comment `/stackqual rerun`." if is_held else due
        # Each layer was read at a moment of its own.
        if top.stack_verdict is Verdict.PASS:
            agree = all(one.verdict in (Verdict.PASS, None) for one in layers)
        else:
            whole = len(self.below) == sum(not one.merged for one in top.prerequisites)
            agree = whole and all(one.state is State.OUT_OF_SCOPE for one in layers)
        return None if agree else "A prerequisite has changed, or cannot be read."

    @property
    def exit_code(self) -> int:
        if self.top.stack_verdict is Verdict.FAIL:
            return FAIL
        doubtful = self.doubt or self.top.stack_verdict is Verdict.INCONCLUSIVE
        return INCONCLUSIVE if doubtful else PASS


def follow(remote: Remote, pull: str, head: str | None) -> RemoteStack:
    """Until there is a last word, or the time is up."""
    wait, told = 0, set[str]()
    while True:
        last = not remote.seconds_left
        try:
            top = remote.read(Present, _address(pull), wait, head=head)
        except (ConflictError, NotFoundError) as error:
            if last or not head or _is_unknown_repository(remote, pull, error):
                raise
            news = [f"Waiting for the service to hear of {head[:10]}."]
        else:
            if last or top.state.settled or top.pull_state != "open":
                stack = RemoteStack(top, _below(remote, top))
                if last or not stack.doubt or top.pull_state != "open":
                    return stack
                news = [f"Waiting. {stack.doubt}"]
            else:
                news = [f"Waiting for the verdict of {top.pull} at {top.head[:10]}."]
                news += [
                    f"{short_name(top.pull)} {gate.name}: {gate.outcome}"
                    for gate in top.gates
                    if gate.outcome in (Outcome.PASS, Outcome.FAIL, Outcome.INCONCLUSIVE)
                ]
        for line in (line for line in news if line not in told):
            told.add(line)
            say(line)
        if wait:  # The service answers at once while it stops, or while a verdict is out of date.
            remote.pause()
        wait = _POLL_SECONDS


def items(remote: Remote, id: int, gate: str, most: int) -> list[ItemReport]:
    path = f"/qualifications/{id}/gates/{quote(gate, safe='')}/items"
    return remote.read(_Items, path, per_page=most).items


def _below(remote: Remote, top: Present) -> list[Present]:
    found = []
    for one in top.prerequisites:
        if not one.merged and one.head and re.search(r"#\d+$", one.pull):
            with suppress(ConflictError, NotFoundError):
                found.append(remote.read(Present, _address(one.pull), head=one.head))
    return found


def _is_unknown_repository(remote: Remote, pull: str, error: Exception) -> bool:
    """A pull may be about to be opened, but no waiting brings a repository."""
    if isinstance(error, NotFoundError):
        try:
            remote.get(f"/repos/{quote(split_name(pull)[0])}/pulls", per_page=1)
        except NotFoundError:
            return True
    return False


def _address(pull: str) -> str:
    repo, key = split_name(pull)
    return f"/repos/{quote(repo)}/pulls/{key[1:]}/qualification"
