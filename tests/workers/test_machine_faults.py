"""What the machine does wrong is never a verdict, and what a tool does wrong harms nothing."""

import json
import os
import subprocess

import pytest

from tests.support.processes import FAMILY, alive
from tests.support.project import CORPUS_GATE, STACKQUAL, environment, tool


def check_on_small_disk(project, folder, filled):
    """The tool fills the disk, and can say nothing since its log is there too."""
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no mount namespace")
    project.start()
    fill = f'[ -e $MARKS/room ] || {{ cat /dev/zero >> "{filled}/junk"; exit 1; }}'
    project.branch("work", {"tool": tool(fill)})
    folder.mkdir(parents=True)
    mount = ["sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"', folder]
    return subprocess.run(
        [*private, *mount, *STACKQUAL, "check", "--json"],
        cwd=project.path,
        env=environment(project.home),
        capture_output=True,
        text=True,
    )


def test_a_disk_that_really_fills_is_not_the_change(project):
    done = check_on_small_disk(project, project.home / "scratch", "$TMPDIR")
    (reason,) = json.loads(done.stdout)["reasons"]
    assert (done.returncode, reason["code"]) == (3, "infrastructure")
    assert "the disk is full" in reason["message"]
    (project.marks / "room").touch()
    assert project.check().counts("corpus") == {"same": 3}


def test_with_no_room_for_the_database_the_check_stops(project):
    done = check_on_small_disk(project, project.home, project.home)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
    assert "disk is full" in done.stderr + done.stdout


def test_a_killed_runner_is_not_the_change(project):
    project.start()
    project.branch("work", {"tool": tool("[ -e $MARKS/calm ] || kill -KILL $PPID")})
    assert project.check().codes == ["infrastructure"]
    (project.marks / "calm").touch()
    assert project.check().counts("corpus") == {"same": 3}


def test_an_item_finds_nothing_of_the_one_before(project):
    project.start(CORPUS_GATE + "jobs = 1")
    litter = f"""
        here=$(dirname "$2")
        [ -z "$(ls -A "$here")" ] && [ "$(find "${{1%/corpus/*}}" ! -type d)" = "$1" ] || exit 9
        [ ! -s "$here/../0.log" ] && [ ! -e "$here/../deep" ] || exit 9
        for pid in $(cat $MARKS/pids); do kill -0 $pid && exit 9; done 2>/dev/null
        {FAMILY}
        echo noise; touch "$here/extra" "$1.bak"
        mkdir -p "$here/../deep/er"; chmod 0 "$here/../deep"
        grep -q beta "$1" && {{ cp "$1" "$2"; rm -r "$here/../input"; ln -s $MARKS "$here/../input"; exit; }}
    """  # noqa: E501
    project.branch("work", {"tool": tool(litter)})
    assert project.check().counts("corpus") == {"same": 3}
    assert (alive(project), os.listdir(project.marks)) == ([], ["pids"])


def test_a_killed_runner_leaves_no_process(project):
    project.start()
    once = f"if mkdir $MARKS/once; then {FAMILY} kill -KILL $PPID; wait; fi"
    project.branch("work", {"tool": tool(once)})
    assert project.check().counts("corpus") == {"same": 3}
    assert (len(project.marked("pids")), alive(project)) == (4, [])


def test_each_item_has_a_temporary_folder_of_its_own(project):
    body = """mkdir "$TMPDIR/fixed" || exit 1; echo "$TMPDIR" > "$2"
              grep -q beta "$1" && rm -r "$TMPDIR"; exit 0"""
    project.start(CORPUS_GATE + "jobs = 1", tool=tool(body))
    project.branch("work", {"README": "x"})
    assert project.check().counts("corpus") == {"same": 3}


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (tool('no-such-tool "$1" || exit 1'), "infrastructure"),
        ('#!/bin/sh\nno-such-tool "$1" | cat > "$2"\n', "infrastructure"),
        ("#!/usr/bin/no-such-tool\n", "infrastructure"),
        (tool("no-such-tool; echo 'error: bad opcode'; exit 1"), "gate_failed"),
        ("#!/bin/sh\r\n", "gate_failed"),
    ],
)
def test_a_script_that_lacks_a_system_tool_is_not_the_change(project, script, code):
    project.start(CORPUS_GATE + 'only = ["a.txt"]')
    project.branch("work", {"tool": script})
    document = project.check()
    assert document.codes == [code]
    assert ("no-such-tool is not installed" in document.message) == (code == "infrastructure")
