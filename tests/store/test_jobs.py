"""Shared jobs, leases and ``advance``, on a real database with no worker running."""

from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from stackqual.domain.facts import Fault, Rerun
from stackqual.domain.observations import Observation, Status
from stackqual.services import leases
from stackqual.services.advance import advance, advance_dirty, supersede
from stackqual.services.check import chain_inputs, open_chain
from stackqual.services.context import Context
from stackqual.services.local import LocalStacks
from stackqual.services.sweep import sweep
from stackqual.settings import Settings
from stackqual.store.columns import now
from stackqual.store.tables import JobRow, ObservationRow, QualificationRow, VerdictRow

RUN = "run"


@pytest.fixture
def context(project):
    project.start('[gates.unit]\nkind = "command"\nrun = "true"')
    project.branch("work", {"README": "x"})
    with Context(Settings(home=project.home)) as opened:
        yield opened


@pytest.fixture
def qualify(project, context):
    def open_one():
        stacks = LocalStacks(context, project.path, wanted="work")
        (opened,) = open_chain(stacks, chain_inputs(stacks, None), RUN, Rerun(), ())
        advance(context, opened)
        return opened

    return open_one


def count(context, table):
    with context.database.read() as session:
        return session.scalar(select(func.count()).select_from(table))


def age(context):
    past = now() - timedelta(seconds=1)
    with context.database.write() as session:
        session.execute(update(JobRow).values(expires_at=past, not_before=past))


def results(claim):
    toolchains = getattr(claim.lease.job.recipe, "toolchains", ())
    observation = Observation(Status.OK, detail={t.key: "machine" for t in toolchains})
    return [(task.key, attempt, observation) for task, attempt in claim.todo]


def judgement(context, qualification):
    with context.database.read() as session:
        return session.get_one(QualificationRow, qualification).judgement


def test_two_qualifications_share_a_job_until_neither_wants_it(context, qualify):
    both = [qualify(), qualify()]
    assert count(context, JobRow) == 1
    claim = leases.claim(context, RUN, "worker")
    assert leases.claim(context, RUN, "other") is None
    for qualification, still_wanted in zip(both, (True, False), strict=True):
        with context.database.write() as session:
            supersede(session, session.get_one(QualificationRow, qualification), "test")
        assert leases.heartbeat(context, claim.lease, [], 1) is still_wanted
    leases.end(context, claim, [], 1, None)
    assert count(context, JobRow) == 0


def test_a_worker_that_wakes_up_late_cannot_write(context, qualify):
    qualify()
    late = leases.claim(context, RUN, "sleeper")
    age(context)
    sweep(context, RUN)
    age(context)
    current = leases.claim(context, RUN, "other")
    assert not leases.heartbeat(context, late.lease, results(late), 0)
    leases.end(context, late, results(late), 0, None)
    assert (count(context, ObservationRow), count(context, JobRow)) == (0, 1)
    leases.end(context, current, results(current), 0, None)
    assert (count(context, ObservationRow), count(context, JobRow)) == (1, 0)


def test_a_fault_is_retried_and_then_holds_for_that_qualification_alone(context, qualify):
    first, tries = qualify(), 0
    while claim := leases.claim(context, RUN, "worker"):
        leases.end(context, claim, [], 1, Fault(message="down"))
        age(context)
        tries += 1
    advance_dirty(context, RUN)
    assert (tries, judgement(context, first).verdict) == (3, "inconclusive")
    assert judgement(context, qualify()).verdict is None


def test_advancing_again_appends_no_second_verdict(context, qualify):
    qualification = qualify()
    while claim := leases.claim(context, RUN, "worker"):
        leases.end(context, claim, results(claim), 0, None)
        advance_dirty(context, RUN)
    for _ in range(2):
        advance(context, qualification)
    assert (judgement(context, qualification).verdict, count(context, VerdictRow)) == ("pass", 1)
