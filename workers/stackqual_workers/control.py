"""The service's short tasks: the scheduler's, or those of ``serve`` when it has no broker."""

from functools import partial

from stackqual.services.context import Context, TaskName
from stackqual.services.events.backlog import record_all
from stackqual.services.events.duties import DUTIES
from stackqual.services.fleet import pulses
from stackqual.services.fleet.sweep import sweep
from stackqual.services.judging.advance import advance_dirty
from stackqual.services.judging.refresh import refresh
from stackqual.store.qualifications import SERVICE
from stackqual_workers.crew import Handler

SWEEP_SECONDS = 0.5


def control_tasks(context: Context) -> dict[TaskName, Handler]:
    tasks: dict[TaskName, Handler] = {
        TaskName.INTAKE: partial(record_all, context),
        TaskName.REFRESH: partial(refresh, context),
        TaskName.ADVANCE: partial(advance_dirty, context, SERVICE),
    }
    for name, duty in DUTIES.items() if context.github else ():
        tasks[name] = partial(duty.run, context)
    return tasks


def sweep_service(context: Context) -> None:
    sweep(context, SERVICE)
    pulses.beat(context)
