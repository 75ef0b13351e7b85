"""Runs the scheduler and a worker inside this process."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from stackqual.admin.retention import RETENTION_SECONDS, retain, trim_after_check
from stackqual.context import TaskName
from stackqual.github.context import ServiceContext
from stackqual.qualifications.advance import advance_dirty
from stackqual.queue.placement import REPORT_SECONDS
from stackqual.queue.workers import worker_heartbeat
from stackqual.stacks.probe_candidates import CandidateSources
from stackqual_workers.job_loop import worker_process
from stackqual_workers.sandbox.bubblewrap import Confinement, confinement
from stackqual_workers.scheduling import (
    SWEEP_SECONDS,
    control_tasks,
    resume_service,
    sweep,
    sweep_service,
)
from stackqual_workers.task_threads import TaskThreads

_BROKER = "memory://localhost/"  # Kombu warns about a URL without a host, even in memory.


@contextmanager
def embedded_workers(
    context: ServiceContext,
    check: CandidateSources | None = None,
    confined: Confinement | None = None,
    *,
    retaining: bool = False,
) -> Iterator[str]:
    """Runs jobs in the background, for the service or for one ``check`` of the given pulls.

    It yields the name of the run that the jobs belong to. With ``retaining``, it also removes old
    data from time to time.
    """
    with worker_process(context, confined or confinement(context.settings), check=check) as process:
        threads, name, run = process.task_threads, process.identity.name, process.identity.run
        if check is None:
            tasks = control_tasks(context)
            resume_service(context)
            sweeping = partial(sweep_service, context)
        else:
            tasks = {TaskName.ADVANCE: partial(advance_dirty, context, run)}
            sweeping = partial(sweep, context, run)
        for task, handler in tasks.items():
            threads.register(task, handler)
        threads.register(TaskName.WORK, process.loop.work, threads=max(2, context.settings.slots))
        # A check wakes its threads directly, since importing Celery would slow every start.
        handled = {*tasks, TaskName.WORK}
        context.send = _in_memory_broker(name, handled, threads) if check is None else threads.wake
        threads.repeat(partial(worker_heartbeat, context, process.identity), REPORT_SECONDS)
        threads.repeat(sweeping, SWEEP_SECONDS)
        if retaining:
            threads.repeat(partial(retain, context), RETENTION_SECONDS)
        yield run
    if check is not None:
        trim_after_check(context)


def _in_memory_broker(
    name: str, handled: Collection[TaskName], threads: TaskThreads
) -> Callable[[TaskName], object]:
    """Starts a Celery listener for the tasks, and returns the function that sends to it."""
    from stackqual_workers.tasks import create_app, listen

    app = create_app(_BROKER, name)
    listen(app, name, handled, threads.wake)
    return lambda task: task in handled and app.send_task(task.value, ignore_result=True)
