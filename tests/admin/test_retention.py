"""gc frees space, and changes nothing that a verdict, a reference or a finding depends on."""

import os
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from stackqual.admin import access, retention
from stackqual.admin.backup import back_up
from stackqual.admin.blob_uses import IgnoredRecords, frozen_outputs, spare_blobs
from stackqual.admin.retention import Collected, collect, retain, trim_after_check
from stackqual.core.observations import Observation, Status
from stackqual.core.packing import pack
from stackqual.core.reports import State
from stackqual.db import qualifications
from stackqual.db.columns import now
from stackqual.db.tables import JobRow, QualificationRow, SessionRow
from stackqual.github.context import ServiceContext
from stackqual.qualifications.advance import advance_dirty
from stackqual.qualifications.refresh import refresh
from stackqual.reviews import findings
from stackqual.reviews.references import freeze_reference
from stackqual.settings import Settings
from stackqual_workers.scheduling import resume_service
from tests.admin import history
from tests.admin.history import age_blobs, digests_in, judged_again, stored_blobs
from tests.support.project import NAME

OPEN = history.PUSHED_OVER, history.ABOVE, history.REPAIRED, history.ON_MERGED, history.HELD


def named_by(context, judged, stored):
    """The blobs that judging reads or shows, and those that they name in turn."""
    recipes = retention.NeededRecipes(context, ())
    with context.database.read() as session:
        for id in judged:
            recipes.add(session, id)
        seen = [qualifications.observations(session, key) for key in recipes.recipes]
    direct = digests_in(repr([seen, judged])) & stored.keys()
    inner = (context.blobs.path(digest).read_text(errors="replace") for digest in direct)
    return direct | (digests_in(" ".join(inner)) & stored.keys())


def test_it_frees_space_and_every_verdict_stays(on_both, past, office):
    context = office.context
    access.sign_in(context, "reviewer")
    with context.database.write() as session:
        session.execute(update(SessionRow).values(expires_at=now()))
        session.add(SessionRow(sha256="live", expires_at=now() + timedelta(hours=1)))
    before, blobs = judged_again(context), stored_blobs(context)
    documents = [office.peek(number) for number in OPEN]
    finding = findings.get_finding(context, NAME, history.REPAIRED, 1)
    assert finding.verification.verified
    staying = {id: judged for id, judged in before.items() if id not in past.spare}
    needed = named_by(context, staying, blobs)

    foreseen = collect(context, dry_run=True)
    assert (judged_again(context), stored_blobs(context)) == (before, blobs)
    found = collect(context)

    assert found == foreseen
    assert (found.qualifications, found.sessions) == (len(past.spare), 1)
    assert min(found.observations, found.deliveries, found.timings) > 0
    assert judged_again(context) == staying
    assert not any(wants for wants, _ in staying.values())
    assert [office.peek(number) for number in OPEN] == documents
    assert findings.get_finding(context, NAME, history.REPAIRED, 1) == finding
    assert needed <= stored_blobs(context).keys()
    assert sum(blobs.values()) - sum(stored_blobs(context).values()) == found.blob_bytes > 200_000
    assert collect(context) == Collected()
    # The gate that is held now did run once. With no worker here, a job would leave it running.
    office.waive_lint()
    assert office.peek(history.HELD).verdict == "pass"


def test_what_is_recent_stays(office):
    for days in (1, float("inf")):
        office.context.settings.retention_days = days
        assert collect(office.context) == Collected()


def test_a_flaky_pull_does_not_come_back_as_a_pass(office):
    collect(office.context)
    with office.working():
        for number in (history.FLAKY, history.ABANDONED):
            office.set_state(number, "OPEN")
        assert [reason.code for reason in office.verdict(history.FLAKY).reasons] == ["flaky"]
        assert office.verdict(history.ABANDONED).verdict == "pass"


def test_what_comes_to_be_needed_meanwhile_stays(on_both, past, office, monkeypatch):
    """Between gc's first look and its first removal, of qualifications and then of evidence."""
    context, (pushed_over, flaky, abandoned) = office.context, past.spare
    with context.database.read() as session:
        old = session.get_one(QualificationRow, pushed_over)
        session.refresh(old, ["pull"])
    judged, again, before_next_write = judged_again(context), [], []

    def revive_qualifications():
        freeze_reference(context, NAME, "late", flaky, "", "maintainer")
        office.set_state(history.ABANDONED, "OPEN")

    def reuse_evidence():
        with context.database.write() as session:
            again.append(qualifications.add(session, old.pull, "check", old.inputs, old.requests))

    def interfere_after(name, interference):
        real = getattr(retention, name)

        def look(*arguments):
            before_next_write.append(interference)
            return real(*arguments)

        monkeypatch.setattr(retention, name, look)

    def write(real=context.database.write, **options):
        if before_next_write:
            before_next_write.pop()()
        return real(**options)

    interfere_after("OldQualifications", revive_qualifications)
    interfere_after("stored_recipes", reuse_evidence)
    monkeypatch.setattr(context.database, "write", write)
    assert collect(context).qualifications == 1
    after = judged_again(context)
    assert (after[flaky], after[abandoned]) == (judged[flaky], judged[abandoned])
    assert after[again[0].id] == judged[pushed_over]


