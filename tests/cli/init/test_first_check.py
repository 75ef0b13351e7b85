"""The stumbles of a first ``check``."""

from pathlib import Path

import pytest

from stackqual.core.errors import StackqualError
from stackqual.github.context import ServiceContext
from stackqual.qualifications.local_check import chain_inputs
from stackqual.settings import Settings
from stackqual.stacks.local import LocalStacks

POLICY = '[gates.fine]\nkind = "command"\nrun = "test ! -e broken"\n'
OWN = Path("stackqual.toml")
pytestmark = pytest.mark.sqlite


@pytest.fixture(autouse=True)
def _in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


def notes(project, branch=None, policy=None):
    """All that ``check`` does before it runs anything."""
    with ServiceContext(Settings(home=project.home)) as context:
        chain = chain_inputs(LocalStacks(context, Path(), wanted=branch), policy)
    return [note.code for note in chain[-1].stack.notes]


def refusal(project, branch=None):
    with pytest.raises(StackqualError) as raised:
        notes(project, branch)
    return str(raised.value)


def test_from_no_policy_to_the_targets(project, caplog):
    project.commit({"a": "a\n"})
    project.git("branch", "-m", "master")
    project.git("branch", "old")
    assert "(git switch -c NAME), or name one: old." in refusal(project)
    project.branch("work", {"b": "b\n"}, "master")
    assert "master has no stackqual.toml. Write one with `stackqual init`" in refusal(project)

    (project.path / "stackqual.toml").write_text(POLICY)
    assert "add --policy stackqual.toml" in refusal(project)
    assert notes(project, policy=OWN) == []
    assert "uncommitted" not in caplog.text

    project.commit({})
    assert "add --policy stackqual.toml" in refusal(project)
    assert notes(project, policy=OWN) == ["own_policy"]
    project.git("checkout", "-q", "master")
    assert "Merge it into master" in refusal(project, "work")


def test_a_branch_that_weakens_the_policy_is_judged_by_it_only_on_request_and_visibly(project):
    project.commit({"stackqual.toml": POLICY})
    project.branch("weak", {"stackqual.toml": POLICY.replace("broken", "other"), "broken": ""})
    document = project.check()
    assert (document.exit, document.notes) == (1, ["policy_changed"])
    document = project.check("--policy", "stackqual.toml")
    assert (document.exit, document.notes) == (0, ["own_policy"])


def test_a_policy_that_is_misnamed_or_repaired_only_in_the_work_tree(project):
    project.commit({"StackQual.toml": POLICY})
    project.branch("work", {"b": "b\n"})
    assert "main has StackQual.toml but no stackqual.toml" in refusal(project)
    project.branch("main", {"StackQual.toml": None, "stackqual.toml": "gatse = 1\n"})
    project.branch("work", {"stackqual.toml": POLICY})
    said = refusal(project)
    assert "gatse" in said
    assert "A fix counts once it is on main" in said


def test_uncommitted_changes_are_named_and_left_alone(project, tmp_path, caplog):
    project.commit({"stackqual.toml": POLICY, "a": "a\n"})
    project.branch("other", {"c": "c\n"})
    project.branch("work", {"b": "b\n"})
    (tmp_path / "git").mkdir()
    (tmp_path / "git/ignore").write_text("*.swp\n")
    project.env |= {"XDG_CONFIG_HOME": str(tmp_path), "HOME": str(tmp_path)}
    for name in ("a", "broken", "a.swp"):
        (project.path / name).write_text("not committed\n")
    (project.path / "b").touch()
    index = (project.path / ".git/index").read_bytes()
    done = project.run("check")
    assert done.returncode == 0
    assert "without your uncommitted changes to a and broken." in done.stderr
    assert (project.path / ".git/index").read_bytes() == index
    notes(project, "other")
    assert "uncommitted" not in caplog.text
