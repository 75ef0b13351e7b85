"""Claims jobs one after another, and carries each out under its lease."""

import errno
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from stackqual.domain.errors import MachineFaultError, MismatchError, OutageError, PatternError
from stackqual.domain.facts import Fault
from stackqual.domain.jobs import GateRecipe
from stackqual.domain.placement import Decline, Post
from stackqual.domain.reasons import Code
from stackqual.services.context import Context
from stackqual.services.fleet import leases
from stackqual.store.database import DatabaseFaultError
from stackqual.store.leases import Setback
from stackqual_workers.executors.survey import verify_files
from stackqual_workers.machine import Machine
from stackqual_workers.shift import Shift
from stackqual_workers.workspace import CancelledError, Workspace

log = logging.getLogger(__name__)
_STAND_BACK_SECONDS = 1.5
"""A broken worker is free again at once, and would use up the tries that a sound one could have."""


class JobLoop:
    """Any number of threads may ``work`` at once."""

    def __init__(
        self, context: Context, machine: Machine, run: str, holder: str, post: Post = Post.EMBEDDED
    ) -> None:
        self._context, self._machine, self._run, self._holder = context, machine, run, holder
        self._post = post
        self._draining, self._stopping = False, threading.Event()
        self._claiming = threading.Lock()
        self._shifts: set[Shift] = set()
        self._busy: set[Workspace] = set()
        self._said_away = False

    @property
    def idle(self) -> bool:
        return not self._claiming.locked() and not self._shifts

    def work(self) -> None:
        """Until there is no job for it, no slot for one, or no database."""
        try:
            while shift := self._claim():
                try:
                    self._serve(shift)
                finally:
                    self._shifts.discard(shift)
        except DatabaseFaultError as error:
            if self._context.database.fault:
                raise
            if not self._said_away:
                log.warning("%s", error)
            self._said_away = True

    def drain(self) -> None:
        """Finish what is in hand, and take nothing more."""
        self._draining = True

    def stop(self) -> None:
        """Kill what is running. The jobs go back to the queue with the results they have."""
        self._draining = True
        self._stopping.set()
        for workspace in list(self._busy):
            workspace.cancel()

    def _claim(self) -> Shift | None:
        context, run, holder = self._context, self._run, self._holder
        with self._claiming:
            # By itself, a process may as well hold jobs that take turns at its slots.
            held = list(self._shifts) if self._post is Post.WORKER else []
            if self._draining or sum(shift.demand for shift in held) >= context.settings.slots:
                return None
            claim = leases.claim(context, run, holder, self._post, busy=bool(held))
            self._said_away = False
            if claim is None:
                return None
            should_give_way = partial(leases.should_give_way, context, claim, run, holder)
            self._shifts.add(
                shift := Shift(context, claim, lambda: self._draining, should_give_way)
            )
            return shift

    def _serve(self, shift: Shift) -> None:
        lease, began = shift.claim.lease, time.monotonic()
        name = f"{lease.digest[:12]} ({lease.job.recipe.action})"
        log.info("Claimed job %s", name)
        why = self._carry_out(shift)
        shift.end(why, self._stopping.is_set)
        if isinstance(why, Decline):
            log.info("Declined job %s: %s", name, why.why)
        elif why:
            log.info("Job %s met a fault: %s", name, why.fault.message)
            if why.kind == "fault" and self._post is Post.WORKER:
                self._stopping.wait(_STAND_BACK_SECONDS)
        else:
            seconds = time.monotonic() - began
            log.info("Left job %s after %.1f s; results: %d", name, seconds, shift.finished)

    def _carry_out(self, shift: Shift) -> Setback | Decline | None:
        job, in_fleet = shift.claim.lease.job, self._post is Post.WORKER
        machine = self._machine
        if in_fleet:
            machine = replace(machine, trees_in_use=lambda: shift.claim.trees)
        try:
            with (
                self._workspace(machine) as workspace,
                shift.heartbeats(workspace, watched=in_fleet),
            ):
                if in_fleet:
                    verify_files(job)
                # A gate takes slots for itself, as it goes.
                counts = in_fleet and not isinstance(job.recipe, GateRecipe)
                slot = machine.slots().taken(lambda: not workspace.cancelled.is_set())
                with slot if counts else nullcontext(True) as taken:
                    if taken:
                        shift.execute(workspace)
        except CancelledError:
            pass
        except PatternError as error:
            return Setback("final", Fault(code=Code.POLICY_INVALID, message=str(error)))
        except Exception as error:
            if in_fleet and isinstance(error, MismatchError):
                return Decline(why=_fault(error).message, differs=error.differs)
            if not isinstance(error, MachineFaultError | OSError):
                log.exception("Job %s broke", job.digest)
            away = isinstance(error, OutageError | DatabaseFaultError)
            return Setback("outage" if away else "fault", _fault(error))
        return None

    @contextmanager
    def _workspace(self, machine: Machine) -> Iterator[Workspace]:
        with Workspace(machine) as workspace:
            self._busy.add(workspace)
            try:
                if self._stopping.is_set():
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
