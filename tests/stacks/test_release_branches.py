"""Anyone may open a pull from a release branch. Those into it keep that branch as their target."""

import json

import pytest

from stackqual.admin.repositories import register
from stackqual.core.pulls import is_long_lived_name
from stackqual.db.tables import QualificationRow
from stackqual.qualifications.refresh import refresh
from stackqual.stacks.probe_candidates import stored_candidates
from stackqual.stacks.restack import restack_served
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

    with stored_candidates(desk.context, desk.stack(1)) as field:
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


@pytest.mark.parametrize("named_by", ["the branch", "main", "--policy", "nothing"])
def test_a_list_of_pulls_is_read_as_the_service_would(project, tmp_path, named_by):
    naming = 'targets = ["main", "blue"]\n' + CORPUS_GATE
    project.start(naming if named_by == "main" else CORPUS_GATE)
    (file := tmp_path / "policy.toml").write_text(naming)
    project.branch("blue", {"stackqual.toml": naming if named_by == "the branch" else CORPUS_GATE})
    project.pull(1, {}, start="blue", headRefName="blue")
    project.git("branch", "-f", "blue", "pr1")
    project.pull(2, {"fix": "x"}, start="blue", base="blue")
    options = ["--policy", file] * (named_by == "--policy")
    stack = json.loads(project.run_on_pulls("stack", 2, "--json", *options).stdout)
    expected = ("main", 1) if named_by == "nothing" else ("blue", 0)
    assert (stack["target"], len(stack["prerequisites"])) == expected


def release(project, number, branch):
    head = project.pull(number, {}, start=branch, headRefName=branch)
    project.git("branch", "-f", branch, head)


def where(desk, number):
    desk.announce(*desk.project.pulls)
    stack = desk.stack(number)
    return stack.target, len(stack.prerequisites), stack.reasons


@pytest.mark.parametrize("sign", ["its name", "another's pull", "two pulls", "a merged pull"])
@pytest.mark.parametrize("end", ["closed", "merged"])
def test_a_release_pull_changes_nothing_for_the_pulls_into_its_branch(desk, sign, end):
    project, branch = desk.project, "develop" if sign == "its name" else "blue"
    project.branch(branch, {"stackqual.toml": CORPUS_GATE + "\n"})
    if sign == "a merged pull":
        landing = project.pull(1, {"old": "1"}, branch, branch)
        project.git("branch", "-f", branch, landing)
        project.pulls[1] |= {"state": "MERGED", "mergeCommit": {"oid": landing}}
    elif sign != "its name":
        by = "author" if sign == "two pulls" else "another"
        project.pull(1, {"one": "1"}, branch, branch, author={"login": by})
    if sign == "two pulls":
        project.pull(2, {"two": "2"}, branch, branch)
    release(project, 3, branch)
    project.pull(4, {"fix": "x"}, branch, branch)
    assert where(desk, 4) == (branch, 0, ())
    assert desk.stack(4).policy == f"stackqual.toml on {branch}"
    assert where(desk, 3) == ("main", 0, ())
    if end == "merged":
        project.git("checkout", "-q", "main")
        project.git("merge", "-q", "--no-ff", branch)
        project.pulls[3]["mergeCommit"] = {"oid": project.head()}
    project.pulls[3]["state"] = end.upper()
    assert where(desk, 4) == (branch, 0, ())


def test_a_stack_stays_one_though_its_top_was_opened_first_or_its_branch_is_called_next(desk):
    project = desk.project
    project.pull(2, {"a": "1"})
    project.pull(1, {"b": "2"}, "pr2", "pr2")
    project.branch("next", {"c": "3"})
    release(project, 3, "next")
    project.pull(4, {"d": "4"}, "next", "next", body="Depends on #3")
    assert where(desk, 1) == where(desk, 4) == ("main", 1, ())


def test_which_names_are_long_lived():
    lasting = "develop next amd-staging release release/19.x release-1.2 stable/2024.1 v2.x 3.12"
    passing = "dev/ada/parser develop-docs release-notes release/fix-typo next-step 1234 v2 fix-1.2"
    assert all(map(is_long_lived_name, lasting.split()))
    assert not any(map(is_long_lived_name, passing.split()))
