"""Reads a pull's stack from a running service, and decides the exit code of ``status``.

The client talks to one origin and follows no redirect, so that its token goes nowhere else.
"""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

import httpx
from pydantic import BaseModel, ModelWrapValidatorHandler, ValidationError, model_validator

from stackqual.admin.exposure import is_loopback
from stackqual.cli.options import FAIL, INCONCLUSIVE, PASS
from stackqual.cli.terminal import print_notice, short_name
from stackqual.core.document import Qualification
from stackqual.core.errors import MachineFaultError, NotFoundError, StackqualError
from stackqual.core.merge_blockers import BlockerCode, PullStatus, merge_blockers
from stackqual.core.pulls import PullState
from stackqual.core.reports import ItemReport, Outcome, State, Verdict
from stackqual.core.text import host_of, listed, split_name
from stackqual.settings import origin

_Model = TypeVar("_Model", bound=BaseModel)
_GRACE_SECONDS = 30
"""How long an answer may take, beyond the time that the service was asked to wait."""
PAUSE_SECONDS = 1
_POLL_SECONDS = 20
"""How long one request asks the service to wait. It is short enough for any proxy."""


class _OtherHeadError(MachineFaultError):
    """The service knows the pull at a different head."""


class _UnavailableError(MachineFaultError):
    """The service did not answer, and a retry may succeed."""


