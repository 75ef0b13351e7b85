"""What a released version stored, read by today's code."""

import json
import re
import shutil
import sqlite3
import tarfile
from contextlib import closing
from datetime import timedelta

import pytest
from pydantic import TypeAdapter
from sqlalchemy import Text, select, type_coerce, update

from stackqual.admin.access import list_tokens
from stackqual.admin.backup import restore
from stackqual.core.facts import Rerun
from stackqual.core.observations import Observation
from stackqual.db.columns import Json
from stackqual.db.tables import (
    Base,
    ObservationRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    TokenRow,
)
from stackqual.gates.registry import KINDS
from stackqual.github.context import ServiceContext
from stackqual.qualifications.requalification import start_requalifications
from stackqual.settings import Settings
from stackqual_workers.embedded import embedded_workers
from tests.released.service import FOLDER, UNFINISHED
from tests.released.service.answers import client_of, longest_of_each_kind, lost, lost_answers
from tests.released.service.contents import contents
from tests.support.project import NAME, wait_for

pytestmark = pytest.mark.sqlite
ARCHIVES = {path.name.removesuffix(".tar.xz"): path for path in FOLDER.glob("*.tar.xz")}


@pytest.fixture(scope="module", params=sorted(ARCHIVES))
def released(request, tmp_path_factory):
    with tarfile.open(ARCHIVES[request.param]) as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder := tmp_path_factory.mktemp("released") / request.param)
    return folder


@pytest.fixture
def settings(released, tmp_path):
    return Settings(home=shutil.copytree(released / "home", tmp_path / "home"), sandbox="off")


def lost_by(settings, released, *, all_of_them=False):
    answers = json.loads((released / "answers.json").read_text())
    chosen = answers if all_of_them else longest_of_each_kind(answers)
    with client_of(settings) as client:
        return list(lost_answers(chosen, client))


def lost_fields(settings):
    """A record ignores a field that it does not know, so to be parsed is not enough."""
    with ServiceContext(settings) as context, context.database.read() as session:
        for table in Base.metadata.sorted_tables:
            for column in (one for one in table.columns if isinstance(one.type, Json)):
                query = select(type_coerce(column, Text), column.label("parsed"))
                for text, parsed in session.execute(query.where(column.is_not(None))):
                    yield from lost(json.loads(text), parsed.model_dump(mode="json"), str(column))
        adapter = TypeAdapter(Observation)
        for text in session.scalars(select(ObservationRow.observation)):
            parsed = adapter.dump_python(adapter.validate_json(text), mode="json")
            yield from lost(json.loads(text), parsed, "observations")


def lift_suspension(settings):
    """Not by `token resume`, whose entries would change the audit log's recorded answers."""
    with ServiceContext(settings) as context:
        assert {token.state for token in list_tokens(context)} == {"suspended"}
        with context.database.write() as session:
            session.execute(update(TokenRow).values(suspended_at=None))


def finish(settings):
    with (
        ServiceContext(settings) as context,
        embedded_workers(context),
        client_of(settings) as client,
    ):
        address = f"/api/v1/repos/{NAME}/pulls/{UNFINISHED}/qualification"
        return wait_for(lambda: (found := client.get(address).json())["verdict"] and found)


def test_the_archive_is_small_and_has_rows_everywhere_and_no_secret(released):
    assert ARCHIVES[released.name].stat().st_size < 400_000
    path = f"file:{released}/home/stackqual.db?immutable=1"
    with closing(sqlite3.connect(path, uri=True)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        assert [t for (t,) in tables if not database.execute(f"SELECT 1 FROM {t}").fetchone()] == []
        assert database.execute("SELECT 1 FROM jobs WHERE NOT running").fetchone()
        verdicts = database.execute("SELECT judgement FROM verdicts").fetchall()
    gates = [gate for (verdict,) in verdicts for gate in json.loads(verdict)["gates"]]
    passed, failed = ({g["kind"] for g in gates if g["outcome"] == o} for o in ("pass", "fail"))
    assert passed == failed
    assert len(passed) >= 9
    assert passed <= KINDS.keys()
    for name, data in contents(released):
        assert not re.search(rb"PRIVATE KEY|gh[sp]_\w{20}|sq_[\w-]{40}|/home/\w+/\.", data), name


def test_its_home_has_every_field_answer_and_page_and_finishes_its_work(released, settings):
    assert list(lost_fields(settings)) == []
    assert lost_by(settings, released, all_of_them=True) == []
    before = json.loads((released / "answers.json").read_text())
    before = before[f"/api/v1/repos/{NAME}/pulls/{UNFINISHED}/qualification"]
    after = finish(settings)
    assert (before["state"], after["id"], after["verdict"]) == ("running", before["id"], "pass")


def test_a_pull_that_it_took_for_out_of_scope_is_judged_again(settings):
    with closing(sqlite3.connect(settings.home / "stackqual.db")) as database, database:
        database.execute(
            "UPDATE qualifications SET state = 'out_of_scope' WHERE NOT superseded AND pull_id IN "
            "(SELECT id FROM pulls WHERE key = '#3')"
        )
    with ServiceContext(settings) as context, context.database.read() as session:
        asked = session.scalars(select(PullRow).where(PullRow.stale > 0))
        assert [(row.key, row.rerun) for row in asked] == [("#3", Rerun())]


def test_each_open_pull_that_it_passed_is_soon_judged_again(settings):
    with ServiceContext(settings) as context:
        with context.database.write() as session:
            standing = select(QualificationRow).filter_by(verdict="pass", superseded=False, run="")
            rows = [session.get(PullRow, row.pull_id) for row in session.scalars(standing)]
            passing = [row for row in rows if row.state == "open"]
            for row in passing:
                row.requalify_at -= timedelta(minutes=1)
            repositories = session.scalars(select(RepositoryRow)).all()
        for repository in repositories:
            start_requalifications(context, repository)
        with context.database.read() as session:
            asked = session.scalars(select(PullRow.id).where(PullRow.stale > 0))
            assert {*asked} == {row.id for row in passing} != set()


def test_its_backup_restores_into_sqlite(released, tmp_path):
    restore(settings := Settings(home=tmp_path), released / "backup")
    lift_suspension(settings)
    assert lost_by(settings, released) == []


def test_its_backup_restores_into_postgres(released, tmp_path, postgres_url):
    restore(settings := Settings(home=tmp_path, database_url=postgres_url), released / "backup")
    lift_suspension(settings)
    assert lost_by(settings, released) == []


def test_its_postgres_database_is_upgraded_and_finishes_its_work(released, settings, postgres):
    postgres.run((released / "postgres.sql").read_text(), url := postgres.new_database())
    (settings.home / "stackqual.db").unlink()
    settings = Settings(home=settings.home, database_url=url, sandbox="off")
    assert list(lost_fields(settings)) == []
    assert lost_by(settings, released) == []
    assert finish(settings)["verdict"] == "pass"


def test_a_stored_field_under_another_name_is_noticed(released, settings):
    """It has a default, so the record is still parsed."""
    with closing(sqlite3.connect(settings.home / "stackqual.db")) as database, database:
        renamed = """replace(judgement, '"reasons":', '"causes":')"""
        database.execute(f"UPDATE qualifications SET judgement = {renamed}")
    assert set(lost_fields(settings)) == {"qualifications.judgement.causes is gone"}
    address = f"/api/v1/repos/{NAME}/pulls/7/qualification"
    recorded = {address: json.loads((released / "answers.json").read_text())[address]}
    with client_of(settings) as client:
        assert f"{address} .reasons had 1 entries, and has 0" in lost_answers(recorded, client)
