"""Pulls that arrive by signed webhook: at a real service, where gates have to run."""

import pytest

from tests.support.processes import FAMILY, alive
from tests.support.project import CORPUS_GATE, NAME, tool, wait_for
from tests.support.service import Service

HANGS = tool(f'if [ ! -e $MARKS/go ] && grep -q alpha "$1"; then {FAMILY} wait; fi')


@pytest.fixture
def service(project):
    project.start()
    with Service(project) as running:
        yield running


def test_a_stack_from_opening_to_landing(project, service):
    project.pull(1, {"tool": tool('grep -q alpha "$1" && exit 1')})
    project.pull(2, {"README": "x"}, body="Depends on #1")
    service.announce(2)
    assert service.verdict(2).codes == ["unknown_prerequisite"]

    service.announce(1)
    child = service.verdict(2)
    assert (child["verdict"], child["stack_verdict"], child["ready"]) == ("pass", "fail", False)
    failing = service.http.get(
        f"/api/v1/qualifications/{service.verdict(1)['id']}/gates/corpus/items"
    )
    assert "a.txt" in failing.text

    repaired = project.pull(1, {"tool": tool("true")})
    service.announce(1)
    child = service.verdict(2)
    assert (child["stack_verdict"], child["ready"]) == ("pass", False)
    assert child["prerequisites"][0]["head"] == repaired
    assert service.verdict(1)["ready"]

    project.squash(1)
    service.announce(1)
    child = service.verdict(2)
    assert (child["base"], child["ready"]) == (project.head("main"), True)


def test_a_child_that_arrives_before_the_pull_of_its_base_branch(project, desk):
    project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    desk.announce(2)
    assert desk.edges(2) == []
    desk.announce(1)
    assert (desk.edges(2), desk.stack(2).target) == ([(1, "base_branch")], "main")


def test_an_old_pass_never_counts_for_a_new_head(project, service):
    project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, body="Depends on #1")
    service.announce(1, 2)
    assert service.verdict(2)["stack_verdict"] == "pass"
    head = project.pull(1, {"tool": HANGS})
    service.announce(1)
    assert (service.document(1)["head"], service.document(1)["verdict"]) == (head, None)
    assert service.document(2)["stack_verdict"] is None


def test_a_late_delivery_does_not_bring_an_old_head_back(project, desk):
    project.pull(1, {"README": "old"})
    late = desk.payload(1)
    head = project.pull(1, {"README": "new"})
    desk.announce(1)
    desk.deliver(late)
    assert desk.stack(1).head == head


def test_a_new_revision_cancels_the_old_ones_processes(project, service):
    project.pull(1, {"tool": HANGS})
    service.announce(1)
    wait_for(lambda: len(project.marked("pids")) == 4)
    old = service.document(1)["id"]
    project.pull(1, {"README": "x"})
    service.announce(1)
    assert service.verdict(1)["verdict"] == "pass"
    wait_for(lambda: not alive(project), 20)
    assert service.http.get(f"/api/v1/qualifications/{old}").json()["verdict"] == "inconclusive"


def test_a_killed_service_finishes_what_it_acknowledged(project, service):
    project.pull(1, {"tool": HANGS})
    service.announce(1)
    wait_for(lambda: len(project.marked("pids")) == 4)
    project.pull(2, {"README": "x"})
    service.announce(2)
    service.stop(kill=True)
    wait_for(lambda: not alive(project), 20)
    (project.marks / "go").touch()
    service.start()
    assert [service.verdict(number)["verdict"] for number in (1, 2)] == ["pass", "pass"]


def test_a_moved_target_leaves_the_verdict_but_not_fresh(project, service):
    project.pull(1, {"README": "x"})
    service.announce(1)
    first = service.verdict(1)
    project.git("checkout", "main")
    moved = project.commit({"other": "x"})
    push = {"repository": {"full_name": NAME}, "ref": "refs/heads/main", "after": moved}
    service.deliver(push, event="push")
    stale = service.verdict(1)
    assert (stale["id"], stale["fresh"], stale["ready"]) == (first["id"], False, False)

    service.http.post(f"{service.pull_url(1)}/requalify", headers=service.token("reviewer"))
    again = service.verdict(1)
    assert (again["base"], again["fresh"], again["ready"]) == (moved, True, True)


def test_a_head_that_cannot_be_fetched_yet_is_waited_for(project, service, tmp_path):
    project.git("clone", "-q", "--bare", ".", str(remote := tmp_path / "remote.git"))
    project.run("repo", "add", NAME, "--url", remote)
    head = project.pull(1, {"README": "x"})
    service.announce(1)
    waiting = wait_for(lambda: (found := service.document(1)).notes and found)
    assert (waiting["verdict"], waiting.notes) == (None, ["infrastructure"])
    project.git("push", "-q", str(remote), f"{head}:refs/pull/1/head")
    assert service.verdict(1)["verdict"] == "pass"


def test_an_invalid_policy_on_the_target_is_inconclusive(project, service):
    project.commit({"stackqual.toml": CORPUS_GATE + "timout = 3"})
    project.pull(1, {"README": "x"})
    service.announce(1)
    document = service.verdict(1)
    assert document.codes == ["policy_invalid"]
    assert "gates.corpus.timout" in document.message


def test_a_local_check_never_becomes_the_services_verdict(project, service):
    project.pull(1, {"tool": tool("exit 1")})
    service.announce(1)
    assert service.verdict(1)["verdict"] == "fail"
    easy = project.marks / "easy.toml"
    easy.write_text('[gates.easy]\nkind = "command"\nrun = "true"')
    assert project.check(1, "--policy", easy)["verdict"] == "pass"
    assert service.verdict(1)["verdict"] == "fail"


def test_a_landing_shows_that_the_target_moved_and_a_child_brings_its_parent_along(
    project, service
):
    project.pull(1, {"tool": tool('grep -q delta "$1" && exit 1')})
    project.pull(3, {"corpus/d.txt": "delta"})
    service.announce(1, 3)
    assert service.verdict(1)["ready"]
    project.squash(3)
    service.announce(3)
    assert not service.verdict(1)["ready"]

    project.pull(2, {"README": "x"}, start="pr1", base="pr1")
    service.announce(2)
    assert service.verdict(2)["stack_verdict"] == "fail"


def test_registering_an_edited_policy_again_requalifies(project, service):
    project.pull(1, {"README": "x"})
    policy = project.marks / "policy.toml"
    for run, verdict in [("true", "pass"), ("test ! -e README", "fail")]:
        policy.write_text(f'[gates.unit]\nkind = "command"\nrun = "{run}"')
        project.run("repo", "add", NAME, "--url", project.path, "--policy", policy)
        service.announce(1)
        assert service.verdict(1)["verdict"] == verdict
