import pytest

from stackqual.admin.repositories import register, share
from stackqual.db import repositories
from stackqual.db.tables import QualificationRow
from tests.support.elsewhere import announce_elsewhere
from tests.support.project import NAME, Project
from tests.support.service import Service

POLICY = '[gates.unit]\nkind = "command"\nrun = "! test -e uses || grep new .prerequisites/*/*/api"'


def test_a_registered_repositorys_candidate_is_checked_out_for_the_gates(project, tmp_path):
    (tmp_path / "other").mkdir()
    gears = Project(tmp_path / "other")
    gears.start(api="old")
    project.start(POLICY)
    project.pull(1, {"uses": "x"}, body="Depends on acme/gears#7")

    def announce_gears():
        service.project = gears
        payload = service.payload(7)
        service.project = project
        payload["repository"] = payload["pull_request"]["head"]["repo"] = {
            "full_name": "acme/gears"
        }
        service.deliver(payload)

    with Service(project) as service:
        project.run("repo", "add", "acme/gears", "--url", gears.path)
        service.announce(1)
        assert service.verdict(1).codes == ["unknown_prerequisite"]

        gears.pull(7, {"api": "wrong"})
        announce_gears()
        assert service.verdict(1).codes == ["gate_failed"]

        gears.pull(7, {"api": "new", "tool": None})
        announce_gears()
        document = service.verdict(1)
        assert (document["verdict"], document["stack_verdict"]) == ("pass", "fail")

        gears.pull(7, {"api": "new"})
        announce_gears()
        document = service.verdict(1)
        assert (document["verdict"], document["ready"]) == ("pass", False)

        gears.squash(7)
        announce_gears()
        assert service.verdict(1)["ready"]


@pytest.mark.parametrize(("private", "shared"), [(False, False), (True, False), (True, True)])
def test_private_code_reaches_only_the_gates_that_it_is_shared_with(
    desk, tmp_path, private, shared
):
    (tmp_path / "other").mkdir()
    gears, widgets = Project(tmp_path / "other"), desk.project
    gears.start()
    head = gears.pull(7, {"secret": "x"})
    register(desk.context, "acme/gears", str(gears.path))
    with desk.context.database.write() as session:
        repositories.registered(session, "acme/gears").private = True
        repositories.registered(session, NAME).private = private
    if shared:
        share(desk.context, "acme/gears", NAME)
    announce_elsewhere(desk, gears, "acme/gears", 7)
    widgets.pull(1, {"uses": "x"}, body="Depends on acme/gears#7")
    desk.announce(1)
    found = desk.stack(1)
    with desk.context.database.read() as session:
        assert bool(session.get_one(QualificationRow, found.id).inputs.elsewhere) == shared
    assert (head in found.model_dump_json()) == shared
    # A public repository's readers do not even learn that the other is registered.
    assert ("stackqual repo share" in found.model_dump_json()) == (private and not shared)
