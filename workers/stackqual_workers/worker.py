"""``stackqual worker``: runs repositories' commands, and shares no disk with the service."""

import logging
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from stackqual.domain.errors import MachineFaultError, MismatchError, StackqualError
from stackqual.domain.placement import Post
from stackqual.domain.wording import counted, listed, sentence
from stackqual.services.context import Context, TaskName
from stackqual.services.fleet.joining import check_stores
from stackqual.services.fleet.workers import report
from stackqual.settings import Settings
from stackqual.store.workers import REPORT_SECONDS
from stackqual_workers.broker import connect
from stackqual_workers.executors.survey import worker_fingerprint
from stackqual_workers.lifetime import TICK_SECONDS, Signals, once_the_database_answers, show_life
from stackqual_workers.machine import Machine
from stackqual_workers.member import Member, member
from stackqual_workers.sandbox import Confinement, confinement
from stackqual_workers.uplink import Uplink

log = logging.getLogger(__name__)


def run_worker(settings: Settings, alive_file: Path | None) -> None:
    signals = Signals()
    run = partial(_run, settings, confinement(settings), signals, alive_file)
    once_the_database_answers(run, lambda: signals.count > 0)
    log.info("The worker has stopped.")


def _run(
    settings: Settings, confined: Confinement, signals: Signals, alive_file: Path | None
) -> None:
    with Context(settings, worker=True) as context:
        uplink = Uplink(settings)
        repo = uplink.admission().repo
        check_stores(context, uplink.stores)
        with member(context, confined, post=Post.WORKER, mirror=uplink.mirror, repo=repo) as me:
            refusals: list[StackqualError] = []

            def check_in() -> None:
                report(context, me.identity, draining=signals.count > 0)
                show_life(alive_file)

            def ask_again() -> None:
                """The service may have been upgraded since, or the token revoked."""
                try:
                    with suppress(MachineFaultError):
                        uplink.admission()
                except StackqualError as error:
                    refusals.append(error)

            _try_fingerprint(me.machine)
            check_in()
            me.crew.take_on(TaskName.WORK, me.loop.work, threads=settings.slots)
            connect(context, me.crew, [TaskName.WORK])
            me.crew.repeat(check_in, REPORT_SECONDS)
            me.crew.repeat(ask_again, REPORT_SECONDS)
            _introduce(me, confined)
            while not (signals.count or refusals):
                time.sleep(TICK_SECONDS)
            if refusals:
                raise refusals[0]
            _drain(context, me, signals)


def _try_fingerprint(machine: Machine) -> None:
    """Otherwise a mistake in it shows only as jobs that are declined."""
    try:
        first, second = worker_fingerprint(machine), worker_fingerprint(machine)
    except MismatchError as error:
        log.warning("%s It declines every job until that works.", sentence(str(error)))
        return
    if first != second:
        log.warning("The fingerprint differs from run to run, so this worker can finish no job.")
    elif first and not first[0].lines:
        log.warning("The fingerprint command prints nothing, so it tells no machines apart.")
    elif first:
        log.info("Its fingerprint begins: %s", first[0].lines[0])


def _introduce(me: Member, confined: Confinement) -> None:
    labels = me.identity.labels
    log.info(
        "Worker %s is ready, with %s and %s.",
        me.identity.name,
        counted(me.identity.slots, "slot"),
        f"the label{'s' * (len(labels) > 1)} {listed(labels)}" if labels else "no label",
        extra={"worker": me.identity.name},
    )
    if confined.lacking:
        log.warning("It is not sandboxed, so only writers' pulls run: %s.", confined.lacking)


def _drain(context: Context, me: Member, signals: Signals) -> None:
    seconds = context.settings.drain_seconds
    me.loop.drain()
    if not me.loop.idle:
        # So that no job waits for this worker. The database may be away, hence on a thread.
        me.crew.repeat(partial(report, context, me.identity, draining=True), REPORT_SECONDS)
        log.info("Draining for up to %g s. A second signal stops it at once.", seconds)
    end = time.monotonic() + seconds
    while not me.loop.idle and signals.count < 2 and time.monotonic() < end:
        time.sleep(TICK_SECONDS)
    if not me.loop.idle:
        log.info("Handing its jobs back, with the results so far.")
