"""Runs one claimed job: leases its tasks, renews its lease and records its results."""

import logging
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from stackqual.context import TaskName
from stackqual.core.jobs import Decline, GateRecipe, Task
from stackqual.core.observations import Observation
from stackqual.db.qualifications import TaskResult
from stackqual.github.context import ServiceContext
from stackqual.queue import leases
from stackqual.queue.leases import LONGEST_OUTAGE, Setback
from stackqual_workers.executors.dispatch import execute
from stackqual_workers.workspace import TaskQueue, Todo, Workspace

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 1.0
_TIME_SLICE_SECONDS = 30.0
"""How long a worker stays on a shared job before it checks for a more urgent one."""
LONG_SECONDS = 30.0
"""A job that ran this long saves its results with an extra write, before it ends its lease."""


class JobRun:
    """One worker's run of one job, from the claim until the lease is released."""

    def __init__(
        self,
        context: ServiceContext,
        claim: leases.Claim,
        is_draining: Callable[[], bool],
        should_give_way: Callable[[], bool],
    ) -> None:
        self._context, self.claim = context, claim
        self._is_draining, self._should_give_way = is_draining, should_give_way
        self._unrecorded: list[TaskResult] = []
        self._recorded = 0
        self._renewed = claim.asked_at
        self._slice_began: float | None = None
        self._taken_indexes = set(claim.taken)
        self._cancelled = threading.Event()
        job = claim.lease.job
        origin = {
            "host": platform.node(),
            "environment": job.environment.id if job.environment else "",
        }
        self._with_origin = partial(replace, **origin, rerun=job.goal.rerun)
        first = [claim.plan[index] for index in claim.taken]
        self._queue = TaskQueue(first, self._take_tasks) if claim.plan else TaskQueue(claim.todo)

    @property
    def finished(self) -> int:
        """The number of tasks that have a result, whether or not it is recorded yet."""
        return self._recorded + len(self._unrecorded)

    @property
    def slots_needed(self) -> int:
        """The number of slots that the job can keep busy."""
        recipe, slots = self.claim.lease.job.recipe, self._context.settings.slots
        if self.claim.chosen.alone:
            return slots
        width = (recipe.settings.get("jobs") if isinstance(recipe, GateRecipe) else 1) or slots
        return max(1, min(width, slots if self._queue.is_open else self._unfinished))

    @property
    def _lease_left(self) -> float:
        return self._renewed + self._context.settings.lease_seconds - time.monotonic()

    @property
    def _unfinished(self) -> int:
        return self._queue.received - self.finished

    def execute(self, workspace: Workspace) -> None:
        if todo := self.claim.todo:
            execute(self.claim.lease.job.recipe, todo, workspace, self._report, self._queue)

    @contextmanager
    def heartbeats(self, workspace: Workspace, *, enforce_lease: bool) -> Iterator[None]:
        """Renews the lease and records new results in the background.

        With ``enforce_lease``, the job is cancelled as soon as its lease expires. Without it, a
        heartbeat that is only waiting for the database does not stop the job.
        """
        self._cancelled, ended = workspace.cancelled, threading.Event()
        loops = [self._send_heartbeats]
        if enforce_lease:
            loops.append(self._cancel_when_lease_expires)
        threads = [
            threading.Thread(target=loop, args=(workspace, ended), daemon=True) for loop in loops
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            ended.set()
            for thread in threads:
                thread.join()

    def end(self, problem: Setback | Decline | None, is_stopping: Callable[[], bool]) -> None:
        """Records the remaining results and releases the lease.

        If the database is unreachable, this waits for it. The results still count unless another
        worker has claimed the job in the meantime.
        """
        context, until = self._context, time.monotonic() + LONGEST_OUTAGE.total_seconds()
        is_long = time.monotonic() - self.claim.asked_at >= LONG_SECONDS
        if self._unrecorded and is_long and not context.database.is_sqlite:
            # Ending needs the write lock, and the lease could expire during that wait and lose
            # hours of work. A heartbeat saves the results without the lock.
            with suppress(*leases.TRANSIENT_ERRORS):
                leases.heartbeat(context, self.claim, self._unrecorded, after=self._recorded)
        end = partial(
            leases.end, context, self.claim, self._unrecorded, problem, after=self._recorded
        )
        leases.retry_transient(context, end, lambda: not is_stopping() and time.monotonic() < until)

    def _send_heartbeats(self, workspace: Workspace, ended: threading.Event) -> None:
        context = self._context
        while not ended.wait(min(HEARTBEAT_SECONDS, context.settings.lease_seconds / 4)):
            results, asked_at = self._unrecorded[:], time.monotonic()
            try:
                still_needed = leases.heartbeat(
                    context, self.claim, results, after=self._recorded, tail=workspace.tail()
                )
            except Exception as error:
                is_transient = isinstance(error, leases.TRANSIENT_ERRORS)
                if not is_transient:
                    log.exception("The heartbeat of job %s failed", self.claim.lease.digest[:12])
                if not is_transient or context.database.fault or self._lease_left <= 0:
                    workspace.cancel()
                continue
            del self._unrecorded[: len(results)]
            self._recorded, self._renewed = self._recorded + len(results), asked_at
            if not still_needed:
                workspace.cancel()

    def _cancel_when_lease_expires(self, workspace: Workspace, ended: threading.Event) -> None:
        """Stops the job once its lease has expired, since another worker may then be running it.

        This needs a thread of its own, because a heartbeat can hang.
        """
        while (left := self._lease_left) > 0:
            if ended.wait(left):
                return
        log.warning("Stopping job %s: its lease could not be renewed", self.claim.lease.digest[:12])
        workspace.cancel()

    def _report(self, task: Task, attempt: int, observation: Observation) -> None:
        self._unrecorded.append((task.key, attempt, self._with_origin(observation)))

    def _take_tasks(self, limit: int) -> list[Todo]:
        """Leases more tasks of a job that several workers share. It returns none at the end."""
        ask = partial(self._lease_tasks, limit)
        leased = leases.retry_transient(self._context, ask, lambda: not self._cancelled.is_set())
        new = [index for index in leased if index not in self._taken_indexes]
        self._taken_indexes.update(new)
        if not new and self._context.settings.slots > 1:
            self._context.send(TaskName.WORK)  # The job's idle slots can run another job.
        return [self.claim.plan[index] for index in new]

    def _lease_tasks(self, limit: int) -> list[int]:
        """Returns indexes into the claim's plan, or none if this worker should leave the job."""
        if self._is_draining():
            return []
        self._slice_began = self._slice_began or time.monotonic()
        if time.monotonic() - self._slice_began >= _TIME_SLICE_SECONDS:
            if self._should_give_way():
                return []
            self._slice_began = None
        return leases.take_tasks(self._context, self.claim, limit)
