"""A worker process, and the loop in which it claims jobs and runs them."""

import errno
import fcntl
import logging
import platform
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from stackqual.core.builds import MismatchError
from stackqual.core.errors import MachineFaultError, OutageError, PatternError
from stackqual.core.facts import Fault
from stackqual.core.jobs import Decline, GateRecipe, WorkerRole
from stackqual.core.reasons import Code
from stackqual.db.database import DatabaseFaultError
from stackqual.db.qualifications import SERVICE, SeenItems
from stackqual.git.mirror import Mirror
from stackqual.github.context import ServiceContext
from stackqual.qualifications.advance import clean_up_after_process
from stackqual.queue import leases
from stackqual.queue.leases import Setback, trees_in_use
from stackqual.queue.workers import WorkerIdentity
from stackqual.stacks.checkouts import Upstream
from stackqual.stacks.probe_candidates import CandidateSources, find_candidates, stored_candidates
from stackqual_workers import folders
from stackqual_workers.executors.environment import verify_corpus_files
from stackqual_workers.job_run import JobRun
from stackqual_workers.machine import Machine
from stackqual_workers.runner_process import kill_orphans
from stackqual_workers.sandbox.bubblewrap import Confinement
from stackqual_workers.task_threads import TaskThreads
from stackqual_workers.workspace import CancelledError, Workspace

log = logging.getLogger(__name__)
_PAUSE_AFTER_FAULT_SECONDS = 1.5
"""A broken worker fails fast. Without a pause it would use up all of a job's attempts before a
healthy worker could claim the job.
"""
_SHUTDOWN_SECONDS = 5


class JobLoop:
    """Claims and runs jobs. Any number of threads may call ``work`` at once."""

    def __init__(
        self,
        context: ServiceContext,
        machine: Machine,
        run: str,
        holder: str,
        role: WorkerRole = WorkerRole.EMBEDDED,
    ) -> None:
        self._context, self._machine, self._run, self._holder = context, machine, run, holder
        self._role = role
        self._draining, self._stopping = False, threading.Event()
        self._claiming = threading.Lock()
        self._job_runs: set[JobRun] = set()
        self._workspaces: set[Workspace] = set()
        self._logged_outage = False

    @property
    def idle(self) -> bool:
        return not self._claiming.locked() and not self._job_runs

    def work(self) -> None:
        """Runs jobs until none is left, no slot is free, or the database is unreachable."""
        try:
            while job_run := self._claim():
                try:
                    self._run_and_record(job_run)
                finally:
                    self._job_runs.discard(job_run)
        except DatabaseFaultError as error:
            if self._context.database.fault:
                raise
            if not self._logged_outage:
                log.warning("%s", error)
            self._logged_outage = True

    def drain(self) -> None:
        """Lets the running jobs finish, and claims no more."""
        self._draining = True

    def stop(self) -> None:
        """Kills the running jobs, which return to the queue with the results they have so far."""
        self._draining = True
        self._stopping.set()
        for workspace in list(self._workspaces):
            workspace.cancel()

    def _claim(self) -> JobRun | None:
        context, run, holder = self._context, self._run, self._holder
        with self._claiming:
            # Only a fleet's worker limits its claims, to leave jobs for other workers. The jobs of
            # a lone process can just as well wait for a slot after they are claimed.
            running = list(self._job_runs) if self._role is WorkerRole.WORKER else []
            slots_needed = sum(job_run.slots_needed for job_run in running)
            if self._draining or slots_needed >= context.settings.slots:
                return None
            claim = leases.claim(context, run, holder, self._role, busy=bool(running))
            self._logged_outage = False
            if claim is None:
                return None
            should_give_way = partial(leases.should_give_way, context, claim, run, holder)
            job_run = JobRun(context, claim, lambda: self._draining, should_give_way)
            self._job_runs.add(job_run)
            return job_run

    def _run_and_record(self, job_run: JobRun) -> None:
        lease, began = job_run.claim.lease, time.monotonic()
        name = f"{lease.digest[:12]} ({lease.job.recipe.action})"
        log.info("Claimed job %s", name)
        problem = self._execute(job_run)
        job_run.end(problem, self._stopping.is_set)
        if isinstance(problem, Decline):
            log.info("Declined job %s: %s", name, problem.why)
        elif problem:
            log.info("Job %s was stopped by a fault: %s", name, problem.fault.message)
            if problem.kind == "fault" and self._role is WorkerRole.WORKER:
                self._stopping.wait(_PAUSE_AFTER_FAULT_SECONDS)
        else:
            seconds = time.monotonic() - began
            log.info("Released job %s after %.1f s; results: %d", name, seconds, job_run.finished)

    def _execute(self, job_run: JobRun) -> Setback | Decline | None:
        """Runs the job, and returns the problem that stopped it, if there was one."""
        job, in_fleet = job_run.claim.lease.job, self._role is WorkerRole.WORKER
        machine = self._machine
        if in_fleet:
            machine = replace(machine, trees_in_use=lambda: job_run.claim.trees)
        try:
            with (
                self._workspace(machine) as workspace,
                job_run.heartbeats(workspace, enforce_lease=in_fleet),
            ):
                if in_fleet:
                    verify_corpus_files(job)
                # A gate acquires its own slots, one for each of its threads.
                needs_slot = in_fleet and not isinstance(job.recipe, GateRecipe)
                slot = machine.slots().acquire(lambda: not workspace.cancelled.is_set())
                with slot if needs_slot else nullcontext(True) as acquired:
                    if acquired:
                        job_run.execute(workspace)
        except CancelledError:
            pass
        except PatternError as error:
            return Setback("final", Fault(code=Code.POLICY_INVALID, message=str(error)))
        except Exception as error:
            if in_fleet and isinstance(error, MismatchError):
                return Decline(why=_fault(error).message, differs=error.differs)
            if not isinstance(error, MachineFaultError | OSError):
                log.exception("Job %s raised an unexpected error", job.digest)
            is_outage = isinstance(error, OutageError | DatabaseFaultError)
            return Setback("outage" if is_outage else "fault", _fault(error))
        return None

    @contextmanager
    def _workspace(self, machine: Machine) -> Iterator[Workspace]:
        """Gives a new workspace, which ``stop`` can cancel."""
        with Workspace(machine) as workspace:
            self._workspaces.add(workspace)
            try:
                if self._stopping.is_set():
                    raise CancelledError
                yield workspace
            except MachineFaultError as error:
                # Cancelling kills the runner, and that must not be reported as a machine fault.
                raise CancelledError if workspace.cancelled.is_set() else error from None
            finally:
                self._workspaces.discard(workspace)


