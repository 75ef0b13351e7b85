"""A fleet's queue in this process: loops with homes of their own, and no broker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field
from datetime import timedelta

from pydantic import SecretStr
from sqlalchemy import select, update

from stackqual.core.jobs import WorkerRole
from stackqual.db.columns import now
from stackqual.db.tables import JobRow, LeaseRow
from stackqual.qualifications.advance import advance_dirty, clean_up_after_process
from stackqual.qualifications.refresh import refresh
from stackqual.queue.workers import WorkerIdentity, worker_heartbeat
from stackqual_workers.job_loop import JobLoop
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.bubblewrap import Confinement
from stackqual_workers.scheduling import sweep
from tests.support.desk import Desk
from tests.support.project import wait_for


@dataclass
class Box(Machine):
    """A machine whose commands get other variables than ours."""

    own_env: dict = field(default_factory=dict)

    @property
    def env(self):
        return super().env | self.own_env


class Rack(Desk):
    def __init__(self, project, **settings):
        super().__init__(project)
        fleet = {"broker_url": SecretStr("unused"), "worker_wait_seconds": 0, **settings}
        self.context.settings = self.context.settings.model_copy(update=fleet)
        self.loops = {}
        self._stack = ExitStack()
        self._scheduler = self._loop("scheduler", WorkerRole.SERVICE, {})

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for loop in self.loops.values():
            loop.stop()
        self._stack.close()
        self.context.database.close()

    def worker(self, name, *labels, slots=1, env=None, sandboxed=False, repo=None):
        worker_heartbeat(
            self.context, WorkerIdentity(name, "", name, list(labels), slots, sandboxed, "1", repo)
        )
        self.loops[name] = self._loop(
            name, WorkerRole.WORKER, env or {}, slots=slots, labels=labels
        )
        return self.loops[name]

    def remove(self, name):
        self.loops.pop(name).stop()
        clean_up_after_process(self.context, name)

    def open(self, number, files=None):
        self.project.pull(number, files or {"README": str(number)})
        self.announce(number)
        refresh(self.context)

    def control(self):
        sweep(self.context, "")
        advance_dirty(self.context, "")
        self._scheduler.work()
        advance_dirty(self.context, "")

    def until(self, condition):
        """The workers take turns, in the order in which they were added."""

        def turn():
            self.control()
            if found := condition():
                return found
            for loop in list(self.loops.values()):
                loop.work()
            return None

        return wait_for(turn)

    def settle(self, number):
        self.until(lambda: self.peek(number).verdict)
        return self.peek(number)

    def in_background(self, loop):
        """Works until the rack is closed."""
        done = threading.Event()

        def work():
            while not done.wait(0.05):
                loop.work()

        pool = self._stack.enter_context(ThreadPoolExecutor(1))
        self._stack.callback(pool.submit(work).result)
        self._stack.callback(done.set)

    def rows(self, table):
        with self.context.database.read() as session:
            return session.scalars(select(table)).all()

    def age(self, *holders):
        """Pauses are over, and the leases of these have run out."""
        past = now() - timedelta(seconds=1)
        with self.context.database.write() as session:
            session.execute(update(JobRow).where(JobRow.not_before > past).values(not_before=past))
            theirs = LeaseRow.holder.in_(holders)
            session.execute(update(LeaseRow).where(theirs).values(expires_at=past))

    def _loop(self, name, role, env, **settings):
        context, home = copy(self.context), self.project.home.with_name(name)
        context.settings = context.settings.model_copy(update={"home": home, **settings})
        (scratch := home / "scratch" / name).mkdir(parents=True, exist_ok=True)
        parts = scratch, context.blobs, self.context.mirror, set, None
        machine = Box(context.settings, Confinement("it is a test"), *parts, own_env=env)
        return JobLoop(context, machine, "", name, role)
