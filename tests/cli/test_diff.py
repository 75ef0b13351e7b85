"""``stackqual diff``, and what ``check`` says about changed and noisy outputs."""

import json
import shlex

import pytest

from stackqual.core.change_phrases import headline, movement
from stackqual.core.changes import ChangeSummary, Example, Pattern
from tests.support.project import CORPUS_GATE, NAME, tool
from tests.support.service import Service

FAILING_UNIT = '[gates.unit]\nkind = "command"\nrun = "echo >> $MARKS/unit; ! grep sed tool"\n'
FUNCTION = "\t.text\n\t.type f{0}, @function\nf{0}:\n\tcmpl $3, %edi\n\t{1} %al\n\tret\n"
SOURCES = {f"corpus/{n}.s": FUNCTION.format(n, "setbe" if n == 7 else "sete") for n in range(12)}
MISCOMPILES = '#!/bin/sh\nsed \'s/ret/nop\\n\\tret/; s/setbe/setle/\' "$1" > "$2"\n'
SHOUTS_ALPHA = tool('grep -q alpha "$1" && { printf "ALPHA\\033[2J\\n" > "$2"; exit; }')


def test_a_miscompile_is_shown_although_a_focused_gate_fails(project, tmp_path):
    project.start(CORPUS_GATE + FAILING_UNIT, **SOURCES)
    project.branch("work", {"tool": MISCOMPILES})
    shown = project.run("diff")
    assert (shown.returncode, project.marked("unit")) == (0, [])
    assert "setbe → setle — f7 in 7.s" in shown.stdout
    last_command = shlex.split(shown.stdout.splitlines()[-1])[1:]
    item = project.run(*last_command, "--keep", tmp_path / "kept")
    assert "-\tsetbe %al\n+\tsetle %al\n" in item.stdout
    assert "setle" in (tmp_path / "kept/candidate/7.s").read_text()

    assert project.check().codes == ["gate_failed"]
    project.commit({"tool": MISCOMPILES.replace("setle", "setg")})
    (gate,) = json.loads(project.run("diff", "--json").stdout)["gates"]
    assert (gate["name"], gate["changed"], len(gate["items"])) == ("corpus", 12, 12)
    assert [one["title"] for one in gate["patterns"] if one["rare"]] == ["setbe → setg"]
    assert json.loads(project.run("repro", "--json").stdout)["case"]["gate"] == "unit"


def test_an_item_is_made_again_or_explained(project):
    project.start()
    project.env["STACKQUAL_OUTPUTS_GB"] = "0"
    project.branch("work", {"tool": SHOUTS_ALPHA})
    changed = project.run("diff", "--item", "a.txt")
    assert (changed.returncode, "-alpha\n+ALPHA\\x1b[2J\n" in changed.stdout) == (0, True)
    assert "b.txt is unchanged" in project.run("diff", "--item", "b.txt").stdout
    unknown = project.run("diff", "--item", "corpus/b.txt")
    assert (unknown.returncode, "Did you mean b.txt?" in unknown.stderr) == (2, True)


def test_a_pattern_of_outputs_that_were_made_again_can_be_listed(project):
    sources = {f"corpus/{n}.s": FUNCTION.format(n, "sete") for n in range(100, 140)}
    project.start(**sources, **{"corpus/z.s": FUNCTION.format(7, "setbe")})
    project.env["STACKQUAL_OUTPUTS_GB"] = "0"
    project.branch("work", {"tool": MISCOMPILES})
    partial = project.run("diff").stdout
    assert "41 outputs changed, in at least 32 functions" in partial
    assert ("setle" in partial, "To compare and list everything" in partial) == (False, True)
    whole = project.run("diff", "--all").stdout
    assert "setbe → setle — f7 in z.s" in whole
    command = next(line for line in whole.splitlines() if "--pattern" in line)
    assert "in 41 functions in 41 items" in project.run(*shlex.split(command)[1:]).stdout


def test_a_baseline_that_does_not_build_is_not_reported_as_no_change(project):
    project.start('[builds.default]\nrun = "test -e fixed"\n' + CORPUS_GATE)
    project.branch("work", {"fixed": "yes"})
    done = project.run("diff")
    assert (done.returncode, done.stdout) == (3, "")
    assert "build default fails on the baseline" in done.stderr


def test_the_services_pull_needs_no_clone(project):
    project.start()
    project.pull(1, {"tool": SHOUTS_ALPHA})
    with Service(project) as service:
        service.announce(1)
        verdict = service.verdict(1)
        done = project.run("diff", 1, "--name", NAME, "--repo", project.marks, "--json")
        assert json.loads(done.stdout)["gates"][0]["items"] == [{"item": "a.txt", "cell": {}}]
        assert service.document(1).fields == verdict.fields


@pytest.mark.parametrize("on_change", ["pass", "fail"])
def test_noise_is_a_failure_only_if_the_gate_says_so(project, tmp_path, on_change):
    stamps = tool('grep -q alpha "$1" && { date +%s.%N > "$2"; exit; }')
    project.start(f'{CORPUS_GATE}on_change = "{on_change}"\n', tool=stamps)
    project.branch("work", {"tool": stamps.replace("\n", '\ngrep -q beta "$1" && exit 1\n', 1)})
    printed = project.run("check", "--junit", tmp_path / "junit.xml").stdout
    counts = on_change == "fail"
    assert ("a.txt: the output is noisy" in printed) is counts
    assert ('type="noisy"' in (tmp_path / "junit.xml").read_text()) is counts
    assert "1 noisy item" in printed


def test_the_headline_does_not_call_a_section_a_function():
    counts = {"changed": 1, "functions": 2, "changed_functions": 2}
    example = Example(item="k.o", function="symbols", diff="")
    data = Pattern(id="1", title="Symbols", kind="data", items=1, functions=1, example=example)
    assert headline(ChangeSummary(**counts)) == "1 output changed, in 2 functions"
    assert headline(ChangeSummary(**counts, patterns=(data,))).endswith("2 functions or sections")


def test_a_movement_never_rounds_to_nothing():
    assert movement(0, 86) == "0 → 86"
    assert movement(1204, 1290) == "1,204 → 1,290 (+7.1%)"
    assert movement(10**7, 10**7 + 1) == "10,000,000 → 10,000,001 (+<0.01%)"
