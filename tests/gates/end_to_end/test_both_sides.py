"""What fails on both sides is named, and hides neither a break nor the loss of most of a gate."""

import sys

import pytest

from tests.gates.end_to_end.test_suites import FAILS, GATE, SKIPS, check, start
from tests.support.project import CORPUS_GATE, tool

TWENTY = {f"corpus/k{n}.txt": f"kernel {n}\n" for n in range(17)}
UNLICENSED = 'case "$1" in {}) echo "error: no licence for $1"; exit 2;; esac'
EXPECTED = """
[[gates.corpus.expected]]
paths = ["k*.txt"]
status = "failed"
reason = "They need a licence."
"""


def harmless(project):
    project.pull(len(project.pulls) + 1, {"README": f"hello {len(project.pulls)}"})
    return project.check(len(project.pulls))


def test_a_corpus_that_mostly_fails_is_inconclusive_until_the_policy_expects_that(project):
    project.start(tool=tool(UNLICENSED.format("*/k*.txt|*/b.txt")), **TWENTY)
    document = harmless(project)
    assert (document.exit, document.codes) == (3, ["mostly_failing"])
    assert "18 of 20 items are ok on neither side" in document.message
    assert "Cause: error: no licence for" in document.message
    printed = project.run_on_pulls("check", 1).stdout
    assert ("mostly_failing: " in printed, "note, still_failing: " in printed) == (True, False)

    project.git("checkout", "-q", "main")
    project.commit({"stackqual.toml": CORPUS_GATE + EXPECTED})
    document = harmless(project)
    assert (document.exit, document.notes) == (0, ["still_failing"])
    assert {*document["notes"][0]["files"]} == {"b.txt", *(f"k{n}.txt" for n in range(17))}


@pytest.mark.parametrize(
    ("failing", "codes"), [("*/k*.txt.gpu", ["mostly_failing"]), ("*/k1*.txt.gpu", [])]
)
def test_a_cell_that_mostly_fails_does_not_hide_among_cells_that_work(project, failing, codes):
    policy = CORPUS_GATE.replace('"{output}"]', '"{output}", "{on}"]')
    body = UNLICENSED.format(failing).replace('"$1" in', '"$1.$3" in')
    project.start(f'{policy}matrix.on = ["cpu", "gpu"]\n', tool=tool(body), **TWENTY)
    document = harmless(project)
    assert document.codes == codes
    assert ("with on=gpu, 17 of 20 items" in document.message) == bool(codes)


def test_a_bad_day_of_the_baseline_does_not_excuse_a_later_break(project):
    outage = 'case "$1" in *b.txt) [ ! -e $MARKS/outage ] || exit 2;; esac'
    project.start(tool=tool(f"echo $1 >> $MARKS/runs; {outage}"))
    (project.marks / "outage").touch()
    assert harmless(project).counts("corpus") == {"same": 2, "still_failing": 1}
    runs = len(project.marked("runs"))
    assert project.check(1).exit == 0
    assert len(project.marked("runs")) == runs

    (project.marks / "outage").unlink()
    project.pull(2, {"tool": tool('case "$1" in *b.txt) exit 2;; esac')})
    document = project.check(2)
    assert document.codes == ["flaky"]
    assert "failed every time with this change" in document.message
    assert harmless(project).exit == 0


@pytest.mark.parametrize("kind", ["corpus", "tests"])
def test_what_two_prerequisites_break_together_is_no_old_failure(project, kind):
    if kind == "corpus":
        clash = 'case "$1" in *a.txt) exit 1;; *b.txt) ! cat one two || exit 1;; esac'
        project.start(tool=tool(clash), **TWENTY)
    else:
        clash = f"if cat one two > /dev/null 2>&1; then {FAILS}; fi"
        start(project, **{"t/old": FAILS, "t/b.txt": clash, "t/c": "", "t/d": ""})
    for number, name in enumerate(["one", "two", "three"], 1):
        project.pull(number, {name: "x"})
    project.pull(4, {"four": "x"}, body="Depends on #1, #2")
    project.pull(5, {"five": "x"}, body="Depends on #1, #3")
    document = project.check(4)
    assert (document.exit, document.codes) == (3, ["baseline_broken"])
    assert (
        "#1 and acme/widgets#2 together break what works on the target: b.txt." in document.message
    )
    assert project.check(5).exit == 0


