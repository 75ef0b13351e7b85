"""Output on a real terminal, into a pipe, and to a reader who has gone."""

import os
import pty
import select
from contextlib import suppress

import pytest

from tests.support.forked import fork
from tests.support.project import Project, environment, tool


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("streams"))
    project.start()
    project.branch("work", {"tool": tool("printf '\\033[31mno' >&2; exit 1")})
    return project


def variables(project, **more):
    inherited = {k: v for k, v in environment(project.home).items() if k != "NO_COLOR"}
    return inherited | {"TERM": "xterm-256color", "STACKQUAL_SLOT": "1", **more}


def on_a_terminal(project, *arguments, **more):
    ours, theirs = pty.openpty()
    process = fork(arguments, project.path, variables(project, **more), [os.ttyname(theirs)] * 3)
    shown = b""
    with suppress(OSError):
        while (alive := process.is_alive()) or select.select([ours], [], [], 0.05)[0]:
            if not alive or select.select([ours], [], [], 0.05)[0]:
                shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    return shown.decode()


def test_a_terminal_gets_colour(failing):
    assert "\x1b[1;31mFAIL" in on_a_terminal(failing, "check")


@pytest.mark.parametrize("plain", [{"NO_COLOR": "1", "FORCE_COLOR": "1"}, {"TERM": "dumb"}])
def test_a_plain_terminal_gets_no_escape(failing, plain):
    for arguments, parts in {
        ("check",): ("warning: STACKQUAL_SLOT", "work corpus: fail", "Verdict: FAIL"),
        ("check", "--help"): ("Examples:",),
        ("chek",): ("error: ",),
    }.items():
        shown = on_a_terminal(failing, *arguments, **plain)
        assert "\x1b" not in shown
        assert [part for part in parts if part not in shown] == []


def test_a_file_gets_no_escape_even_where_colour_is_forced(failing, tmp_path):
    streams = [os.devnull, tmp_path / "out", tmp_path / "out"]
    fork(["check"], failing.path, variables(failing, FORCE_COLOR="1"), streams).join()
    written = (tmp_path / "out").read_text()
    assert ("\x1b" in written, written.endswith("Verdict: FAIL\n")) == (False, True)
    assert " \n" not in written + failing.run("stack").stdout


@pytest.mark.parametrize(("arguments", "code"), [(["check"], 1), (["--help"], 0), (["chek"], 2)])
def test_a_reader_who_has_gone_changes_no_exit_code(failing, arguments, code):
    reader, writer = os.pipe()
    os.close(reader)
    with failing.spawn(*arguments, stdout=writer, stderr=writer) as process:
        os.close(writer)
    assert process.returncode == code


def test_a_result_that_cannot_be_written_is_no_success(failing, tmp_path):
    streams = [os.devnull, "/dev/full", tmp_path / "errors"]
    process = fork(["stack", "--json"], failing.path, environment(failing.home), streams)
    process.join()
    said = "error: standard output: No space left on device.\n"
    assert (process.exitcode, streams[2].read_text()) == (3, said)
