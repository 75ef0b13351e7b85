"""The two kinds of background process in a fleet.

``stackqual scheduler`` runs the control tasks, and the jobs that need the service's mirrors or
pulls. Only one scheduler is active at a time. ``stackqual worker`` runs repositories' commands, and
shares no disk with the service.
"""

import logging
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import select

from stackqual.admin.deployment import check_stores
from stackqual.admin.retention import RETENTION_SECONDS, retain
from stackqual.context import TaskName
from stackqual.core.builds import MismatchError
from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.core.jobs import WorkerRole
from stackqual.core.text import counted, listed, sentence
from stackqual.github.context import ServiceContext
from stackqual.queue.placement import REPORT_SECONDS
from stackqual.queue.workers import worker_heartbeat
from stackqual.settings import Settings
from stackqual_workers.executors.environment import worker_fingerprint
from stackqual_workers.job_loop import WorkerProcess, worker_process
from stackqual_workers.lifetime import TICK_SECONDS, Signals, retry_during_outage, touch_alive_file
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.bubblewrap import Confinement, confinement
from stackqual_workers.scheduling import SWEEP_SECONDS, control_tasks, sweep_service
from stackqual_workers.service_client import ServiceClient
from stackqual_workers.task_threads import Handler
from stackqual_workers.tasks import connect

log = logging.getLogger(__name__)
_LEADERSHIP_SECONDS = 15
_LEADERSHIP_POLL_SECONDS = 0.5
_HEALTH_CHECK_SECONDS = 5
_JOB_THREADS = 2
_UNCONFINED = Confinement("the scheduler runs no repository's command")


def run_scheduler(settings: Settings, alive_file: Path | None) -> None:
    signals = Signals()
    run = partial(_schedule, settings, signals, alive_file)
    retry_during_outage(run, lambda: signals.count > 0)
    log.info("The scheduler has stopped.")


def run_worker(settings: Settings, alive_file: Path | None) -> None:
    signals = Signals()
    run = partial(_work, settings, confinement(settings), signals, alive_file)
    retry_during_outage(run, lambda: signals.count > 0)
    log.info("The worker has stopped.")


def _schedule(settings: Settings, signals: Signals, alive_file: Path | None) -> None:
    """Runs the scheduler until a signal arrives. It stands by while another one is the leader."""
    with ServiceContext(settings) as context:
        seconds = min(_LEADERSHIP_SECONDS, settings.lease_seconds)
        leadership = context.database.leadership(seconds=seconds)
        active = threading.Event()

        def if_active(handler: Handler) -> Handler:
            return lambda: active.is_set() and handler()

        try:
            with worker_process(context, _UNCONFINED, role=WorkerRole.SERVICE) as process:
                touch_alive_file(alive_file)
                threads, tasks = process.task_threads, control_tasks(context)
                for name, handler in tasks.items():
                    threads.register(name, if_active(handler))
                threads.register(TaskName.WORK, if_active(process.loop.work), threads=_JOB_THREADS)
                connect(context, threads, [*tasks, TaskName.WORK])
                threads.repeat(if_active(partial(sweep_service, context)), SWEEP_SECONDS)
                threads.repeat(partial(_check_health, context, alive_file), _HEALTH_CHECK_SECONDS)
                threads.repeat(partial(retain, context), RETENTION_SECONDS, when=active)
                was_leader = None
                while not signals.count:
                    is_leader = leadership.is_held() if was_leader else leadership.take()
                    if is_leader != was_leader:
                        (active.set if is_leader else active.clear)()
                        log.info("The scheduler %s.", "is active" if is_leader else "stands by")
                    was_leader = is_leader
                    signals.wait(_LEADERSHIP_POLL_SECONDS)
                context.stopping.set()
        finally:
            # Another scheduler may take over only after these tasks have ended.
            leadership.release()


def _check_health(context: ServiceContext, alive_file: Path | None) -> None:
    """Touches the alive file if the database answers."""
    with context.database.read() as session:
        session.execute(select(1))
    touch_alive_file(alive_file)


def _work(
    settings: Settings, confined: Confinement, signals: Signals, alive_file: Path | None
) -> None:
    """Runs the worker until a signal arrives or the service stops admitting it."""
    with ServiceContext(settings, worker=True) as context:
        client = ServiceClient(settings)
        repo = client.admission().repo
        check_stores(context, client.stores)
        with worker_process(
            context, confined, role=WorkerRole.WORKER, mirror=client.mirror, repo=repo
        ) as process:
            threads, refusals = process.task_threads, list[StackqualError]()

            def check_in() -> None:
                worker_heartbeat(context, process.identity, draining=signals.count > 0)
                touch_alive_file(alive_file)

            def recheck_admission() -> None:
                """Notices if the service has been upgraded or the token has been revoked."""
                try:
                    with suppress(MachineFaultError):
                        client.admission()
                except StackqualError as error:
                    refusals.append(error)

            _check_fingerprint_command(process.machine)
            check_in()
            threads.register(TaskName.WORK, process.loop.work, threads=settings.slots)
            connect(context, threads, [TaskName.WORK])
            threads.repeat(check_in, REPORT_SECONDS)
            threads.repeat(recheck_admission, REPORT_SECONDS)
            _log_ready(process, confined)
            while not (signals.count or refusals):
                time.sleep(TICK_SECONDS)
            if refusals:
                raise refusals[0]
            _drain(context, process, signals)


def _check_fingerprint_command(machine: Machine) -> None:
    """Warns about a bad STACKQUAL_FINGERPRINT, which would otherwise show only as declined jobs."""
    try:
        first, second = worker_fingerprint(machine), worker_fingerprint(machine)
    except MismatchError as error:
        log.warning("%s The worker declines every job until that is fixed.", sentence(str(error)))
        return
    if first != second:
        log.warning("The fingerprint differs from run to run, so this worker can finish no job.")
    elif first and not first[0].lines:
        log.warning("The fingerprint command prints nothing, so it cannot tell machines apart.")
    elif first:
        log.info("The worker's fingerprint begins with: %s", first[0].lines[0])


def _log_ready(process: WorkerProcess, confined: Confinement) -> None:
    labels = process.identity.labels
    log.info(
        "Worker %s is ready, with %s and %s.",
        process.identity.name,
        counted(process.identity.slots, "slot"),
        f"the label{'s' * (len(labels) > 1)} {listed(labels)}" if labels else "no label",
        extra={"worker": process.identity.name},
    )
    if cause := confined.unsandboxed_because:
        log.warning("The worker is not sandboxed, so it runs only writers' pulls: %s.", cause)


def _drain(context: ServiceContext, process: WorkerProcess, signals: Signals) -> None:
    """Waits for the running jobs until they end, the time is up, or a second signal arrives."""
    seconds = context.settings.drain_seconds
    process.loop.drain()
    if not process.loop.idle:
        # Report the drain, so that no job waits for this worker. The report goes on a thread
        # because the database may be unreachable.
        report_draining = partial(worker_heartbeat, context, process.identity, draining=True)
        process.task_threads.repeat(report_draining, REPORT_SECONDS)
        log.info("Draining for up to %g s. A second signal stops it at once.", seconds)
    end = time.monotonic() + seconds
    while not process.loop.idle and signals.count < 2 and time.monotonic() < end:
        time.sleep(TICK_SECONDS)
    if not process.loop.idle:
        log.info("Returning unfinished jobs to the queue, with the results so far.")
