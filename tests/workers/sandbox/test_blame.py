"""What the sandbox keeps from a command is the machine's fault, not a failure of either side."""

import os

import pytest

from stackqual.core.policy_fields import Limits
from stackqual.gates.runs import Ending, Run, Tools
from stackqual.settings import Settings
from stackqual_workers.sandbox.bubblewrap import Layout, View
from tests.support.project import tool


@pytest.fixture
def fault(tmp_path):
    """What a command's log is blamed on. In it, @ stands for a folder that the sandbox hides."""
    settings, env = Settings(home=tmp_path / "home"), {"PATH": os.defpath}
    (scratch := settings.home / "scratch").mkdir(parents=True)
    (tmp_path / "my data").mkdir()
    for name in ("table", "my data/table", "home/stackqual.db"):
        (tmp_path / name).touch()
    layout = Layout(settings, View(), env, scratch, tmp_path / "private")

    def blamed(said, exit=1, sandbox=layout, **limits):
        (log := scratch / "log").write_text(said.replace("@", str(tmp_path)))
        tools = Tools(os.defpath, str(scratch), (str(scratch),), sandbox)
        found = Run(Ending(exit), Limits(**limits), log, log).machine_fault(("./tool",), tools)
        return found and found.replace(str(tmp_path), "@").partition(";")[0]

    return blamed


@pytest.mark.parametrize(
    ("said", "path"),
    [
        ("cat: @/table: No such file or directory\ngiving up", "@/table"),
        (
            "FileNotFoundError: [Errno 2] No such file or directory: '@/my data/table'",
            "@/my data/table",
        ),
        ("./tool: 2: @/my data/table: not found", "@/my data/table"),
        ("/bin/sh: 1: cannot open @/table for reading", "@/table"),
        ("error: could not find @/my data.", "@/my data"),
    ],
)
def test_a_hidden_file_is_named(fault, said, path):
    assert fault(said) == f"the sandbox hides {path}"
    assert (fault(said, exit=0), fault(said, sandbox=None)) == (None, None)


@pytest.mark.parametrize(
    "said",
    [
        "cat: @/nowhere: No such file or directory",
        "cat: @/home/stackqual.db: No such file or directory",
        "@/table is wrong",
        "cannot open /dev/null, /proc/1/status, /usr/bin/env, /tmp, /etc or / today",
        "Could not resolve host\nx.c:1: error: no y",
    ],
)
def test_what_listing_would_not_fix_is_the_commands_own_failure(fault, said):
    assert fault(said) is None


def test_a_network_that_was_not_granted_is_named(fault):
    said = "fetching\nOSError: [Errno 101] Network is unreachable\n"
    assert (fault(said), fault(said, network=True)) == ("the sandbox has no network", None)


def test_a_hidden_file_does_not_cover_for_a_regression(boxed, tmp_path):
    (table := tmp_path / "data/table").parent.mkdir()
    table.touch()
    reads = f'grep -q alpha "$1" && {{ cat {table} || exit 1; %s }}'
    boxed.start(tool=tool(reads % ""))
    boxed.branch("work", {"tool": tool(reads % "exit 1;")})
    assert boxed.check().codes == ["infrastructure"]
    boxed.env["STACKQUAL_SANDBOX_PATHS"] = str(table.parent)
    assert boxed.check().counts("corpus") == {"same": 2, "regressed": 1}


def test_a_hidden_file_is_found_in_a_test_report_too(boxed, tmp_path):
    (table := tmp_path / "table").touch()
    failure = f'<failure message="cannot open {table}"/>'
    report = f'<testsuite><testcase name="a"/><testcase name="b">{failure}</testcase></testsuite>'
    boxed.start('[gates.unit]\nkind = "tests"\nrun = "cp report {output}; exit 1"', report=report)
    boxed.branch("work", {"README": "x"})
    checked = boxed.check()
    assert (checked.codes, f"hides {table};" in checked.message) == (["infrastructure"], True)