def test_a_blob_that_running_work_may_have_put_stays(office):
    context = office.context
    collect(context)
    old, put_again, during = (context.blobs.put(text) for text in (b"old", b"again", b"during"))
    age_blobs(context)
    context.blobs.put(b"again")
    os.utime(context.blobs.path(during), ((now() - timedelta(hours=3)).timestamp(),) * 2)
    office.set_state(history.ABANDONED, "OPEN")
    refresh(context)
    advance_dirty(context, qualifications.SERVICE)
    with context.database.write() as session:
        assert session.scalar(select(JobRow.digest))
        session.execute(update(JobRow).values(started_at=now() - timedelta(hours=4)))
    found = collect(context)
    assert (found.blobs, found.recent_blobs) == (1, 2)
    assert stored_blobs(context).keys() & {old, put_again, during} == {put_again, during}


def test_running_work_keeps_its_results_across_a_restart(office):
    context, id = office.context, office.peek(history.ABOVE).id
    judged = judged_again(context)[id]
    with context.database.write() as session:
        row = session.get_one(QualificationRow, id)
        requests, row.state = row.requests, "running"
        row.judgement = row.judgement.model_copy(update={"state": State.RUNNING, "verdict": None})
    resume_service(context)
    assert collect(context).postponed
    with context.database.write() as session:
        session.get_one(QualificationRow, id).requests = requests
    assert judged_again(context)[id] == judged


def test_an_empty_database_leaves_a_shared_store_alone(office, tmp_path):
    blobs = stored_blobs(office.context)
    store = str(office.context.settings.home / "blobs")
    with ServiceContext(Settings(home=tmp_path / "elsewhere", blob_url=store)) as mistaken:
        assert collect(mistaken) == Collected()
    assert stored_blobs(office.context) == blobs


def test_periodic_retention_logs_what_it_removed(past, office, caplog):
    caplog.set_level("INFO", "stackqual")
    retain(office.context)
    retain(office.context)
    (message,) = caplog.messages
    assert message.startswith(f"Retention removed: qualifications {len(past.spare)}, observations")


def test_old_checks_go(project):
    project.start()
    for name in ("one", "two"):
        project.branch(name, {"notes": name})
        assert project.check()["verdict"] == "pass"
    assert project.run("gc").stdout.startswith("Removed nothing.\n")
    project.env["STACKQUAL_RETENTION_DAYS"] = "0"
    assert project.run("gc", "--dry-run").stdout.startswith("Would remove 1 qualification, ")
    assert project.run("gc").stdout.startswith("Removed 1 qualification, ")
    project.git("checkout", "-q", "one")
    assert project.check()["verdict"] == "pass"


def test_outputs_over_the_budget_go_oldest_first_and_frozen_last(office, tmp_path, caplog):
    context = office.context
    collect(context)
    before = judged_again(context)
    with context.database.read() as session:
        named = frozen_outputs(session)
    frozen = named & spare_blobs(context, stored_blobs(context), IgnoredRecords()).outputs
    names = ["oldest", "program", "newer", "recent", "a log too"]
    oldest, program, newer, recent, log = (context.blobs.put(pack([n.encode()])) for n in names)
    of_0_1_0 = context.blobs.put(b"as it was")
    runs = [
        Observation(Status.WRONG, output="0" * 64, blobs={"output": oldest, "masked": newer}),
        Observation(Status.WRONG, blobs={oldest: program}),
        Observation(Status.WRONG, log=log, blobs={"output": log, "masked": recent}),
        Observation(Status.WRONG, output=of_0_1_0, blobs={"output": of_0_1_0}),
    ]
    with context.database.write() as session:
        qualifications.append_observations(session, "ab", [("00", 1, run) for run in runs])
    for age, blob in enumerate([log, of_0_1_0, oldest, program, newer], 10):
        os.utime(context.blobs.path(blob), (age, age))
    sizes = stored_blobs(context)

    def removed_by(trim, keep):
        context.settings.outputs_gb = (sum(sizes[blob] for blob in keep) + 0.5) / 1e9
        return trim(context), sizes.keys() - stored_blobs(context).keys()

    assert len(frozen) == 3
    assert removed_by(retain, [*frozen, program, newer, recent])[1] == {oldest}
    assert removed_by(trim_after_check, [*frozen, newer, recent])[1] == {oldest, program}
    assert removed_by(collect, frozen)[1] == {oldest, program, newer}
    found, gone = removed_by(collect, [])
    assert (found.outputs, gone) == (3, {oldest, program, newer, *frozen})
    assert judged_again(context) == before
    back_up(context, tmp_path / "backup")
    assert not caplog.records


@pytest.mark.parametrize(
    ("second", "removed"),
    [
        ({}, 1),
        ({"output": "other"}, 0),
        ({"status": Status.FAILED}, 0),
        ({"defects": {"elf": (1,)}}, 0),
        ({"detail": {"metrics": {"cycles": 2}}}, 0),
    ],
)
def test_a_rerun_goes_only_if_it_showed_nothing_new(second, removed):
    first = Observation(Status.OK, output="same")
    assert retention._is_removable({1: first, 2: replace(first, **second)}) == removed
    assert not retention._is_removable(dict.fromkeys((1, 2), Observation(Status.OK)))
