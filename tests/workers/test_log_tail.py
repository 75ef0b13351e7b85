"""The tail of a log that a command is still writing, and may tamper with."""

import os
from types import SimpleNamespace

import pytest

from stackqual_workers.scratch import TAIL_LINES, log_tail, read_end


@pytest.fixture
def log(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run" / "0.log"


def tail_of(home, *logs):
    sent = [([f"{home}/trees/1/tool", f"{log.parent}/input"], str(log)) for log in logs]
    process = SimpleNamespace(running_commands=lambda: sent)
    runner = SimpleNamespace(process=process, trees={"tree": home / "trees/1"}, layout=None)
    return log_tail([runner], home)


def test_it_reads_as_a_terminal_would_show_it(log, tmp_path):
    assert tail_of(tmp_path, log) is None
    log.write_bytes(f"1%\r100%\r\n\x1b[31m{tmp_path}/trees/1/a.c\0: bad\x1b[0m ".encode() + b"\xff")
    (quiet := log.with_name("1.log")).touch()
    assert tail_of(tmp_path, log, quiet).split("\n") == [
        "$ {tree}/tool {scratch}/input",
        "100%",
        "{tree}/a.c: bad \ufffd",
    ]


def test_it_is_bounded(log, tmp_path):
    log.write_text("".join(f"line {n}\n" for n in range(50_000)))
    lines = tail_of(tmp_path, log).split("\n")
    assert (len(lines), lines[-1]) == (1 + TAIL_LINES, "line 49999")
    log.write_text("x" * 100_000)
    assert 400 < len(tail_of(tmp_path, log)) < 500


@pytest.mark.parametrize("swap", ["link", "hard link", "pipe", "folder"])
def test_it_follows_no_link_and_waits_on_no_pipe(log, tmp_path, swap):
    (other := tmp_path / "other").mkdir()
    (secret := other / log.name).write_text("secret")
    assert read_end(str(secret)) == b"secret"
    match swap:
        case "link":
            log.symlink_to(secret)
        case "hard link":
            log.hardlink_to(secret)
        case "pipe":
            os.mkfifo(log)
        case "folder":
            log.parent.rmdir()
            log.parent.symlink_to(other)
    assert read_end(str(log)) == b""
