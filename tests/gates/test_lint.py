"""Which of a linter's errors a pull answers for. Real commands run on real trees, in process."""

import os
import random
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from stackqual.core.observations import Observation, Status
from stackqual.core.policy_fields import Limits
from stackqual.core.reasons import Reason
from stackqual.gates.command import CommandGate
from stackqual.gates.lint import Linter, LintReader, compare_errors
from stackqual.gates.runs import Ending
from stackqual.gates.task import TaskContext
from stackqual.git.mirror import Mirror
from stackqual.git.sources import MirrorSources
from tests.support.repos import Repo

PATH = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
EACH = """awk '/BAD/ { print FILENAME ":" FNR ": error: bad"; n++ } END { exit !!n }' {changed}"""
FIRST = EACH.replace("n++", "n++; exit")
OLD = "one\ntwo\nBAD apple\nthree\nfour\nfive\n"


class Runner:
    def run(self, launch, mounts):
        with launch.stderr.open("wb") as log:
            done = subprocess.run(
                launch.argv, cwd=launch.cwd, env=launch.env, stdout=log, stderr=log, check=False
            )
        return Ending(done.returncode)


@pytest.fixture
def lint(tmp_path):
    """The reasons' codes and the new errors' places, for a command that fails on both sides."""
    repo = Repo(tmp_path / "repo")

    def observe(command, baseline, tree, files):
        changed = tuple(name for name, text in files.items() if text and not name.endswith(".x"))
        sources = MirrorSources(Mirror(repo.path / ".git"))
        env, trees = {"PATH": PATH, "HOME": str(tmp_path)}, {"tree": str(repo.path)}
        context = TaskContext(
            Runner(), None, Limits(), env, tmp_path / "bench", trees, lambda: sources
        )
        context.folder.mkdir(exist_ok=True)
        context.changed = changed
        recipe = SimpleNamespace(given={"baseline": baseline, "tree": tree})
        run = CommandGate(kind="command", run=command).execute(recipe, None, context)
        assert not run.ok
        assert not repo.git("status", "--porcelain", "--untracked-files=no")
        return run

    def lint(command, before, after):
        before, after = ({"a": side} if isinstance(side, str) else side for side in (before, after))
        baseline = repo.commit(before)
        old = observe(command, baseline, baseline, before)
        new = observe(command, baseline, repo.commit(after), before | after)
        lint.result = result = compare_errors(CONTEXT, [old, old], [new, new])
        places = [item.path for item in result.items if item.transition == "regressed"]
        return places or [reason.code for reason in result.reasons]

    return lint


CONTEXT = SimpleNamespace(
    name="lint",
    reason=lambda code, message, step: Reason(code=code, message=message, next_step=step),
)


@pytest.mark.parametrize("command", [EACH, "! grep -l BAD {changed}", "true; ! grep BAD {changed}"])
@pytest.mark.parametrize(
    ("after", "new"),
    [
        ("zero\n\n" + OLD, []),
        (OLD.replace("BAD apple\n", "above\nBAD apple\nbelow\n"), []),
        ("four\nfive\nmore\none\ntwo\nBAD apple\nthree\n", []),
        ({"a": None, "b": OLD + "six\n"}, []),
        ({"a": "one\nfour\nfive\n", "b": "two\nBAD apple\nthree\n"}, []),
        (OLD + "BAD pear\n", ["a:7"]),
        (OLD + "BAD apple\n", ["a:7"]),
        (OLD.replace("BAD apple\n", "BAD apple\n" * 2), ["a:4"]),
        (OLD.replace("BAD", "good") + "BAD pear\n", ["a:7"]),
        (OLD.replace("BAD apple\n", "") + "BAD apple\n", ["a:6"]),
        (OLD.replace("BAD apple\nthree", "apple\nBAD three"), ["a:4"]),
        ({"b": OLD}, ["b:3"]),
        ({"a": OLD.replace("BAD apple\n", ""), "b": "other\nBAD apple\nthree\n"}, ["b:2"]),
    ],
)
def test_only_new_errors_count(lint, command, after, new):
    assert lint(command, OLD, after) == new


def test_an_old_error_is_named_and_may_stay_on_an_edited_line(lint):
    assert lint(EACH, OLD, "zero\n" + OLD.replace("apple", "apples")) == []
    assert [(note.code, note.files) for note in lint.result.notes] == [("still_failing", ("a:4",))]


