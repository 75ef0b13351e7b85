"""Which line of a failed command's log is given as its cause."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackqual.gates.causes import cause_in, cause_in_file
from tests.support.programs import program

WARNING = """\
t.c:2:20: warning: unused variable 'error' [-Wunused-variable]
    2 | int error; puts("error: failed");
      |     ^~~~~
"""
WHY = "add(2, 3) gave 6, not 5"
FAILING = f"#!/bin/sh\necho starting\necho '{WHY}'\nexit 1\n"
RULE = "\u2015" * 78
LOGS = {
    "a recipe's last words": (
        f"cc -o t t.c\n{WARNING}./t\n{WHY}\nmake: *** [Makefile:21: test] Error 1\n",
        WHY,
    ),
    "a message after a caret": (
        "t.c:6: ASSERT(2, f().a);\n                    ^ not an lvalue\n",
        "t.c:6: ASSERT(2, f().a); not an lvalue",
    ),
    "a silent recipe": (
        "make: *** [Makefile:21: test] Error 1\n",
        "make: *** [Makefile:21: test] Error 1",
    ),
    "the first of a compiler's errors": (
        f"{WARNING}t.c:3:1: error: no y\nt.c:4:1: error: no z\nmake: *** [Makefile:3: t] Error 1\n",
        "t.c:3:1: error: no y",
    ),
    "an error that Make ignored": (
        "rm: error: no old\nmake: [Makefile:2: clean] Error 1 (ignored)\n"
        f"{WHY}\nmake: *** [Makefile:5: test] Error 1\n",
        WHY,
    ),
    "a linker's temporary file": (
        "/stackqual/job/tmp/ccJFKZLM.o:t.c:(.text+0x9): undefined reference to `add'\n"
        "collect2: error: ld returned 1 exit status\n",
        "t.c:(.text+0x9): undefined reference to `add'",
    ),
    "Ninja's failed step": (
        "[1/2] Compiling t.o\nFAILED: t.o\ncc -Werror -c t.c\nt.c:2:35: error: no y\n"
        "ninja: build stopped: subcommand failed.\n",
        "t.c:2:35: error: no y",
    ),
    "rustc's place": (
        "error[E0425]: cannot find value `c`\n --> src/lib.rs:2:32\n  |\n"
        "error: could not compile `w` (lib) due to 1 previous error\n",
        "src/lib.rs:2:32: error[E0425]: cannot find value `c`",
    ),
    "a missing package of configure's": (
        "checking for nope... no\nconfigure: error: Package requirements were not met:\n\n"
        "Package 'nope' not found\n\nConsider adjusting PKG_CONFIG_PATH.\n",
        "configure: error: Package requirements were not met: Package 'nope' not found",
    ),
    "a test of Meson's": (
        f"1/1 adds FAIL  0.01s   exit status 1\n>>> MALLOC_PERTURB_=4 ./t\n{RULE[:37]} \u2700  "
        f"{RULE[:37]}\n{WHY}\n{RULE}\n\nSummary of Failures:\n\n"
        "1/1 adds FAIL  0.01s   exit status 1\n\nFull log written to testlog.txt\n",
        f"adds FAIL exit status 1: {WHY}",
    ),
    "a test of automake's": (
        f"PASS: s\nFAIL: t\n=====\n   w 1: ./test-suite.log\n=====\n\nFAIL: t\n=======\n\n{WHY}\n"
        "FAIL t (exit status: 1)\n\nSee ./test-suite.log\nmake: *** [Makefile:9: check] Error 1\n",
        f"FAIL: t: {WHY}",
    ),
    "a test whose output automake kept back": (
        "FAIL: t\n=====\nTestsuite summary for w 1\n=====\n# FAIL:  1\nSee ./test-suite.log\n"
        "make: *** [Makefile:9: check] Error 1\n",
        "FAIL: t",
    ),
    "an exception that was caught": (
        "Traceback (most recent call last):\n  File \"a.py\", line 2\nKeyError: 'x'\n\n"
        "During handling of the above exception, another exception occurred:\n\n"
        'Traceback (most recent call last):\n  File "a.py", line 4\nValueError: no x\n',
        "ValueError: no x",
    ),
}
FORMS = {
    "plain": lambda log: log,
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "bom": lambda log: f"\ufeff{log}",
    "colour": lambda log: "".join(f"\x1b[1m{line}\x1b[0m\n" for line in log.splitlines()),
    "no last newline": str.rstrip,
    "blank lines": lambda log: f"\n\n{log}\n\n",
}


def cause_of(folder, files, script):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    with (folder / "log").open("wb") as log:
        done = subprocess.run(["sh", "-c", script], cwd=folder, stdout=log, stderr=log)
    assert done.returncode
    return cause_in_file(folder / "log").text


@pytest.mark.parametrize("name", LOGS)
def test_the_cause_is_the_same_however_the_log_is_written(name):
    log, expected = LOGS[name]
    found = {form: cause_in(written(log).encode()).text for form, written in FORMS.items()}
    assert found == dict.fromkeys(FORMS, expected)


def test_cargo_gives_the_failing_test_and_not_a_warning(tmp_path):
    files = {
        "Cargo.toml": '[package]\nname = "w"\nversion = "0.1.0"\n',
        "src/lib.rs": 'fn idle() { let error = "failed"; }\n#[test] fn adds() { assert_eq!(6, 5) }',
    }
    cause = cause_of(tmp_path, files, f"{program('cargo', 'cargo')} test --offline --lib")
    assert cause.startswith("thread 'adds' panicked at ")
    assert "left == right" in cause


def test_make_gives_the_line_above_its_own(tmp_path):
    files = {"Makefile": "test:\n\t./t\n", "t": FAILING}
    assert cause_of(tmp_path, files, f"{program('make', 'make')} test") == WHY


def test_cmake_gives_the_missing_file(tmp_path):
    files = {"CMakeLists.txt": "project(w C)\nadd_library(z vendor/zlib/z.c)\n"}
    cause = cause_of(tmp_path, files, f"{program('cmake', 'cmake')} -B build")
    assert cause.endswith("(add_library): Cannot find source file: vendor/zlib/z.c")


@pytest.mark.parametrize(
    ("option", "expected"), [("--output-on-failure", f"adds Failed: {WHY}"), ("", "adds Failed")]
)
def test_ctest_gives_the_test_and_only_its_own_words(tmp_path, option, expected):
    files = {"CTestTestfile.cmake": "add_test(adds ./t)\nadd_test(next echo hi)\n", "t": FAILING}
    assert cause_of(tmp_path, files, f"{program('ctest', 'cmake')} {option}") == expected


@pytest.mark.parametrize("importer", ["test_a.py", "conftest.py"])
def test_pytest_gives_the_missing_module(tmp_path, importer):
    script = f"{sys.executable} -m pytest --disable-plugin-autoload"
    cause = cause_of(tmp_path, {importer: "import nope\n"}, script)
    assert cause.endswith("ModuleNotFoundError: No module named 'nope'")


def test_an_error_in_the_middle_of_a_long_log_is_found():
    half = f"[ 50%] Building t.o\n{WARNING}".encode() * 5000
    cause = cause_in(half + b"a.c:1:1: error: no y\n" + half + b"make: *** [all] Error 2\n")
    assert (cause.text, cause.offset) == ("a.c:1:1: error: no y", len(half))


def test_a_log_with_no_error_gives_a_guess_or_nothing():
    assert cause_in(b"one\ntwo\n").guessed
    assert cause_in(b"\n \n") is None
    assert cause_in(WARNING.encode()) is None


_LINES = sorted({line.encode() for log, _ in LOGS.values() for line in log.splitlines()})


@given(st.lists(st.sampled_from(_LINES) | st.binary(max_size=20), max_size=30))
def test_any_log_gives_one_short_line_that_starts_at_a_line(lines):
    log = b"\n".join(lines)
    if cause := cause_in(log):
        assert len(cause.text) <= 400
        assert "\n" not in cause.text
        assert cause.offset == 0 or log[cause.offset - 1] in b"\r\n"