@dataclass(frozen=True)
class WorkerProcess:
    """The parts of a running worker or scheduler."""

    identity: WorkerIdentity
    loop: JobLoop
    task_threads: TaskThreads
    machine: Machine


@contextmanager
def worker_process(
    context: ServiceContext,
    confined: Confinement,
    *,
    role: WorkerRole = WorkerRole.EMBEDDED,
    check: CandidateSources | None = None,
    mirror: Callable[[str], Mirror] | None = None,
    repo: str | None = None,
) -> Iterator[WorkerProcess]:
    """Sets up this process to run jobs, for the service or for one ``check`` of the given pulls.

    On exit, running jobs are killed and return to the queue with the results they have so far.
    """
    settings = context.settings
    with process_folder(context) as scratch:
        run = SERVICE if check is None else scratch.name
        machine = Machine(
            settings,
            confined,
            scratch,
            context.blobs,
            mirror or context.mirror,
            partial(trees_in_use, context),
            partial(find_candidates, check or partial(stored_candidates, context), context.blobs),
            partial(Upstream, context, served=check is None),
            SeenItems(context.database, context.blobs),
        )
        identity = WorkerIdentity(
            name=scratch.name,
            run=run,
            host=platform.node(),
            labels=list(settings.labels),
            slots=settings.slots,
            sandboxed=confined.sandboxed,
            version=version("stackqual"),
            repo=repo,
        )
        loop, task_threads = JobLoop(context, machine, run, scratch.name, role), TaskThreads()
        try:
            yield WorkerProcess(identity, loop, task_threads, machine)
        finally:
            task_threads.close()
            loop.stop()
            task_threads.wait_until_idle(_SHUTDOWN_SECONDS)


@contextmanager
def process_folder(context: ServiceContext) -> Iterator[Path]:
    """Gives this process a scratch folder, and cleans up after processes that have died.

    The folder's name is also the process's name in the database. Each process holds a lock in its
    own folder, so a folder whose lock is free belongs to a dead process.
    """
    root = context.settings.home / "scratch"
    folder = root / secrets.token_hex(6)
    root.mkdir(exist_ok=True)
    with (root / "arrivals").open("a") as startup_lock:
        # A new process would look dead to another new one until it holds its own lock.
        fcntl.flock(startup_lock, fcntl.LOCK_EX)
        for other in filter(Path.is_dir, root.iterdir()):
            with suppress(BlockingIOError, FileNotFoundError), (other / "lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                kill_orphans(other)  # The process's runners may have been killed with it.
                _clean_up_process(context, other)
        folder.mkdir()
        own_lock = (folder / "lock").open("a")
        fcntl.flock(own_lock, fcntl.LOCK_EX)
    with own_lock:
        try:
            yield folder
        finally:
            _clean_up_process(context, folder)


def _fault(error: Exception) -> Fault:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Fault(message="the disk is full")
    return Fault(message=str(error).encode(errors="replace").decode() or repr(error))


def _clean_up_process(context: ServiceContext, folder: Path) -> None:
    """Removes a process's scratch folder and releases what it held in the database."""
    # The files go first, since on a full disk the database needs the space.
    for part in filter(Path.is_dir, folder.iterdir()):
        folders.remove(part)
    clean_up_after_process(context, folder.name)
    folders.remove(folder)
