"""Celery workers inside this process, on an in-memory broker."""

import logging
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version

from stackqual.domain.errors import MachineFaultError
from stackqual.services.advance import advance_dirty
from stackqual.services.context import Context, TaskName
from stackqual.services.duties import DUTIES
from stackqual.services.leases import trees_in_use
from stackqual.services.refresh import refresh
from stackqual.services.scout import Fields, scout, stored_field
from stackqual.services.sweep import resume_service, sweep
from stackqual.services.workers import Identity, report
from stackqual.store.qualifications import SERVICE
from stackqual.store.workers import REPORT_SECONDS
from stackqual_workers.job_loop import JobLoop
from stackqual_workers.machine import Machine
from stackqual_workers.presence import presence
from stackqual_workers.sandbox import confinement
from stackqual_workers.tasks import create_app, queue_of

log = logging.getLogger(__name__)
SWEEP_SECONDS = 0.5
_GRACE_SECONDS = 5
_BROKER = "memory://localhost/"  # Kombu warns of a URL with no host, even this one.


@contextmanager
def embedded_workers(context: Context, check: Fields | None = None) -> Iterator[str]:
    """Work for the service, or for one ``check`` of those pulls; gives the run they serve."""
    settings, service = context.settings, check is None
    confined = confinement(settings)
    with presence(context) as scratch:
        run = SERVICE if service else scratch.name
        machine = Machine(
            settings,
            confined,
            scratch,
            context.blobs,
            context.mirror,
            partial(trees_in_use, context),
            partial(scout, check or partial(stored_field, context), context.blobs),
        )
        loop, door = JobLoop(context, machine, run, scratch.name), _Door()
        handlers = {
            TaskName.ADVANCE: door.guard(partial(advance_dirty, context, run)),
            TaskName.WORK: door.guard(loop.work),
        }
        if service:
            handlers[TaskName.REFRESH] = door.guard(partial(refresh, context))
            for name, duty in DUTIES.items() if context.github else ():
                handlers[name] = door.guard(partial(duty.run, context))
            resume_service(context)
        app = create_app(_BROKER, scratch.name, handlers)
        app.set_default()  # The pool's threads find the tasks through it.
        for name in handlers:
            # Celery keeps the choice of queues on the app, so each worker needs its own.
            worker = create_app(_BROKER, scratch.name, handlers).WorkController(
                pool_cls="threads",
                concurrency=max(2, settings.slots) if name is TaskName.WORK else 1,
                queues=[queue_of(scratch.name, name)],
                hostname=name.value,
                without_heartbeat=True,
                without_mingle=True,
                without_gossip=True,
            )
            threading.Thread(target=worker.start, daemon=True).start()
        context.send = lambda name: (
            name in handlers and app.send_task(name.value, ignore_result=True)
        )
        identity = Identity(
            name=scratch.name,
            run=run,
            host=platform.node(),
            labels=list(settings.labels),
            slots=settings.slots,
            sandboxed=confined.sandboxed,
            version=version("stackqual"),
        )
        door.repeat(partial(report, context, identity), REPORT_SECONDS)
        door.repeat(partial(sweep, context, run), SWEEP_SECONDS)
        try:
            yield run
        finally:
            door.closed.set()
            loop.stop()
            door.wait_until_empty(_GRACE_SECONDS)


class _Door:
    """Lets tasks in until it is closed. Celery takes seconds to stop even when it is idle."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._changed = threading.Condition()
        self._inside = 0
        self._last_fault = ""

    def guard(self, handler: Callable[[], None]) -> Callable[[], None]:
        def task() -> None:
            with self._changed:
                if self.closed.is_set():
                    return
                self._inside += 1
            try:
                handler()
            except MachineFaultError as error:
                if str(error) != self._last_fault:  # Every task and sweep would repeat it.
                    log.warning("%s", error)
                self._last_fault = str(error)
            except Exception:
                log.exception("A task failed; the sweep will send it again")
            finally:
                with self._changed:
                    self._inside -= 1
                    self._changed.notify_all()

        return task

    def repeat(self, handler: Callable[[], None], seconds: float) -> None:
        def again_and_again(once: Callable[[], None]) -> None:
            while not self.closed.is_set():
                once()
                self.closed.wait(seconds)

        threading.Thread(target=again_and_again, args=(self.guard(handler),), daemon=True).start()

    def wait_until_empty(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._inside, seconds)
