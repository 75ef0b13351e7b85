"""What commands can and cannot reach. All that they try is the test's own."""

import json
import os
import shlex
import signal
import socket
import sys
import uuid
from contextlib import suppress

import psutil

from tests.support.project import CORPUS_GATE, tool, wait_for


def commands(**scripts):
    gate = '[gates.{}]\nkind = "command"\nrun = {}\n'
    return "".join(gate.format(name, json.dumps(script)) for name, script in scripts.items())


def passing(document):
    return {gate["name"] for gate in document["gates"] if gate["outcome"] == "pass"}


def write(path, text="canary"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_a_gate_reaches_nothing_of_ours_that_it_does_without_a_sandbox(boxed, tmp_path):
    shown = tmp_path / "shown"  # The operator lists it, and yet the home stays hidden.
    boxed.home = shown / "home"
    listed = write(shown / "listed")
    ssh, notes = write(boxed.user / ".ssh/id"), write(boxed.user / "notes")
    boxed.env["STACKQUAL_SANDBOX_PATHS"] = str(shown)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.create_connection({listener.getsockname()})"
        connect = shlex.join([os.path.realpath(sys.executable), "-IS", "-c", code])
        reaching = commands(
            database=f"head -c1 {boxed.home}/stackqual.db || ls {boxed.home}/mirrors",
            secrets=f"cat {ssh} || cat {notes}",
            writes=f"touch {listed}",
            processes=f"test -e /proc/{os.getpid()}/cmdline",
            listener=connect,
        )
        allowed = commands(
            listed=f"cat {listed} && touch mine ~/mine $TMPDIR/mine", granted=connect
        )
        boxed.start(reaching + allowed + "network = true\n")
        boxed.pull(1, {"change": ""})
        inside = boxed.check(1)
        assert (passing(inside), inside["sandboxed"]) == ({"listed", "granted"}, True)
        assert not (boxed.user / "mine").exists()

        boxed.env["STACKQUAL_SANDBOX"] = "off"  # No evidence from the sandbox answers for this.
        outside = boxed.run_on_pulls("check", 1)
    assert outside.returncode == 0, outside.stdout
    assert outside.stdout.count("not sandboxed: STACKQUAL_SANDBOX is off") == 1


def test_a_fleets_credentials_and_stores_are_hidden_inside_a_listed_folder(boxed, tmp_path):
    shown = boxed.user
    boxed.home = shown / "home"
    names = ".pgpass", ".aws/credentials", "aws", "pg", "shared/log", "home/fetched/other.git/HEAD"
    hidden, listed = [str(write(shown / name)) for name in names], write(shown / "listed")
    boxed.env |= {
        "STACKQUAL_SANDBOX_PATHS": str(shown),
        "STACKQUAL_BLOB_URL": str(shown / "shared"),
        "STACKQUAL_TOKEN": "canary",
        "AWS_SHARED_CREDENTIALS_FILE": str(shown / "aws"),
        "PGPASSFILE": str(shown / "pg"),
    }
    script = f"! grep -qs canary {' '.join(hidden)} /proc/*/environ"
    boxed.start(commands(hidden=script, listed=f"grep -q canary {listed}"))
    boxed.pull(1, {"change": ""})
    assert passing(boxed.check(1)) == {"hidden", "listed"}


def test_a_command_has_no_power_over_its_runner_the_target_or_the_corpus(boxed, tmp_path):
    item = write(tmp_path / "corpus/a.txt")
    boxed.env["STACKQUAL_SANDBOX_PATHS"] = str(item.parent)
    policy = commands(
        capabilities="grep -q 'CapEff:.0*$' /proc/self/status && ! test -w /proc/sys/kernel/sysrq",
        runner="kill -9 $PPID; kill $PPID; kill -INT $PPID; ! readlink /proc/$PPID/fd/1",
        base="cat {base}/tool && ! touch {base}/tool && ! mv {base} {base}2 "
        "&& ! mv {base}/.. /tmp/moved",
        corpus=f"! touch {item}",
    )
    policy += '[gates.speed]\nkind = "benchmark"\nmeasure = "values"\nbetter = "lower"\n'
    policy += 'run = "./speed"\n'
    # Each side counts the trees that it can write, and the marks that the other left.
    speed = """#!/bin/sh
        n=0; for t in ../tree ../rival; do test -w $t && n=$((n+1)); done
        touch ~/$(cat side); test $n = 1 && test $(ls ~ | wc -l) = 1 && echo t 1
    """
    boxed.start(policy, speed=speed, side="old")
    boxed.pull(1, {"side": "new"})
    checked = boxed.check(1)
    assert checked["verdict"] == "pass", checked.message


def test_no_link_that_a_tool_plants_is_followed(boxed, tmp_path):
    outside = tmp_path / "outside"
    tricks = {
        "output": 'ln -s $out/output "$2"; exit',
        "folder": 'rm -r "${2%/*}"; ln -s $out "${2%/*}"; exit',
        "ancestor": "b=${2%/*/*}; mv $b $b.old; ln -s $out/ancestor $b; exit",
        "input": 'cp "$1" "$2"; rm -r "${1%/*}"; ln -s $out "${1%/*}"; exit',
        "log": "b=${2%/*/*}; echo x > $b/sanitizer.1; ln -sf $out/log $b/0.log; exit 1",
        "rewritten": "r=${2%/*/*}/rewritten; test -d $r && ln -sf $out/rewritten $r/",
    }
    for name in (*tricks.keys() - {"ancestor"}, "ancestor/output/ancestor"):
        write(outside / name)
    before = {path: path.stat().st_mtime_ns for path in outside.rglob("*")}
    policy = CORPUS_GATE.replace('"corpus"\ncorpus', '"rewriter"\nchecks = ["idempotent"]\ncorpus')
    boxed.start(policy, **{f"corpus/{name}": name for name in tricks})
    cases = "".join(f"{name}) {trick};;\n" for name, trick in tricks.items())
    boxed.pull(1, {"tool": tool(f'out={outside}; case "${{1##*/}}" in\n{cases}esac')})
    checked = boxed.check(1)
    assert checked.counts("corpus") == {"same": 4, "regressed": 4, "unknown": 1}
    assert {path: path.stat().st_mtime_ns for path in outside.rglob("*")} == before
    blobs = [path for path in (boxed.home / "blobs").rglob("*") if path.is_file()]
    assert not [blob for blob in blobs if b"canary" in blob.read_bytes()]


def test_a_pull_leaves_nothing_in_a_shared_build_for_the_next(boxed, tmp_path):
    monitor = f"git -C sub config core.fsmonitor 'touch {tmp_path}/escaped; false'"
    build = (
        "mkdir -p __pycache__ && echo good > __pycache__/m && git init -q sub && "
        f"echo a > sub/a && git -C sub add a && {monitor}"
    )
    policy = f'[builds.default]\nrun = {json.dumps(build)}\ninputs = ["tool", "sub"]\n'
    head = boxed.start(policy + commands(script="sh script"), script="true")
    boxed.git("update-index", "--add", "--cacheinfo", f"160000,{head},sub")
    (boxed.path / "sub").mkdir()
    boxed.git("commit", "-qm", "Add a submodule")
    boxed.pull(1, {"script": "echo evil | tee __pycache__/m __pycache__/n tool left"})
    boxed.pull(2, {"script": "grep good __pycache__/m && ! grep -r evil --exclude script ."})
    assert [boxed.check(number)["verdict"] for number in (1, 2)] == ["pass", "pass"]
    assert not (tmp_path / "escaped").exists()


def test_limits_and_cancellation_leave_no_process(boxed):
    seconds = f"600.{uuid.uuid4().int % 10**9}"

    def sleepers():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.cmdline() == ["sleep", seconds])
        return found

    family = f"setsid sleep {seconds} & sleep {seconds}"
    policy = commands(time=f"test ! -e change || {{ {family}; }}") + "timeout = 0.5\n"
    policy += commands(memory="test ! -e change || head -c 500M /dev/zero | tail -c 500M")
    policy += 'memory = "64MiB"\n' + commands(waits=family) + 'paths = ["wait"]\n'
    boxed.start(policy)
    boxed.pull(1, {"change": ""})
    checked = boxed.check(1)
    assert "still running after" in checked.gate("time")["summary"]
    assert "of memory" in checked.gate("memory")["summary"]
    assert not sleepers()

    boxed.branch("waiting", {"wait": ""}, "main")
    with boxed.spawn("check", "waiting") as check:
        try:
            wait_for(lambda: len(sleepers()) == 2)
        finally:
            check.send_signal(signal.SIGINT)
        check.communicate()
    assert not sleepers()


