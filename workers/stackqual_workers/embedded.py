"""Scheduler and worker inside this process, on an in-memory broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from stackqual.services.context import Context, TaskName
from stackqual.services.fleet.sweep import resume_service, sweep
from stackqual.services.fleet.workers import report
from stackqual.services.judging.advance import advance_dirty
from stackqual.services.retention import RETENTION_SECONDS, retain
from stackqual.services.stacks.scout import Fields
from stackqual.store.workers import REPORT_SECONDS
from stackqual_workers.control import SWEEP_SECONDS, control_tasks, sweep_service
from stackqual_workers.member import member
from stackqual_workers.sandbox import Confinement, confinement
from stackqual_workers.tasks import create_app, listen

_BROKER = "memory://localhost/"  # Kombu warns of a URL with no host, even this one.


@contextmanager
def embedded_workers(
    context: Context,
    check: Fields | None = None,
    confined: Confinement | None = None,
    *,
    retaining: bool = False,
) -> Iterator[str]:
    """Work for the service, or for one ``check`` of those pulls; gives the run they serve."""
    with member(context, confined or confinement(context.settings), check=check) as here:
        crew, name, run = here.crew, here.identity.name, here.identity.run
        if check is None:
            tasks = control_tasks(context)
            resume_service(context)
            sweeping = partial(sweep_service, context)
        else:
            tasks = {TaskName.ADVANCE: partial(advance_dirty, context, run)}
            sweeping = partial(sweep, context, run)
        for task, handler in tasks.items():
            crew.take_on(task, handler)
        crew.take_on(TaskName.WORK, here.loop.work, threads=max(2, context.settings.slots))
        app, taken = create_app(_BROKER, name), {*tasks, TaskName.WORK}
        listen(app, name, taken, crew.ring)
        context.send = lambda task: task in taken and app.send_task(task.value, ignore_result=True)
        crew.repeat(partial(report, context, here.identity), REPORT_SECONDS)
        crew.repeat(sweeping, SWEEP_SECONDS)
        if retaining:
            crew.repeat(partial(retain, context), RETENTION_SECONDS)
        yield run