class ApiClient:
    def __init__(self, url: str, *, with_token: bool, deadline: float) -> None:
        """A request that the service does not answer is retried until ``deadline``."""
        if (found := origin(url)) is None or not re.fullmatch(r"[^\s?#\x00-\x1f\x7f]+", url):
            # The value is not shown, since it may contain a password.
            raise StackqualError(
                "--url or STACKQUAL_URL must be an address such as https://stackqual.example.com, "
                "with no user name."
            )
        self.url, self._deadline = found + urlsplit(url).path.rstrip("/"), deadline
        token = os.environ.get("STACKQUAL_TOKEN", "").strip() if with_token else ""
        if not re.fullmatch(r"[!-~]*", token):
            raise StackqualError("STACKQUAL_TOKEN is not a token from `stackqual token create`.")
        self.has_token = bool(token)
        try:
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1",
                headers={"Authorization": f"Bearer {token}"} if token else {},
                trust_env=not is_loopback(host_of(url)),  # A proxy cannot reach this machine.
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise StackqualError(f"{self.url} is not an address: {error}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def pause(self) -> None:
        time.sleep(min(PAUSE_SECONDS, self.seconds_left))

    def read(self, model: type[_Model], path: str, wait: float = 0, **query: object) -> _Model:
        try:
            return model.model_validate_json(self.get(path, wait, **query))
        except ValidationError as error:
            message = f"{self.url} does not answer as this version of stackqual would."
            raise MachineFaultError(message) from error

    def get(self, path: str, wait: float = 0, **query: object) -> bytes:
        reported = False
        while True:
            try:
                return self._ask(path, min(wait, self.seconds_left), query)
            except _UnavailableError as error:
                if not self.seconds_left:
                    raise
                if not reported:
                    print_notice(f"{error} Trying again until the time is up.")
                reported = True
                self.pause()

    def _ask(self, path: str, wait: float, query: dict[str, object]) -> bytes:
        given = query | {"wait": round(wait, 3) or None}
        params = {name: str(value) for name, value in given.items() if value is not None}
        try:
            timeout = httpx.Timeout(wait + _GRACE_SECONDS, connect=10)
            answer = self._http.get(path, params=params, timeout=timeout)
        except httpx.HTTPError as error:
            cause = re.sub(r"^\[Errno -?\d+\] |\.$", "", str(error)) or "no answer in time"
            raise _UnavailableError(f"{self.url} cannot be reached: {cause}.") from error
        if answer.status_code == 200:
            return answer.content
        raise self._refusal(answer)

    def _refusal(self, answer: httpx.Response) -> Exception:
        status, message = answer.status_code, None
        with suppress(ValueError, LookupError, TypeError):
            message = str(answer.json()["error"]["message"])
        if status >= 500 or status == 429:
            return _UnavailableError(
                f"{self.url} answers {status}{f': {message}' if message else '.'}"
            )
        if answer.is_redirect:
            elsewhere = answer.headers.get("location", "another address").partition("?")[0]
            return StackqualError(f"{self.url} redirects to {elsewhere}; set --url to the service.")
        if message is None:
            return StackqualError(f"{self.url} answers {status}, and not as stackqual would.")
        if status == 401:
            return StackqualError(f"{self.url} refuses STACKQUAL_TOKEN. {message}")
        return {404: NotFoundError, 409: _OtherHeadError}.get(status, StackqualError)(message)


class RemoteQualification(Qualification):
    pull_state: PullState

    @model_validator(mode="wrap")
    @classmethod
    def _with_blockers(cls, sent: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Work out the blockers for a service of version 0.1.0, which sends only ``ready``."""
        found = validate(sent)
        if "merge_blockers" in found.model_fields_set:
            return found
        due, approvals = found.requalification_due, found.approvals
        status = PullStatus(found.pull_state, requalification_due=due, approvals=approvals)
        blockers = merge_blockers(found, found, status)
        if not blockers and not sent.get("ready"):
            blockers = merge_blockers(found, found, PullStatus(superseded=True))
        return found.model_copy(update={"merge_blockers": blockers})


class _Items(BaseModel):
    items: list[ItemReport]


@dataclass(frozen=True)
class RemoteStack:
    top: RemoteQualification
    below: list[RemoteQualification]
    """The unmerged prerequisites that can be read, at the heads that ``top`` depends on."""

    @property
    def why_unsettled(self) -> str | None:
        """Why the stack's verdict may still change, if it may."""
        top, layers = self.top, [*self.below, self.top]
        if top.pull_state != "open":
            return f"{top.pull} is {top.pull_state}, so its verdict is no longer kept up to date."
        if top.stack_verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE):
            return None
        if unfinished := [short_name(one.pull) for one in layers if not one.state.settled]:
            return f"There is no verdict yet for {listed(unfinished)}."
        if any(one.requalification_due for one in layers):
            due = f"{top.target} has moved, so the stack is due to be qualified again."
            # The service puts off requalifying a pull that could not merge anyway.
            if top.blocker(
                BlockerCode.UNMERGED_PREREQUISITES, BlockerCode.DRAFT, BlockerCode.APPROVALS_MISSING
            ):
                return f"{due} To have that done now, comment `/stackqual rerun`."
            return due
        # The layers were read by separate requests, so check that they agree.
        if top.stack_verdict is Verdict.PASS:
            agree = all(one.verdict in (Verdict.PASS, None) for one in layers)
        else:
            has_all_layers = len(self.below) == sum(not one.merged for one in top.prerequisites)
            agree = has_all_layers and all(one.state is State.OUT_OF_SCOPE for one in layers)
        return None if agree else "A prerequisite has changed, or cannot be read."

    @property
    def exit_code(self) -> int:
        if self.top.stack_verdict is Verdict.FAIL:
            return FAIL
        is_inconclusive = self.why_unsettled or self.top.stack_verdict is Verdict.INCONCLUSIVE
        return INCONCLUSIVE if is_inconclusive else PASS


def wait_for_stack(remote: ApiClient, pull: str, head: str | None) -> RemoteStack:
    """Poll until the stack's verdict is final, or the time is up."""
    wait, reported = 0, set[str]()
    while True:
        last = not remote.seconds_left
        try:
            top = remote.read(RemoteQualification, _status_path(pull), wait, head=head)
        except (_OtherHeadError, NotFoundError) as error:
            if last or not head or _is_unknown_repository(remote, pull, error):
                raise
            news = [f"Waiting for the service to receive {head[:10]}."]
        else:
            if last or top.state.settled or top.pull_state != "open":
                stack = RemoteStack(top, _prerequisites(remote, top))
                if last or not stack.why_unsettled or top.pull_state != "open":
                    return stack
                news = [f"Waiting. {stack.why_unsettled}"]
            else:
                news = [f"Waiting for the verdict of {top.pull} at {top.head[:10]}."]
                news += [
                    f"{short_name(top.pull)} {gate.name}: {gate.outcome}"
                    for gate in top.gates
                    if gate.outcome in (Outcome.PASS, Outcome.FAIL, Outcome.INCONCLUSIVE)
                ]
        for line in (line for line in news if line not in reported):
            reported.add(line)
            print_notice(line)
        if wait:  # The service answers at once during shutdown, or if a verdict is out of date.
            remote.pause()
        wait = _POLL_SECONDS


def worst_items(remote: ApiClient, id: int, gate: str, most: int) -> list[ItemReport]:
    path = f"/qualifications/{id}/gates/{quote(gate, safe='')}/items"
    return remote.read(_Items, path, per_page=most).items


def _prerequisites(remote: ApiClient, top: RemoteQualification) -> list[RemoteQualification]:
    found = []
    for one in top.prerequisites:
        if not one.merged and one.head and re.search(r"#\d+$", one.pull):
            with suppress(_OtherHeadError, NotFoundError):
                found.append(
                    remote.read(RemoteQualification, _status_path(one.pull), head=one.head)
                )
    return found


def _is_unknown_repository(remote: ApiClient, pull: str, error: Exception) -> bool:
    """An unknown pull may be about to be opened, but waiting for a repository is pointless."""
    if isinstance(error, NotFoundError):
        try:
            remote.get(f"/repos/{quote(split_name(pull)[0])}/pulls", per_page=1)
        except NotFoundError:
            return True
    return False


def _status_path(pull: str) -> str:
    repo, key = split_name(pull)
    return f"/repos/{quote(repo)}/pulls/{key[1:]}/qualification"