@pytest.mark.parametrize(
    "command",
    [
        FIRST,
        f"{EACH} | head -1 | grep . && exit 1; true",
        f"{EACH} && ! grep -Hn WORSE {{changed}}",
    ],
)
@pytest.mark.parametrize(
    ("after", "place"), [(OLD + "BAD WORSE\n", "a:7"), ({"b": "BAD WORSE\n"}, "b:1")]
)
def test_a_linter_that_stops_early_hides_nothing(lint, command, after, place):
    assert lint(command, OLD, OLD + "fine\n") == []
    assert lint(command, OLD, after) != []
    assert f"{place}: error: bad" in lint.result.reasons[0].message


def test_a_later_step_is_reached(lint):
    command = f"{EACH} && ! grep -Hn WORSE {{changed}}"
    assert lint(command, OLD, OLD + "WORSE\n") == ["baseline_broken"]
    assert "a:7: WORSE" in lint.result.reasons[0].message


def test_an_error_that_fixing_another_reveals_is_not_blamed(lint):
    old = OLD + "BAD pear\n"
    assert lint(FIRST, old, old.replace("BAD apple", "apple")) == ["baseline_broken"]


@pytest.mark.parametrize(
    "command",
    [
        "false {changed}",
        "echo 2 problems in {changed}; false",
        f"{EACH}; kill -SEGV $$",
        f"{EACH}; echo Traceback; false",
        "true; ! grep -l BAD {changed}",
    ],
)
def test_what_cannot_be_compared_is_never_a_pass(lint, command):
    assert lint(command, OLD, OLD + "six\n") == ["baseline_broken"]


def test_a_warning_counts_only_if_it_fails_the_command(lint):
    warns = (
        """awk '/ODD/ { print FILENAME ":" FNR ": warning: odd"; n++ } END { exit n }' {changed}"""
    )
    assert lint(f"{warns}; {EACH}", OLD, OLD + "ODD\n") == []
    assert lint(f"{warns}; s=$?; {EACH} && exit $s", OLD, OLD + "ODD\n") == ["a:7"]