def test_a_corpus_on_the_workers_that_loses_items_gives_no_pass(project, tmp_path):
    (corpus := tmp_path / "shared").mkdir()
    for number in range(6):
        (corpus / f"{number}.txt").write_text(f"item {number // 2}")
    policy = CORPUS_GATE.replace('path = "corpus"', f'path = "{corpus}"')
    project.start(policy)
    assert harmless(project).exit == 0
    (corpus / "0.txt").rename(corpus / "first.txt")
    (corpus / "6.txt").write_text("another")
    assert project.check(1).exit == 0

    for name in ("1.txt", "5.txt", "6.txt"):
        (corpus / name).unlink()
    project.env["STACKQUAL_RETENTION_DAYS"] = "0"
    assert project.run("gc").returncode == 0
    for _ in range(2):
        document = project.check(1)
        assert document.codes == ["evidence_missing"]
        assert "has lost 3 of the 7 items that it had: 1.txt, 5.txt and 6.txt" in document.message

    project.git("checkout", "-q", "main")
    removed = f'"{corpus}"\nremoved = ["1.txt", "[56].txt"]'
    project.commit({"stackqual.toml": policy.replace(f'"{corpus}"', removed)})
    assert project.check(1).gate("corpus")["summary"] == "4 of 4 ok"


@pytest.mark.parametrize(("ending", "status"), [(FAILS, "failed"), (SKIPS, "skipped")])
def test_a_suite_that_mostly_does_not_pass_is_inconclusive_until_expected(project, ending, status):
    start(project, **{"t/old": FAILS, "t/b": ""}, **{f"t/gpu{n}": ending for n in range(17)})
    document = check(project, {})
    assert (document.exit, document.codes) == (3, ["mostly_failing"])
    assert "18 of 20 tests are ok on neither side" in document.message

    project.git("checkout", "-q", "main")
    entry = f'[[gates.unit.expected]]\npaths = "t/gpu*"\nstatus = "{status}"\nreason = "No GPU."'
    project.commit({"stackqual.toml": GATE + entry})
    document = check(project, {})
    assert (document.exit, document.notes) == (0, ["still_failing"])
    assert "old" in document["notes"][0]["files"]


def test_a_module_that_skips_itself_counts_for_all_of_its_tests(project):
    skipping = 'import pytest\npytest.importorskip("hidden_package")\n'
    skipping += "".join(f"def test_{n}(): pass\n" for n in range(19))
    run = f"{sys.executable} -m pytest -p no:cacheprovider --junitxml={{output}}"
    policy = f'[gates.unit]\nkind = "tests"\nrun = "{run}"\n'
    policy += 'env.PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"'
    project.commit(
        {"stackqual.toml": policy, "test_a.py": "def test(): pass", "test_b.py": skipping}
    )
    document = check(project, {})
    assert document.codes == ["mostly_failing"]
    assert "19 of 20 tests" in document.message
    assert "hidden_package" in document.message


def test_the_terminal_gives_the_cause_of_a_stop_in_its_row_and_its_reason_only(project):
    policy = '[gates.unit]\nkind = "tests"\nrun = "sh old.sh && ./later"\n'
    script = "echo 1..2; echo ok 1 - a; echo not ok 2 - b; exit 1"
    project.start(policy, **{"old.sh": script})
    project.pull(1, {"README": "hello"})
    printed = " ".join(project.run_on_pulls("check", 1).stdout.split())
    assert "(the whole run)" in printed
    assert printed.count("nothing shows that `./later` ran") == 2
