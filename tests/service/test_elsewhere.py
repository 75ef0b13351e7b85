from tests.support.project import Project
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