def test_a_link_that_the_command_leaves_is_not_written_through(lint, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a").write_text(OLD)
    command = f"{EACH}; s=$?; test -L d || {{ mv d e; ln -s {outside} d; }}; exit $s"
    with pytest.raises(AssertionError, match="d/a"):
        lint(command, {"d/a": OLD}, {})
    assert (outside / "a").stat().st_mtime_ns < (tmp_path / "bench/0.log").stat().st_mtime_ns


def test_an_error_that_one_run_of_the_baseline_lacks_is_not_excused():
    def run(*lines):
        errors = [["a", n, "bad", False, "w", 0, "", [], "a", [n], False, False] for n in lines]
        return Observation(Status.FAILED, detail={"errors": errors, "doubt": None})

    assert compare_errors(CONTEXT, [run(1, 2), run(2, 1)], [run(1, 2)] * 2).outcome == "pass"
    assert compare_errors(CONTEXT, [run(1, 2), run(1)], [run(1, 2)] * 2).reasons[0].code == "flaky"


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_are_blamed_for_exactly_their_own_errors(lint, seed):
    rng = random.Random(seed)

    def line(share):
        return f"{'BAD ' * (rng.random() < share)}{rng.getrandbits(96):x}\n"

    before = ["BAD first\n", *(line(0.3) for _ in range(30))]
    after = before[:1] + [
        one
        for old in before[1:]
        for one in rng.choice([[old]] * 4 + [[], [line(0.1)], [old, line(0.1)]])
    ]
    new = [f"a:{n}" for n, one in enumerate(after, 1) if "BAD" in one and one not in before]
    assert lint(EACH, "".join(before), "".join(after)) == new


PYTHON = "import os\n\n\ndef f(x: int) -> str:\n    y=x\n    return y\n"
GOOD, BAD = (
    "\n\ndef g() -> int:\n    return 1\n",
    "\n\ndef g() -> int:\n    z=''\n    return z + w\n",
)
C = "int f(int x) {\n  if (x)\n    return  1;\n  return 0;\n}\n"
TIDY = "clang-tidy --checks=-*,readability-braces-* --warnings-as-errors=* {changed} --"
SHELL = "#!/bin/sh\nif true; then\n\techo $1\nfi\n"
TOOLS = [
    ("ruff check --isolated -n {changed}", "a.py", PYTHON, GOOD, BAD),
    ("ruff check --isolated -n --output-format concise {changed}", "a.py", PYTHON, GOOD, BAD),
    ("ruff format --isolated -n --check {changed}", "a.py", PYTHON, GOOD, BAD),
    ("flake8 {changed}", "a.py", PYTHON, GOOD, BAD),
    ("black --check {changed}", "a.py", PYTHON, GOOD, BAD),
    ("pylint -d C {changed}", "a.py", PYTHON, GOOD, BAD),
    ("mypy {changed}", "a.py", PYTHON, GOOD, BAD),
    ("clang-format -n -Werror {changed}", "a.c", C, "int g;\n", C.replace("f(int", "g(int")),
    (TIDY, "a.c", C, "int g;\n", C.replace("f(int", "g(int")),
    ("shellcheck {changed}", "a.sh", SHELL, 'echo "$1"\n', "echo $1\n"),
    ("shellcheck -f gcc {changed}", "a.sh", SHELL, 'echo "$1"\n', "echo $1\n"),
]


@pytest.mark.parametrize(
    ("command", "name", "old", "good", "bad"), TOOLS, ids=[t[0] for t in TOOLS]
)
def test_real_linters(lint, monkeypatch, command, name, old, good, bad):
    if not shutil.which(tool := command.split()[0], path=PATH):
        pytest.skip(f"{tool} is not installed")
    # These tools list every error, so they need no slow reruns.
    monkeypatch.setattr("stackqual.gates.lint.MAX_RERUNS", 0)
    comment = {"py": "# New.\n", "c": "// New.\n", "sh": "#!/bin/sh\n"}[name[2:]]
    assert lint(command, {name: old}, {name: None, f"b{name}": comment + old + good}) == []
    places = lint(command, {name: old, f"b{name}": None}, {name: old + bad})
    assert places
    assert all(int(place.partition(":")[2]) > old.count("\n") for place in places)


@pytest.mark.parametrize(
    ("command", "status", "printed", "whole"),
    [
        ("python3 -m mypy {changed}", 1, "Found 1 error in 1 file (checked 1 source file)", True),
        ("mypy {changed}", 1, "a.py:3: error: Incompatible return value type", True),
        ("npx eslint {changed}", 1, "  1:5  error  Parsing error: Unexpected token", False),
        ("mypy {changed}", 2, "Found 1 error in 1 file (errors prevented further checking)", False),
        ("mypy {changed}", 1, "Found 2 errors in 1 file (checked 1 source file)", False),
        ("mypy {changed}", 1, "a.py: error: Duplicate module", False),
        ("flake8 {changed}", 1, "a.py:1:6: E999 SyntaxError: invalid syntax", False),
        ("flake8 {changed}", 1, "Traceback (most recent call last):", False),
        (("/usr/bin/clang-format-19", "-n", "{changed}"), 1, "", True),
        ("clang-format --ferror-limit=1 {changed}", 1, "", False),
        ("clang-tidy --checks='a;b' {changed}", 1, "", True),
        ("clang-tidy {changed}", 1, "Error while processing /a.c.", False),
        ("shellcheck {changed}", 1, "^-- SC1072 (error): Expected 'then'.", False),
        ("ruff check {changed} && mypy {changed}", 1, "", False),
        ("tools/ruff {changed}", 1, "", False),
    ],
)
def test_a_known_tool_is_believed_only_if_it_reached_its_end(command, status, printed, whole):
    assert Linter.of(command).listed_all(status, printed, 1) is whole


@pytest.mark.parametrize(
    "printed",
    [
        "/tree/a.js\r\n  2:5  error  no var\r\n\r\n1 problem",
        "12:30:45: starting\n./a.js:2:5: error  no var",
        "error no var\n --> a.js:2:5\n  |",
    ],
)
def test_the_usual_layouts_are_read(printed):
    reader = LintReader("/tree", {"a.js"}, ["a.js"], lambda path: [], any_file=False)
    assert reader.diagnostics(printed) == [("a.js", 2, 5, "error no var")]
