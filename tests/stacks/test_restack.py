import json
import shlex
import subprocess

import pytest
from sqlalchemy import select

from stackqual.cli.demo.repository import REPO, build_sample
from stackqual.core.reasons import Code, Reason
from stackqual.db.database import Database
from stackqual.db.tables import QualificationRow
from tests.support.forked import run_forked
from tests.support.project import NAME, Project, environment
from tests.support.service import Service

LINES = "".join(f"line {n}\n" for n in range(20))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.start(text=LINES)
    return project


def printed(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def restack(project, *arguments):
    return printed(project.run_on_pulls("restack", *arguments, "--json"))


def push(project, number, result):
    """Do as the output says, and see that the audit accepts it. Gives the files of the branch."""
    project.git(*shlex.split(result["fetch"])[1:])
    assert project.head(result["branch"]) == result["head"]
    project.pulls[number] |= {"headRefOid": result["head"], "body": result["depends_on"] or ""}
    stack = printed(project.run_on_pulls("stack", number, "--json"))
    assert stack["reasons"] == []
    assert stack["candidate"]["tree"] == project.head(f"{result['head']}^{{tree}}")
    return set(project.git("ls-tree", "--name-only", result["head"]).split())


def advance(project, files):
    project.git("checkout", "-q", "main")
    return project.commit(files, "Advance")


def update(project, number):
    project.pulls[number]["headRefOid"] = project.head(f"pr{number}")


def refusal(done, status=3):
    assert (done.returncode, done.stdout) == (status, "")
    (line,) = done.stderr.splitlines()
    return line


def test_a_carried_pull_is_left_out_and_the_commits_keep_their_authors(project):
    first = project.pull(1, {"one": "1"})
    project.pull(2, {"two": "2"}, start="pr1")
    project.pull(3, {"three": "3"}, start="pr2", body="Depends on #1")
    author = ("--author", "Zoë <zoe@example.com>", "--date", "1600000000 +0530")
    project.git("commit", "--allow-empty", *author, "-m", "Subject\n\nAnd a body.")
    update(project, 3)
    clone = project.git("for-each-ref"), project.git("status", "--porcelain", "--branch")

    result = restack(project, 3)

    assert clone == (project.git("for-each-ref"), project.git("status", "--porcelain", "--branch"))
    assert (result["left_out"], result["depends_on"]) == ([f"{NAME}#2"], "Depends on #1")
    assert push(project, 3, result) & {"one", "two", "three"} == {"one", "three"}
    log = ("log", "-2", "--date=raw", "--format=%an %ae %ad %B")
    assert project.git(*log, result["head"]) == project.git(*log, "pr3")
    assert project.head(f"{result['head']}~2") == first


def test_added_pulls_bring_their_prerequisites_and_the_ids_repeat(project):
    project.pull(1, {"one": "1"})
    project.pull(2, {"two": "2"}, start="pr1", base="pr1")
    project.pull(3, {"three": "3"})
    project.pull(4, {"four": "4"})
    advance(project, {"later": "x"})

    result = restack(project, 4, "--with", 2, "--with", "#3")

    assert result["chain"] == result["added"] == [f"{NAME}#{n}" for n in (1, 2, 3)]
    assert result["depends_on"] == "Depends on #2, #3"
    project.home = project.home.with_name("another")
    assert restack(project, 4, "--with", 3, "--with", 2)["head"] == result["head"]
    assert push(project, 4, result) >= {"one", "two", "three", "four", "later"}
    assert project.git("rev-list", "--count", "--merges", result["head"]) == "2"
    assert restack(project, 4)["head"] == result["head"]


def test_a_child_of_an_amended_parent_loses_the_old_version(project):
    project.pull(1, {"one": "1", "dropped": "x"})
    project.pull(2, {"two": "2"}, start="pr1", base="pr1")
    printed(project.run_on_pulls("stack", 2, "--json"))
    project.pull(1, {"one": "1"})
    assert "dropped" not in push(project, 2, restack(project, 2))


def test_a_squashed_parent_needs_no_line(project):
    project.pull(1, {"one": "1"})
    project.pull(2, {"one": None, "two": "2"}, start="pr1", body="Depends on #1")
    project.squash(1)
    result = restack(project, 2)
    assert result["depends_on"] is None
    assert "one" not in push(project, 2, result)
    assert project.head(f"{result['head']}^") == project.head("main")


def test_an_edit_inside_a_merge_is_kept(project):
    project.pull(1, {"one": "1"})
    advance(project, {"later": "x"})
    project.git("checkout", "-q", "pr1")
    project.git("merge", "--no-commit", "main")
    project.commit({"slipped-in": "x"}, "Merge main")
    update(project, 1)

    result = restack(project, 1)

    assert "slipped-in" in push(project, 1, result)
    subjects = project.git("log", "--format=%s", f"main..{result['head']}")
    assert subjects.splitlines() == ["Merge main", "Work on pr1"]


@pytest.mark.parametrize("name", ["text", "caf\udce9 au\nlait"])
def test_a_clash_that_the_author_resolved_in_a_merge_stays_resolved(project, name):
    advance(project, {name: LINES})
    project.pull(1, {name: LINES.replace("line 5", "ours"), "one": "1"})
    advance(project, {name: LINES.replace("line 5", "theirs")})
    project.git("checkout", "-q", "pr1")
    project.git("merge", "--no-commit", "-s", "ours", "main")
    project.commit({name: LINES.replace("line 5", "both")}, "Merge main")
    update(project, 1)

    result = restack(project, 1)

    push(project, 1, result)
    assert len(result["settled_files"]) == len(result["own_commits"]) == 1
    assert result["tree"] == project.head("pr1^{tree}")


def test_a_passing_conflict_of_file_and_folder_leaves_no_trace(project):
    project.pull(1, {"thing": "a file"})
    project.commit({"thing": None, "one": "1"})
    update(project, 1)
    advance(project, {"thing/inside": "x"})

    result = restack(project, 1)

    push(project, 1, result)
    first, _ = result["own_commits"]
    assert project.head(f"{first}^{{tree}}") == project.head("main^{tree}")


def test_a_message_keeps_its_encoding(project):
    project.pull(1, {"one": "1"})
    project.git("-c", "i18n.commitEncoding=latin1", "commit", "-q", "--amend", "-m", "caf\udce9")
    update(project, 1)
    advance(project, {"later": "x"})
    result = restack(project, 1)
    push(project, 1, result)
    assert project.git("log", "-1", "--format=%s", result["head"]) == "café"


def test_a_conflict_is_one_sentence(project):
    project.pull(1, {"text": "ours"})
    project.pull(2, {"text": "theirs"})
    line = refusal(project.run_on_pulls("restack", 2, "--with", 1))
    assert f"conflicts with {NAME}#1 in text" in line


def test_a_stack_with_no_candidate_is_one_sentence(project):
    project.pull(1, {"one": "1"}, body="Depends on #9")
    assert "not a known pull" in refusal(project.run_on_pulls("restack", 1))


def test_wrong_use(project):
    project.pull(1, {"one": "1"})
    assert "no pull 9" in refusal(project.run_on_pulls("restack", 1, "--with", 9), 2)
    assert "its own prerequisite" in refusal(project.run_on_pulls("restack", 1, "--with", 1), 2)


def test_an_unclean_prerequisite_must_go_first(project):
    project.pull(1, {"one": "1"})
    project.pull(2, {"two": "2"}, start="pr1")
    project.pull(3, {"three": "3"}, start="pr2", base="pr2")
    assert f"Restack {NAME}#2 before" in refusal(project.run_on_pulls("restack", 3))


def test_it_adds_what_the_qualification_of_this_head_found_missing(project):
    project.pull(1, {"one": "1"})
    project.pull(2, {"two": "2"})
    project.check(2)
    missing = Reason(code=Code.MISSING_PREREQUISITES, message="", next_step="", pulls=[f"{NAME}#1"])
    database = Database(project.home / "stackqual.db")
    with database.write() as session:
        row = session.scalars(select(QualificationRow)).one()
        row.judgement = row.judgement.model_copy(update={"reasons": (missing,)})
    database.close()

    assert restack(project, 2)["depends_on"] == "Depends on #1"
    project.pull(2, {"two": "another head"})
    assert restack(project, 2)["depends_on"] is None


def test_local_branches(project):
    project.branch("lower", {"one": "1"})
    project.branch("aside", {"two": "2"})
    project.branch("upper", {"three": "3"}, start="lower")

    done = project.run("restack", "--with", "aside")

    assert "Depends on" not in done.stdout
    (fetch,) = (line for line in done.stdout.splitlines() if "git fetch" in line)
    project.git(*shlex.split(fetch)[1:])
    stack = printed(project.run("stack", fetch.rpartition(":")[2], "--json"))
    assert stack["reasons"] == []
    assert {p["pull"].partition("@")[2] for p in stack["prerequisites"]} == {"lower", "aside"}


def test_from_the_records_of_the_service(project):
    project.pull(1, {"one": "1"})
    project.pull(2, {"two": "2"})
    with Service(project) as service:
        service.announce(1, 2)
        service.verdict(1)
        service.verdict(2)
    nowhere = ("--repo", project.marks, "--name", NAME)
    result = printed(project.run("restack", 2, "--with", 1, *nowhere, "--json"))
    assert push(project, 2, result) >= {"one", "two"}
    assert "knows no pull" in refusal(project.run("restack", 9, *nowhere), 2)


def test_the_tangled_pull_of_the_demo(tmp_path):
    sample, pulls = tmp_path / "sample", {}

    def run(*arguments):
        command = [*arguments, "--name", REPO, "--pulls", "-", "--json"]
        listing, env = json.dumps(list(pulls.values())), environment(tmp_path / "home")
        return printed(run_forked(command, sample, env, listing))

    for event in build_sample(sample):
        if event.action == "synchronize":
            run("stack", str(event.number))  # Records the head that is about to be replaced.
        pulls[event.number] = {
            "number": event.number,
            "body": event.body,
            "state": "OPEN",
            "baseRefName": event.base_branch,
            "headRefName": event.head_branch,
            "headRefOid": event.head,
            "isDraft": False,
            "isCrossRepository": False,
            "mergeCommit": None,
            "author": None,
            "comments": [],
        }

    result = run("restack", "8", "--with", "2", "--with", "3")

    assert result["depends_on"] == "Depends on #1, #2, #3"
    assert (result["left_out"], len(result["own_commits"])) == ([f"{REPO}#4"], 1)
    pulls[8]["body"] = result["depends_on"]
    assert run("stack", "8")["candidate"]["tree"] == result["tree"]
    subprocess.run(shlex.split(result["fetch"]), cwd=sample, check=True, capture_output=True)
    pulls[8]["headRefOid"] = result["head"]
    pushed = run("stack", "8")
    assert (pushed["reasons"], pushed["notes"]) == ([], [])
    assert pushed["candidate"]["tree"] == result["tree"]
