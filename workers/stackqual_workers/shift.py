"""One claim of one job: its tasks, its results and its lease."""

import logging
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.domain.placement import Decline
from stackqual.services.context import Context, TaskName
from stackqual.services.fleet import leases
from stackqual.store.evidence import Result
from stackqual.store.leases import LONGEST_OUTAGE, Setback
from stackqual_workers.executors.dispatch import execute
from stackqual_workers.feed import Feed, Todo
from stackqual_workers.workspace import Workspace

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 1.0
TURN_SECONDS = 30.0
"""How long it keeps to a shared job before it looks for a more pressing one."""
LONG_SECONDS = 30.0
"""Work that took so long is worth one more write, so that it need not be repeated."""


class Shift:
    def __init__(
        self,
        context: Context,
        claim: leases.Claim,
        is_draining: Callable[[], bool],
        should_give_way: Callable[[], bool],
    ) -> None:
        self._context, self.claim = context, claim
        self._is_draining, self._should_give_way = is_draining, should_give_way
        self._unrecorded: list[Result] = []
        self._recorded = 0
        self._renewed = claim.asked_at
        self._turn_began: float | None = None
        self._seen = set(claim.taken)
        self._cancelled = threading.Event()
        job = claim.lease.job
        where = {
            "host": platform.node(),
            "environment": job.environment.id if job.environment else "",
        }
        self._stamped = partial(replace, **where, rerun=job.goal.rerun)
        first = [claim.plan[place] for place in claim.taken]
        self._feed = Feed(first, self._take) if claim.plan else Feed(claim.todo)

    @property
    def finished(self) -> int:
        return self._recorded + len(self._unrecorded)

    @property
    def demand(self) -> int:
        """How many slots it can keep busy."""
        recipe, slots = self.claim.lease.job.recipe, self._context.settings.slots
        if self.claim.chosen.alone:
            return slots
        width = (recipe.settings.get("jobs") if isinstance(recipe, GateRecipe) else 1) or slots
        return max(1, min(width, slots if self._feed.is_open else self._in_hand))

    @property
    def _lease_left(self) -> float:
        return self._renewed + self._context.settings.lease_seconds - time.monotonic()

    @property
    def _in_hand(self) -> int:
        return self._feed.received - self.finished

    def execute(self, workspace: Workspace) -> None:
        if todo := self.claim.todo:
            execute(self.claim.lease.job.recipe, todo, workspace, self._report, self._feed)

    @contextmanager
    def heartbeats(self, workspace: Workspace, *, watched: bool) -> Iterator[None]:
        """Unless it is ``watched``, a heartbeat that merely has to wait stops nothing."""
        self._cancelled, ended = workspace.cancelled, threading.Event()
        threads = [
            threading.Thread(target=keep, args=(workspace, ended), daemon=True)
            for keep in ((self._beat, self._watch) if watched else (self._beat,))
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            ended.set()
            for thread in threads:
                thread.join()

    def end(self, why: Setback | Decline | None, is_stopping: Callable[[], bool]) -> None:
        """Its results wait for the database. They count if nobody has taken the job meanwhile."""
        context, until = self._context, time.monotonic() + LONGEST_OUTAGE.total_seconds()
        is_long = time.monotonic() - self.claim.asked_at >= LONG_SECONDS
        if self._unrecorded and is_long and not context.database.is_sqlite:
            # Ending waits for the writers' turn, and the lease may run out on hours of work.
            with suppress(*leases.PASSING):
                leases.heartbeat(context, self.claim, self._unrecorded, after=self._recorded)
        end = partial(leases.end, context, self.claim, self._unrecorded, why, after=self._recorded)
        leases.patiently(context, end, lambda: not is_stopping() and time.monotonic() < until)

    def _beat(self, workspace: Workspace, ended: threading.Event) -> None:
        context = self._context
        while not ended.wait(min(HEARTBEAT_SECONDS, context.settings.lease_seconds / 4)):
            results, asked_at = self._unrecorded[:], time.monotonic()
            try:
                wanted = leases.heartbeat(
                    context, self.claim, results, after=self._recorded, tail=workspace.tail()
                )
            except Exception as error:
                passing = isinstance(error, leases.PASSING)
                if not passing:
                    log.exception("The heartbeat of job %s failed", self.claim.lease.digest[:12])
                if not passing or context.database.fault or self._lease_left <= 0:
                    workspace.cancel()
                continue
            del self._unrecorded[: len(results)]
            self._recorded, self._renewed = self._recorded + len(results), asked_at
            if not wanted:
                workspace.cancel()

    def _watch(self, workspace: Workspace, ended: threading.Event) -> None:
        """Apart from the heartbeat, which can hang. Past the lease, the job may run elsewhere."""
        while (left := self._lease_left) > 0:
            if ended.wait(left):
                return
        log.warning("Stopping job %s: its lease could not be renewed", self.claim.lease.digest[:12])
        workspace.cancel()

    def _report(self, task: Task, attempt: int, observation: Observation) -> None:
        self._unrecorded.append((task.key, attempt, self._stamped(observation)))

    def _take(self, most: int) -> list[Todo]:
        ask = partial(self._ask_for, most)
        held = leases.patiently(self._context, ask, lambda: not self._cancelled.is_set())
        new = [place for place in held if place not in self._seen]
        self._seen.update(new)
        if not new and self._context.settings.slots > 1:
            self._context.send(TaskName.WORK)  # Its other slots are free from now on.
        return [self.claim.plan[place] for place in new]

    def _ask_for(self, most: int) -> list[int]:
        if self._is_draining():
            return []
        self._turn_began = self._turn_began or time.monotonic()
        if time.monotonic() - self._turn_began >= TURN_SECONDS:
            if self._should_give_way():
                return []
            self._turn_began = None
        return leases.take(self._context, self.claim, most)
