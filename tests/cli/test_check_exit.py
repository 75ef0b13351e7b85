"""Nothing but a PASS, or a stack that is out of scope, leaves CI with a green result."""

import shlex

import pytest

from stackqual.cli.check import exit_code
from stackqual.cli.main import run
from stackqual.core.document import Qualification
from stackqual.core.reports import State


@pytest.mark.parametrize(
    ("states", "stack_verdict", "code"),
    [
        ("finished", "pass", 0),
        ("finished", "fail", 1),
        ("finished", "inconclusive", 3),
        ("finished", None, 3),
        ("running", None, 3),
        ("out_of_scope finished", None, 3),
        ("queued out_of_scope", None, 3),
        ("finished out_of_scope", "fail", 1),
        ("out_of_scope out_of_scope", None, 0),
    ],
)
def test_no_verdict_is_no_pass(states, stack_verdict, code):
    layers = [
        Qualification.model_construct(state=State(state), stack_verdict=stack_verdict)
        for state in states.split()
    ]
    assert exit_code(layers) == code


@pytest.mark.parametrize(
    "typed",
    [
        "check REPORTS --jsno",
        "check --jsno=1 -x REPORTS",
        "check a b REPORTS",
        "check '' REPORTS",
        "check REPORTS --base",
        "status REPORTS",
        "status 1 --timeout soon REPORTS",
    ],
)
def test_wrong_use_leaves_no_earlier_report(typed, tmp_path):
    reports = tmp_path / "junit.xml", tmp_path / "report.md"
    for path in reports:
        path.write_text("PASS")
    assert (
        run(shlex.split(typed.replace("REPORTS", "--junit {} --markdown={}".format(*reports)))) == 2
    )
    assert [path.read_text() for path in reports] == ["", ""]


def test_wrong_use_touches_no_other_file(tmp_path):
    (kept := tmp_path / "kept").write_text("mine")
    assert run(["stack", "--junit", str(kept)]) == 2
    assert run(["check", "--junit", str(kept), "--help"]) == 0
    assert run(["check", "--junit", str(tmp_path / "new"), "--policy", str(kept), "--jsno"]) == 2
    assert (kept.read_text(), (tmp_path / "new").exists()) == ("mine", False)
