"""Real job loops, several of them, on jobs that really run."""

import os
import platform
from dataclasses import replace

import pytest
from sqlalchemy import select

from stackqual.core.jobs import WorkerNeeds, WorkerRole
from stackqual.core.stack import Outsider
from stackqual.db.database import DatabaseFaultError
from stackqual.db.tables import DeclineRow, JobRow, LeaseRow, ObservationRow, QualificationRow
from stackqual.queue import leases
from stackqual.queue.placement import Offer, needs_of, why_no_worker
from tests.support.processes import FAMILY, alive
from tests.support.project import CORPUS_GATE, tool, wait_for
from tests.support.rack import Rack

UNIT = '[gates.unit]\nkind = "command"\nrun = "true"\n'
MARKING = tool('echo "$DRIVER" >> $MARKS/runs')


def gates_wait(rack):
    return len([job for job in rack.rows(JobRow) if job.size > 1]) == 2


def test_a_gate_resumes_when_a_worker_with_its_label_appears(on_both, project):
    project.start(UNIT + 'worker = ["gpu"]')
    with Rack(project) as rack:
        rack.worker("plain")
        rack.worker("theirs", "gpu", repo="other/repository")
        rack.open(1)
        assert [reason.code for reason in rack.settle(1).reasons] == ["no_worker"]
        rack.worker("box", "gpu")
        found = rack.settle(1)
        [environment] = found.environments
        assert (found.verdict, environment.hosts) == ("pass", (platform.node(),))


def test_both_sides_run_anew_when_no_worker_of_their_environment_is_left(
    on_both, project, monkeypatch
):
    project.start(tool=MARKING)
    with Rack(project) as rack:
        rack.worker("old", env={"DRIVER": "old"})
        rack.open(1)
        rack.until(lambda: gates_wait(rack))
        rack.worker("new", env={"DRIVER": "new"}).work()
        assert [row.worker for row in rack.rows(DeclineRow)] == ["new"]
        assert [job.setbacks for job in rack.rows(JobRow)] == [0, 0]
        rack.control()
        assert gates_wait(rack)  # The old one is still there.

        old, end = rack.loops["old"], leases.end
        with monkeypatch.context() as patch:  # Draining after one job leaves one side to run.
            patch.setattr(leases, "end", lambda *args, **kw: (end(*args, **kw), old.drain()))
            old.work()
        rack.remove("old")
        assert rack.settle(1).verdict == "pass"
        assert project.marked("runs") == ["old"] * 3 + ["new"] * 6


def test_a_labelled_worker_says_that_it_cannot_make_the_build_again(project, tmp_path):
    (compiler := tmp_path / "bin" / "own-cc").parent.mkdir()
    compiler.write_text("#!/bin/sh\n")
    compiler.chmod(0o755)
    build = '[builds.default]\nrun = "own-cc"\nfingerprint = "own-cc"\nartifacts = ["tool"]\n'
    project.start(build + CORPUS_GATE + 'worker = ["gpu"]\n' + UNIT + 'worker = ["gpu"]')
    with Rack(project) as rack:
        rack.worker("builder", env={"PATH": f"{compiler.parent}:{os.environ['PATH']}"})
        rack.worker("box", "gpu")
        rack.open(1)
        found = rack.settle(1)
        [reason] = found.reasons
        assert (reason.code, reason.gate) == ("no_worker", "unit")
        assert "own-cc is not installed" in reason.message
        assert [gate.outcome for gate in found.gates] == ["pass", "inconclusive"]


def test_a_corpus_on_disk_waits_for_a_worker_that_has_it(project, tmp_path):
    folder = tmp_path / "objects"
    project.start(CORPUS_GATE.replace('path = "corpus"', f'path = "{folder}"'))
    with Rack(project) as rack:
        rack.worker("bare")
        rack.open(1)
        [reason] = rack.settle(1).reasons
        assert (reason.code, f"{folder} is not on the" in reason.message) == ("no_worker", True)
        folder.mkdir()
        (folder / "one").write_text("1")
        rack.worker("mounted")
        assert rack.settle(1).verdict == "pass"