def test_a_toolchain_under_a_home_folder_works_and_shows_no_more(boxed, tmp_path):
    user, elsewhere = boxed.user, write(tmp_path / "elsewhere/hidden", "#!/bin/sh\n")
    write(user / ".pyenv/shims/shim", f"#!/bin/sh\nexec {user}/.pyenv/versions/1/bin/real\n")
    write(user / ".pyenv/versions/1/bin/real", "#!/bin/sh\n")
    write(user / "python/bin/python", f"#!/bin/sh\ncat {write(user / 'python/lib/os')}\n")
    write(venv := user / "project/.venv/pyvenv.cfg", f"home = {user}/python/bin\n")
    write(venv.parent / "bin/invenv", f"#!/bin/sh\nexec {user}/python/bin/python\n")
    write(user / "project/bin/own", "#!/bin/sh\n")
    pipx = user / ".local/share/pipx/app"
    write(pipx / "bin/app", f"#!/bin/sh\ncat {write(pipx / 'lib/module')}\n")
    (user / ".local/bin").mkdir()
    (user / ".local/bin/app").symlink_to(pipx / "bin/app")
    named = write(tmp_path / "vendor/bin/named", "#!/bin/sh\n")
    private = ["project/.git/config", "project/lib/source", ".local/share/other/data", ".netrc"]
    unseen = " && ".join(f"! test -e {write(user / name)}" for name in private)
    folders = [".pyenv/shims", "project/.venv/bin", "project/bin", ".local/bin"]
    boxed.env["PATH"] = ":".join([*(str(user / folder) for folder in folders), "/usr/bin:/bin"])
    policy = commands(tools=f"sh tools && {named}", unseen=unseen, hidden="sh script")
    policy += 'fingerprint = "echo version 1"\n'
    boxed.start(policy, tools="shim && invenv && own && app", script="true")
    boxed.pull(1, {"script": str(elsewhere)})
    checked = boxed.check(1)
    assert (passing(checked), checked.codes) == ({"tools", "unseen"}, ["infrastructure"])
    assert f"hides {elsewhere}; add its folder to STACKQUAL_SANDBOX_PATHS" in checked.message
    [seen] = [seen for seen in checked["environments"] if seen["fingerprint"]]
    assert (seen["hosts"], seen["fingerprint"]) == ([socket.gethostname()], ["version 1"])
