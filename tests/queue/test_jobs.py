"""Shared jobs, leases and ``advance``, on a real database with the test in the workers' place."""

from datetime import timedelta

import pytest
from sqlalchemy import update

from stackqual.core.corpora import Item
from stackqual.core.errors import OutageError
from stackqual.core.facts import Fault, Requests
from stackqual.core.jobs import FingerprintRecipe, Goal, JobSpec, NeededJob, Task, WorkerRole
from stackqual.core.observations import Observation, Status
from stackqual.db import qualifications
from stackqual.db.columns import now
from stackqual.db.tables import (
    FaultRow,
    JobRow,
    LeaseRow,
    ObservationRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    VerdictRow,
)
from stackqual.qualifications import advance as qualifications_advance
from stackqual.qualifications.advance import advance, advance_dirty, supersede
from stackqual.queue import estimates, jobs, leases
from stackqual.queue.leases import LONGEST_OUTAGE, MOST_LOSSES, Setback
from stackqual.queue.workers import set_draining
from stackqual_workers.scheduling import sweep
from tests.support.project import Project
from tests.support.rack import Rack
from tests.support.world import surveyed

DOWN = Fault(message="down")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("history"))
    project.start('[gates.unit]\nkind = "command"\nrun = "true"')
    project.pull(1, {"README": "x"})
    return project


@pytest.fixture
def rack(on_both, history, tmp_path):
    history.home = tmp_path / "home"
    with Rack(history, worker_wait_seconds=600) as rack:
        rack.announce(1)
        rack.stack(1)
        for name in "abc":
            rack.worker(name)
        yield rack


def want(name, sizes=(1,), *, full=False, alone=False, purpose=None):
    items = (Item(str(n), "", key=f"{n:04x}", size=size) for n, size in enumerate(sizes))
    tasks = tuple(Task(item.key, item) for item in items)
    recipe = FingerprintRecipe(token=name, toolchains=())
    job = JobSpec(recipe=recipe, tasks=tasks, shard=0, goal=Goal(), worker=())
    return NeededJob(job, purpose or name, full, alone)


def qualify(rack, *wants, repo=None):
    """Another qualification like the first, which wants these."""
    with rack.context.database.write() as session:
        first = session.get_one(QualificationRow, 1)
        pull, first.dirty = first.pull, False
        if repo:
            of = RepositoryRow(key=repo, name=repo, local=False, url="", default_branch="main")
            session.add(pull := PullRow(key="#1", state="open", head_branch="", pull=pull.pull))
            pull.repository = of
            session.flush()
        row = qualifications.add(session, pull, "", first.inputs, Requests(survey="token"))
        row.dirty = not wants
        jobs.set_needed_jobs(session, row, wants)
        return row.id


def claim(rack, holder="a", **more):
    return leases.claim(rack.context, "", holder, WorkerRole.WORKER, **more)


def results(claimed, places=None, seconds=0):
    toolchains = getattr(claimed.lease.job.recipe, "toolchains", ())
    run = Observation(Status.OK, seconds=seconds, detail=surveyed(toolchains))
    todo = claimed.todo if places is None else [claimed.plan[place] for place in places]
    return [(task.key, attempt, run) for task, attempt in todo]


def lose(rack, *holders):
    rack.age(*holders)
    sweep(rack.context, "")


def judgement(rack, id):
    return next(row.judgement for row in rack.rows(QualificationRow) if row.id == id)


def test_two_qualifications_share_a_job_until_neither_needs_it(rack):
    both = [qualify(rack, want("x")), qualify(rack, want("x"))]
    claimed = claim(rack)
    assert claim(rack, "b") is None
    for id, still_wanted in zip(both, (True, False), strict=True):
        with rack.context.database.write() as session:
            supersede(session, session.get_one(QualificationRow, id), "test")
        assert leases.heartbeat(rack.context, claimed) is still_wanted
    leases.end(rack.context, claimed)
    assert rack.rows(JobRow) == []


def test_a_lost_shard_repeats_only_its_unfinished_items_and_a_late_waker_writes_nothing(rack):
    context, ran = rack.context, []
    qualify(rack, want("x", range(40)))
    late, other = claim(rack), claim(rack, "b")
    assert claim(rack) is None
    assert [c.plan[c.taken[0]][0].item.size for c in (late, other)] == [39, 38]
    done, *undone = leases.take_tasks(context, late, 2)
    for _ in range(2):  # As after an answer that was lost.
        assert leases.heartbeat(context, late, results(late, [done]))
    assert [job.done for job in rack.rows(JobRow)] == [1]

    lose(rack, "a")
    assert not leases.heartbeat(context, late, results(late, undone), after=1)
    assert leases.take_tasks(context, late, 5) == []
    leases.end(context, late, results(late, undone), after=1)
    assert len(rack.rows(ObservationRow)) == 1

    while places := leases.take_tasks(context, other, 100):
        leases.heartbeat(context, other, results(other, places), after=len(ran))
        ran += places
    assert (sorted([done, *ran]), ran[-2:]) == (list(range(40)), undone)
    for _ in range(2):
        leases.end(context, other, after=len(ran))
    assert [row.attempt for row in rack.rows(ObservationRow)] == [1] * 40
    assert rack.rows(JobRow) == rack.rows(LeaseRow) == []