def test_outsiders_code_is_offered_to_sandboxed_workers_alone(project):
    project.start(UNIT)
    with Rack(project) as rack:
        rack.worker("open")
        rack.open(1)
        rack.control()
        with rack.context.database.read() as session:
            job, row = session.scalar(select(JobRow.spec)), session.get_one(QualificationRow, 1)
    outsider = Outsider(pull="#1", head="", author="visitor", approved_by="maintainer")
    needs = needs_of(job, row.inputs.stack.model_copy(update={"outsiders": (outsider,)}), None)
    plain = Offer("open", WorkerRole.WORKER, ())
    assert (plain.fits(needs), replace(plain, sandboxed=True).fits(needs)) == (False, True)
    assert "only in a sandbox" in why_no_worker(needs, [plain])
    assert not plain.fits(WorkerNeeds(at_service=True))


def test_a_small_corpus_spreads_and_no_worker_claims_past_its_slots(on_both, project):
    """No item ends until the test has seen three run at once."""
    meet = 'echo "$1" >> $MARKS/runs; until [ -e $MARKS/go ]; do sleep 0.05; done'
    project.start(tool=tool(meet), **{f"corpus/{n}": str(n) for n in range(5)})
    with Rack(project) as rack:
        first = rack.worker("a")
        rack.open(1)
        rack.until(lambda: gates_wait(rack))
        for loop in (first, first, rack.worker("b"), rack.worker("c")):
            rack.in_background(loop)
        wait_for(lambda: len(project.marked("runs")) == 3)
        assert sorted(lease.holder for lease in rack.rows(LeaseRow)) == ["a", "b", "c"]
        first.drain()
        (project.marks / "go").touch()
        wait_for(lambda: rack.control() or rack.peek(1).verdict)
        assert (rack.peek(1).gates[0].counts.same, len(project.marked("runs"))) == (8, 16)
        wait_for(lambda: first.idle)


@pytest.mark.parametrize("stored", [False, True])
def test_no_result_is_lost_or_doubled_when_the_database_fails(project, monkeypatch, stored):
    def failing_every_other_time(call):
        calls = []

        def flaky(*arguments, **more):
            calls.append(1)
            if len(calls) % 2 == 0:
                return call(*arguments, **more)
            if stored:
                call(*arguments, **more)
            raise DatabaseFaultError("away")

        return flaky

    project.start(tool=tool("echo >> $MARKS/runs; sleep 0.05"))
    with Rack(project) as rack:
        rack.worker("a")
        rack.open(1)
        rack.until(lambda: gates_wait(rack))
        before = len(rack.rows(ObservationRow))
        monkeypatch.setattr("stackqual_workers.job_run.HEARTBEAT_SECONDS", 0.02)
        monkeypatch.setattr(leases, "RETRY_SECONDS", 0.01)
        for name in ("heartbeat", "take_tasks", "end"):
            monkeypatch.setattr(leases, name, failing_every_other_time(getattr(leases, name)))
        assert rack.settle(1).verdict == "pass"
        assert (len(project.marked("runs")), len(rack.rows(ObservationRow)) - before) == (6, 6)


def test_a_long_run_counts_though_its_lease_ends_in_the_wait_for_the_write_lock(
    on_postgres, project, monkeypatch
):
    project.start(UNIT.replace("true", "sh long"), long="echo >> $MARKS/runs")
    monkeypatch.setattr("stackqual_workers.job_run.LONG_SECONDS", 0)
    with Rack(project) as rack:
        end = leases.end

        def overtaken(context, claimed, *arguments, **more):
            if claimed.lease.job.recipe.action == "gate":
                rack.age("a")
                rack.control()
                assert rack.peek(1).verdict == "pass"
            end(context, claimed, *arguments, **more)

        monkeypatch.setattr(leases, "end", overtaken)
        rack.worker("a")
        rack.open(1)
        assert (rack.settle(1).verdict, len(project.marked("runs"))) == ("pass", 1)


def test_a_worker_whose_heartbeat_hangs_stops_its_commands(project, monkeypatch):
    project.start(UNIT.replace("true", "sh hang"), hang=f"{FAMILY} wait")
    with Rack(project, lease_seconds=2) as rack:
        loop, renew = rack.worker("a"), leases.heartbeat

        def hang(*arguments, **more):
            if len(project.marked("pids")) < 4:
                return renew(*arguments, **more)
            loop.drain()
            wait_for(lambda: not alive(project))
            raise DatabaseFaultError("away")

        monkeypatch.setattr(leases, "heartbeat", hang)
        rack.open(1)
        rack.until(lambda: len(project.marked("pids")) >= 4)
        assert (alive(project), rack.peek(1).verdict) == ([], None)
