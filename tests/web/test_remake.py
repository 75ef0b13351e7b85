"""Outputs that are not stored are made again on request, and no verdict notices."""

from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from stackqual.admin.retention import collect
from stackqual.db.tables import JobRow, ObservationRow, OutputRequestRow, QualificationRow
from stackqual.gates.changes import comparison
from stackqual.qualifications.advance import advance
from stackqual.qualifications.remake import advance_requests
from stackqual.reviews.references import freeze_reference
from tests.admin.history import Office, age_blobs, judged_again
from tests.support.programs import llvm
from tests.support.project import NAME, Project, tool, wait_for
from tests.web.site import Site, text

pytestmark = pytest.mark.sqlite

POLICY = """
[builds.default]
run = "mkdir bin && cp tool bin"
artifacts = ["bin/*"]
fingerprint = "cat $MARKS/version"

[corpora.items]
path = "corpus"

[gates.corpus]
kind = "corpus"
corpus = "items"
run = ["{tree}/bin/tool", "{input}", "{output}"]
"""


def changing(word, code="nop"):
    """A tool that adds a word to each text, and assembles an object for c.txt."""
    assemble = f'{llvm("llvm-mc")} -triple=x86_64 -filetype=obj -o "$2"'
    return tool(f"""case $1 in */c.txt) echo 'f: {code}; ret' | {assemble}; exit;; esac
test -e $MARKS/broken && echo 'it broke' && exit 1
echo {word} $(cat $MARKS/noise 2>/dev/null) >> "$1" """)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Two pulls that change every output, with no budget to store any. The first is frozen."""
    project = Project(tmp_path_factory.mktemp("remake"))
    (project.marks / "version").write_text("1")
    project.start(POLICY, tool=changing("old"))
    office = Office(project)
    with office.context as context, pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "_FEWEST_REMADE", 1)
        context.settings.outputs_gb = 0
        with office.working():
            for number, word, code in ((1, "frozen", "int3"), (2, "new", "hlt")):
                project.pull(number, {"tool": changing(word, code)})
                office.announce(number)
            frozen, id = (office.verdict(number).id for number in (1, 2))
        freeze_reference(context, NAME, "v1", frozen, "", "maintainer")
        yield SimpleNamespace(office=office, context=context, marks=project.marks, id=id)


class Reviewer(Site):
    def __init__(self, service, client):
        super().__init__(service.context, client)
        self.service, self.gate = service, f"/qualifications/{service.id}/gates/corpus"
        self.signed_in = self.session(None)

    def ask(self, **about):
        """Asks twice, as an impatient reviewer would, and gives the state in the end."""
        address, before = f"/api/v1{self.gate}/outputs", self.rows()
        for _ in range(2):
            answer = self.post(address, params=about, headers=self.signed_in)
            assert (answer.status_code, answer.json()["state"]) == (202, "making")
        unfinished = OutputRequestRow, OutputRequestRow.outcome.is_(None)
        assert self.count(*unfinished) == 1
        with self.service.office.working():
            wait_for(lambda: not self.count(*unfinished))
        assert (self.rows(), self.count(JobRow)) == (before, 0)
        return self.get(address, params=about).json()

    def count(self, table, *where):
        with self.context.database.read() as session:
            return session.scalar(select(func.count()).select_from(table).where(*where))

    def rows(self):
        row = QualificationRow
        with self.context.database.read() as session:
            return session.execute(select(row.judgement, row.requests, row.dirty)).all()

    def edits(self, address, **about):
        diff = self.get(address, params=about).text.splitlines()
        return [" ".join(line.split()) for line in diff if line[0] in "+-" and line[1] not in "+-"]


@pytest.fixture
def site(service, server):
    app, client = server
    app.state.context, context = service.context, service.context
    context.settings.outputs_gb, context.settings.retention_days = 0, 0
    age_blobs(context)
    collect(context)  # Every test starts with no request, and no output that is stored.
    context.settings.retention_days = 1
    yield Reviewer(service, client)
    for name in ("broken", "noise"):
        (service.marks / name).unlink(missing_ok=True)


def test_an_item_is_made_again_though_the_workers_have_changed(site, service):
    page, judged = f"{site.gate}/item?path=a.txt", judged_again(site.context)
    assert "Make the diff" in text(site.get(page, headers=site.signed_in))
    assert "A reviewer who is signed in" in text(site.get(page))
    form, no_csrf = f"{site.gate}/outputs?path=a.txt", {"Cookie": site.signed_in["Cookie"]}
    callers = [{}, no_csrf, site.bearer("viewer"), site.signed_in]
    assert [site.post(form, headers=h).status_code for h in callers] == [401, 403, 403, 303]
    assert 'data-refresh="2"' in site.get(page).text
    assert site.post(f"{site.gate}/outputs?path=x", headers=site.signed_in).status_code == 404

    (service.marks / "version").write_text("2")
    advance_requests(site.context)
    advance(site.context, service.id)  # A walk must not drop the request's job as unneeded.
    assert site.count(JobRow) == 1
    assert site.ask(path="a.txt")["state"] == "stored"
    assert site.edits(f"/api/v1{site.gate}/item.diff", path="a.txt") == ["-old", "+new"]
    assert judged_again(site.context) == judged


def test_a_request_says_why_it_failed_and_can_be_repeated(site, service):
    (service.marks / "broken").touch()
    failed = site.ask(path="b.txt")
    assert (failed["state"], "it broke" in failed["message"]) == ("failed", True)
    (service.marks / "broken").rename(service.marks / "noise")
    (service.marks / "noise").write_text("now")
    assert site.ask(path="b.txt")["state"] == "noisy"
    assert "Try again" in text(site.get(f"{site.gate}/item?path=b.txt", headers=site.signed_in))


def test_a_whole_gate_is_compared_and_its_request_is_collected(site, service):
    def changes():
        found = site.get(f"/api/v1/qualifications/{service.id}/changes").json()["gates"][0]
        return found["changed"], found["unread"]

    observations = site.count(ObservationRow)
    assert changes() == (3, 2)
    assert site.ask()["state"] == "stored"
    assert changes() == (3, 0)
    assert site.edits(f"/api/v1{site.gate}/item.diff", path="c.txt") == ["-nop", "+hlt"]
    outputs = site.get(f"/api/v1{site.gate}/item?path=b.txt").json()["outputs"]
    blob = site.get(f"/api/v1/qualifications/{service.id}/blobs/{outputs['candidate']['blob']}")
    assert blob.text == "beta\nnew\n"

    age_blobs(site.context)
    site.context.settings.outputs_gb = 1
    collect(site.context)
    assert changes() == (3, 0)
    assert site.edits(f"/api/v1{site.gate}/item.diff", path="c.txt") == ["-nop", "+hlt"]
    site.context.settings.retention_days = 0
    foreseen = collect(site.context, dry_run=True)
    assert (collect(site.context), foreseen.output_requests) == (foreseen, 1)
    assert (changes(), site.count(ObservationRow)) == ((3, 2), observations)


def test_a_reference_leads_to_the_same_views(site, service):
    reference, of = f"/{NAME}/references/v1", {"qualification": service.id}
    compared = site.get(f"/api/v1/repos{reference}/comparison", params=of).json()
    address = next(
        one["diff"] for one in compared["differences"]["items"] if one["path"] == "c.txt"
    )
    page = address.removeprefix("/api/v1/repos")
    assert page.replace("&", "&amp;") in site.get(reference, params=of).text
    assert site.get(address).json()["outputs"]["missing"] == ["baseline", "candidate"]
    assert site.ask(path="c.txt", reference="V1")["state"] == "stored"
    assert site.edits(address.replace("/item?", "/item.diff?"), path="c.txt", **of) == [
        "-int3",
        "+hlt",
    ]
    assert "int3" in text(site.get(page))

    gate = f"{reference}/gates/corpus"
    assert "Compare them all" in text(site.get(gate, params=of, headers=site.signed_in))
    assert site.ask(reference="v1")["state"] == "stored"
    found = site.get(f"/api/v1/repos{gate}", params=of).json()["changes"]
    assert (found["changed"], found["unread"]) == (3, 0)
    titles = [pattern["title"] for pattern in found["patterns"]]
    assert any("int3" in title for title in titles)
    assert titles[0] in text(site.get(gate, params=of))
    listed = site.get(f"{gate}/functions", params=of | {"pattern": found["patterns"][0]["id"]})
    assert [name in text(listed) for name in ("a.txt", "b.txt", "c.txt")] == [True, True, False]
    assert site.get(f"{reference}x/gates/corpus", params=of).status_code == 404