def test_earlier_times_outweigh_size_and_a_drained_worker_takes_no_more(rack):
    qualify(rack, want("before", [1, 2, 3], purpose="corpus"))
    first = claim(rack)
    timed = [results(first, [place], seconds)[0] for place, seconds in enumerate([1, 9, 5])]
    leases.end(rack.context, first, timed)
    qualify(rack, want("after", [1, 2, 3, 0], purpose="corpus"))
    second = claim(rack)
    assert [task.item.size for task, _ in second.plan] == [0, 2, 1, 3]
    set_draining(rack.context, "a", True, "operator")
    assert leases.take_tasks(rack.context, second, 1) == list(second.taken)


def test_faults_and_lost_workers_are_bounded_while_a_job_gets_nowhere(rack):
    def tries(mishap):
        count = 0
        while claimed := claim(rack):
            mishap(claimed)
            rack.age()
            count += 1
        return count

    first = qualify(rack, want("x"))
    assert tries(lambda c: leases.end(rack.context, c, (), Setback("fault", DOWN))) == 3
    second = qualify(rack, want("x"))
    assert tries(lambda c: lose(rack, "a")) == MOST_LOSSES
    faults = {row.qualification_id: row.fault for row in rack.rows(FaultRow)}
    assert (faults[first], faults[second].code) == (DOWN, "infrastructure")

    def die_after_one(claimed):
        leases.heartbeat(rack.context, claimed, results(claimed, claimed.taken or None))
        lose(rack, "a")

    qualify(rack, want("y", range(MOST_LOSSES + 2)))
    assert (tries(die_after_one), len(rack.rows(FaultRow))) == (MOST_LOSSES + 2, 2)


def test_an_outage_uses_up_no_retry_and_counts_once_for_all_workers_that_it_hits(rack):
    qualify(rack, want("x", range(9)))
    for _ in range(4):
        for claimed in [claim(rack, name) for name in "abc"]:
            leases.end(rack.context, claimed, (), Setback("outage", DOWN))
        rack.age()
    assert [(job.tries, job.setbacks) for job in rack.rows(JobRow)] == [(0, 4)]
    with rack.context.database.write() as session:
        session.execute(update(JobRow).values(outage_since=now() - LONGEST_OUTAGE))
    leases.end(rack.context, claim(rack), (), Setback("outage", DOWN))
    assert (rack.rows(JobRow), [row.fault for row in rack.rows(FaultRow)]) == ([], [DOWN])


def test_repositories_alternate_as_the_page_says_and_an_old_full_gate_is_not_starved(rack):
    old = want("old", full=True)
    qualify(rack, old, want("new", full=True), *(want(f"f{n}") for n in range(12)))
    others = [want(f"o{n}", full=True) for n in range(3)]
    qualify(rack, *others, repo="other")
    with rack.context.database.write() as session:
        waited = {"not_before": now() - timedelta(hours=1)}
        session.execute(update(JobRow).filter_by(digest=old.job.digest).values(waited))
        listed = [
            place.job.digest for place in estimates.queue_positions(rack.context, session, "")
        ]
    claimed = [claim(rack).lease for _ in listed]
    assert [lease.digest for lease in claimed] == listed
    assert (
        "".join(lease.job.recipe.token[:2] for lease in claimed).translate(
            dict.fromkeys(map(ord, "0123456789"))
        )
        == "fofofo" + "ffffff" + "ol" + "fff" + "ne"
    )


def test_a_worker_leaves_a_corpus_for_what_is_more_pressing_and_clears_itself_for_a_benchmark(rack):
    qualify(rack, want("corpus", range(9), full=True), want("peer", range(9), full=True))
    claimed = claim(rack)
    assert not leases.should_give_way(rack.context, claimed, "", "a")
    qualify(rack, want("benchmark", alone=True))
    assert leases.should_give_way(rack.context, claimed, "", "a")
    assert claim(rack, busy=True) is None
    assert claim(rack, "b").chosen.alone


def test_an_outage_in_advance_is_waited_out_and_advancing_again_appends_no_verdict(
    rack, monkeypatch
):
    def away(facts):
        raise OutageError("the blob store is away")

    with monkeypatch.context() as patch:
        patch.setattr(qualifications_advance, "walk", away)
        with pytest.raises(OutageError):
            advance_dirty(rack.context, "")
    assert judgement(rack, 1).verdict is None
    advance_dirty(rack.context, "")
    while claimed := claim(rack):
        leases.end(rack.context, claimed, results(claimed))
        advance_dirty(rack.context, "")
    advance(rack.context, 1)
    assert (judgement(rack, 1).verdict, len(rack.rows(VerdictRow))) == ("pass", 1)
