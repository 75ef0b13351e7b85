"""Anyone may open a pull from a release branch. Those into it keep that branch as their target."""

import json

import pytest

from stackqual.services.judging.refresh import refresh
from stackqual.services.registration import register
from stackqual.services.stacks.restack import restack_served
from stackqual.services.stacks.scout import stored_field
from stackqual.store.tables import QualificationRow
from tests.support.project import CORPUS_GATE, NAME, Project


def open_from_and_into_release(project, policy='targets = ["main", "release"]\n' + CORPUS_GATE):
    project.branch("release", {"stackqual.toml": policy, "version": "1"}, "main")
    project.git("checkout", "-q", "main")
    project.commit({"only-on-main": "x"})
    project.pull(1, {}, start="release", headRefName="release")
    project.git("branch", "-f", "release", "pr1")
    project.pull(2, {"fix": "x"}, start="release", base="release")


def test_the_probe_and_restack_see_the_stack_that_is_judged(desk):
    open_from_and_into_release(desk.project)
    desk.announce(1, 2)
    judged = desk.stack(2)
    assert (judged.target, judged.prerequisites) == ("release", ())

    with stored_field(desk.context, desk.stack(1)) as field:
        assert field.resolve(field.open_pulls[1]).candidate == judged.candidate
    restacked = restack_served(desk.context, NAME, "2", (), None)
    assert (restacked.target, restacked.chain) == ("release", ())


def test_gates_get_another_repositorys_pull_on_its_own_target(desk, tmp_path):
    (tmp_path / "other").mkdir()
    gears, widgets = Project(tmp_path / "other"), desk.project
    gears.start()
    open_from_and_into_release(gears)
    register(desk.context, "acme/gears", str(gears.path))
    desk.project = gears
    for payload in map(desk.payload, (1, 2)):
        payload["pull_request"]["head"]["repo"] = {"full_name": "acme/gears"}
        desk.deliver(payload | {"repository": {"full_name": "acme/gears"}})
    refresh(desk.context)
    desk.project = widgets
    widgets.pull(1, {"uses": "x"}, body="Depends on acme/gears#2")
    desk.announce(1)

    id = desk.stack(1).id
    with desk.context.database.read() as session:
        [tree] = session.get_one(QualificationRow, id).inputs.elsewhere.values()
    assert tree == gears.git("rev-parse", "pr2^{tree}").strip()


@pytest.mark.parametrize("named_by", ["the branch", "--policy", "nothing"])
def test_a_list_of_pulls_is_read_as_the_service_would(project, tmp_path, named_by):
    project.start()
    naming = 'targets = ["main", "release"]\n' + CORPUS_GATE
    (file := tmp_path / "policy.toml").write_text(naming)
    open_from_and_into_release(project, naming if named_by == "the branch" else CORPUS_GATE)
    options = ["--policy", file] * (named_by == "--policy")
    stack = json.loads(project.run_on_pulls("stack", 2, "--json", *options).stdout)
    expected = ("main", 1) if named_by == "nothing" else ("release", 0)
    assert (stack["target"], len(stack["prerequisites"])) == expected
