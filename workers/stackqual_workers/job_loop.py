"""Claims jobs one after another, and keeps each one's lease while it runs."""

import errno
import logging
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from stackqual.domain.errors import MachineFaultError
from stackqual.domain.facts import Fault
from stackqual.domain.jobs import Task
from stackqual.domain.observations import Observation
from stackqual.services import leases
from stackqual.services.context import Context
from stackqual.store.evidence import Result
from stackqual_workers.executors.dispatch import execute
from stackqual_workers.machine import Machine
from stackqual_workers.workspace import CancelledError, Workspace

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 1.0


class JobLoop:
    """Any number of threads may ``work`` at once."""

    def __init__(self, context: Context, machine: Machine, run: str, holder: str) -> None:
        self._context, self._machine, self._run, self._holder = context, machine, run, holder
        self._stopping = False
        self._busy: set[Workspace] = set()

    def work(self) -> None:
        while not self._stopping and (
            claim := leases.claim(self._context, self._run, self._holder)
        ):
            shift, fault = _Shift(self._context, claim), None
            try:
                with self._workspace() as workspace, shift.heartbeats(workspace):
                    shift.execute(workspace)
            except CancelledError:
                pass
            except Exception as error:
                if not isinstance(error, MachineFaultError | OSError):
                    log.exception("Job %s broke", claim.lease.digest)
                fault = _fault(error)
            leases.end(self._context, claim, list(shift.results), shift.left, fault)

    def stop(self) -> None:
        """Kill what is running. The jobs go back to the queue with the results they have."""
        self._stopping = True
        for workspace in list(self._busy):
            workspace.cancel()

    @contextmanager
    def _workspace(self) -> Iterator[Workspace]:
        with Workspace(self._machine) as workspace:
            self._busy.add(workspace)
            try:
                if self._stopping:
                    raise CancelledError
                yield workspace
            except MachineFaultError as error:
                # Cancelling kills the runner, which is no fault of the machine's.
                raise CancelledError if workspace.cancelled.is_set() else error from None
            finally:
                self._busy.discard(workspace)


def _fault(error: Exception) -> Fault:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Fault(message="the disk is full")
    return Fault(message=str(error).encode(errors="replace").decode() or repr(error))


class _Shift:
    """One claim of one job."""

    def __init__(self, context: Context, claim: leases.Claim) -> None:
        self._context, self._claim = context, claim
        self.results: deque[Result] = deque()
        self._flushed = 0

    @property
    def left(self) -> int:
        return len(self._claim.todo) - self._flushed - len(self.results)

    def execute(self, workspace: Workspace) -> None:
        if self._claim.todo:
            execute(self._claim.lease.job.recipe, self._claim.todo, workspace, self._report)

    @contextmanager
    def heartbeats(self, workspace: Workspace) -> Iterator[None]:
        ended = threading.Event()

        def beat() -> None:
            try:
                while not ended.wait(HEARTBEAT_SECONDS):
                    if not self._flush(workspace.tail()):
                        workspace.cancel()
            except Exception as error:
                # With no heartbeat the lease runs out, and another worker takes the job.
                if not isinstance(error, MachineFaultError):
                    log.exception("The heartbeat of job %s failed", self._claim.lease.digest)
                workspace.cancel()

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _report(self, task: Task, attempt: int, observation: Observation) -> None:
        if rerun := self._claim.lease.job.goal.rerun:
            observation = replace(observation, rerun=rerun)
        self.results.append((task.key, attempt, observation))

    def _flush(self, tail: str | None) -> bool:
        results = [self.results.popleft() for _ in range(len(self.results))]
        self._flushed += len(results)
        lease, todo = self._claim.lease, len(self._claim.todo)
        return leases.heartbeat(self._context, lease, results, self.left, todo=todo, tail=tail)
