"""``stackqual scheduler``: the control tasks, and the jobs that need the mirrors or the pulls."""

import logging
import threading
from functools import partial
from pathlib import Path

from sqlalchemy import select

from stackqual.domain.placement import Post
from stackqual.services.context import Context, TaskName
from stackqual.services.retention import RETENTION_SECONDS, retain
from stackqual.settings import Settings
from stackqual_workers.broker import connect
from stackqual_workers.control import SWEEP_SECONDS, control_tasks, sweep_service
from stackqual_workers.crew import Handler
from stackqual_workers.lifetime import Signals, once_the_database_answers, show_life
from stackqual_workers.member import member
from stackqual_workers.sandbox import Confinement

log = logging.getLogger(__name__)
_LEAD_SECONDS = 15
_ASK_SECONDS = 0.5
_LIFE_SECONDS = 5
_JOB_THREADS = 2
_UNCONFINED = Confinement("the scheduler runs no repository's command")


def run_scheduler(settings: Settings, alive_file: Path | None) -> None:
    signals = Signals()
    run = partial(_run, settings, signals, alive_file)
    once_the_database_answers(run, lambda: signals.count > 0)
    log.info("The scheduler has stopped.")


def _run(settings: Settings, signals: Signals, alive_file: Path | None) -> None:
    with Context(settings) as context:
        lead = context.database.leadership(seconds=min(_LEAD_SECONDS, settings.lease_seconds))
        active = threading.Event()

        def if_active(handler: Handler) -> Handler:
            return lambda: active.is_set() and handler()

        try:
            with member(context, _UNCONFINED, post=Post.SERVICE) as me:
                show_life(alive_file)
                tasks = control_tasks(context)
                for name, handler in tasks.items():
                    me.crew.take_on(name, if_active(handler))
                me.crew.take_on(TaskName.WORK, if_active(me.loop.work), threads=_JOB_THREADS)
                connect(context, me.crew, [*tasks, TaskName.WORK])
                me.crew.repeat(if_active(partial(sweep_service, context)), SWEEP_SECONDS)
                me.crew.repeat(partial(_check_in, context, alive_file), _LIFE_SECONDS)
                me.crew.repeat(partial(retain, context), RETENTION_SECONDS, when=active)
                was = None
                while not signals.count:
                    if (leads := lead.is_held() if was else lead.take()) != was:
                        (active.set if leads else active.clear)()
                        log.info("The scheduler %s.", "is active" if leads else "stands by")
                    was = leads
                    signals.wait(_ASK_SECONDS)
                context.stopping.set()
        finally:
            lead.release()  # Only now that its tasks have ended.


def _check_in(context: Context, alive_file: Path | None) -> None:
    with context.database.read() as session:
        session.execute(select(1))
    show_life(alive_file)
