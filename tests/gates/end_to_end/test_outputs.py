"""Outputs as an oracle: ``on_change``, ``ignore`` and a text ``reference``."""

import json
import re

from tests.support.programs import program
from tests.support.project import CORPUS_GATE, ITEMS, tool

UNCHANGED = CORPUS_GATE + 'on_change = "fail"\n'
SHOUTS_ALPHA = 'grep -q alpha "$1" && { echo ALPHA > "$2"; exit; }'
STAMPS = '#!/bin/sh\n{ cat "$1"; date "+made at %s.%N"; } > "$2"\n'


def test_a_changed_output_fails_and_can_be_reproduced(project):
    project.start(UNCHANGED)
    project.branch("work", {"corpus/new.txt": "new\n"})
    project.commit({"tool": tool(SHOUTS_ALPHA)})
    document = project.check()
    assert (document.codes, document.counts("corpus")) == (
        ["gate_failed"],
        {"same": 3, "regressed": 1},
    )
    assert "line 1 is `ALPHA` instead of `alpha`" in document.message
    assert json.loads(project.run("repro", "--json").stdout)["reproduced"]


def test_noise_is_inconclusive_until_the_suggested_regex_masks_it(project):
    project.start(UNCHANGED, tool=STAMPS)
    project.pull(1, {"README": "x"}, body="Expect: no-change")
    noisy = project.check(1)
    assert (noisy.exit, noisy.counts("corpus")) == (3, {"noisy": 3})
    assert "the output is noisy on both sides: line 2 is `made at " in noisy.message
    suggested = re.search("`(ignore = .*)`", noisy["reasons"][0]["next_step"])[1]
    project.git("checkout", "-q", "main")
    project.commit({"stackqual.toml": UNCHANGED + suggested})
    masked = project.check(1)
    assert (masked.exit, masked.notes) == (0, ["expectation_met"])


def test_ignore_that_compares_nothing_or_cannot_apply_says_so(project):
    project.start(UNCHANGED + "ignore = '.+'", **{"corpus/c.txt": "\0binary"})
    project.branch("work", {"tool": tool(SHOUTS_ALPHA)})
    document = project.check()
    assert (document.codes, document["reasons"][0]["files"]) == (
        ["no_evidence"],
        ["a.txt", "b.txt"],
    )
    assert [note["files"] for note in document["notes"]] == [["c.txt"]]


def test_a_text_reference_comes_from_the_target(project):
    policy = CORPUS_GATE + 'reference = ["./model", "{input}", "{output}"]\nignore = "made at .*"'
    project.start(policy, tool=STAMPS, model=tool('grep -q gamma "$1" && exit 1'))
    project.branch("work", dict.fromkeys(["tool", "model"], tool(SHOUTS_ALPHA)))
    document = project.check()
    assert document.codes == ["gate_failed", "incomplete"]
    assert document.counts("corpus") == {"same": 1, "regressed": 1, "unknown": 1}
    assert "in 1 line: line 1 is `ALPHA` instead of `alpha`" in document.message


def test_rules_see_the_outputs_of_a_gate_with_a_reference(project):
    policy = CORPUS_GATE + 'reference = "cat {input}"\nrules = [{ never = "int3" }]'
    project.start(policy, **dict.fromkeys(ITEMS, "\tnop\n"))
    project.branch("work", {"README": "x"})
    document = project.check()
    assert (document.exit, document.notes) == (0, [])
    assert document.gate("corpus")["detail"]["rules"][0]["outputs"] == 1


def test_a_named_gate_runs_after_a_focused_gate_failed_and_names_what_changed(project, tmp_path):
    project.start(CORPUS_GATE + '[gates.unit]\nkind = "command"\nrun = "! grep ALPHA tool"')
    project.branch("work", {"tool": tool(SHOUTS_ALPHA)})
    assert "--start corpus" in project.check().gate("corpus")["summary"]
    document = project.check("--start", "corpus")
    assert document["verdict"] == "fail"
    assert document.gate("corpus")["changed_items"] == [{"item": "a.txt", "cell": {}}]
    printed = project.run("check", "--start", "corpus", "--markdown", tmp_path / "report.md")
    assert re.search(r"changed +a\.txt", printed.stdout)
    assert "**Changed:** `a.txt`" in (tmp_path / "report.md").read_text()


def test_limits_see_through_ignore_and_need_no_stored_output(project):
    keys = "ignore = '#.*'\nmetrics = { cycles = 'cycles: (\\d+)' }\n"
    keys += "limits = { cycles = 0, instructions = 0, code_size = 0 }"
    function = (
        "\t.text\n\t.type f, @function\nf:{}\n\txorl %eax, %eax\n\tret\n\t.size f, .-f\n".format
    )
    items = {"corpus/a.txt": function(" # cycles: 5"), "corpus/b.txt": function("")}
    project.env["STACKQUAL_OUTPUTS_GB"] = "0"
    project.start(CORPUS_GATE + keys, **items, **{"corpus/c.txt": function("")})
    project.branch("work", {"tool": '#!/bin/sh\nsed "s/: 5/: 500/; s/^f:$/f: # @f/" "$1" > "$2"'})
    document = project.check()
    assert document.counts("corpus") == {"regressed": 1, "changed": 2}
    assert "cycles of f went from 5 to 500, and the limit is 0" in document.message
    assert [metric["name"] for metric in document.gate("corpus")["changes"]["metrics"]] == [
        "cycles"
    ]


def test_a_function_cannot_grow_unseen_in_stripped_code(project):
    def compiler(first, second):
        gcc = program("gcc", "gcc")
        flags = f"-DFIRST={first} -DSECOND={second} -shared -s"
        return f'#!/bin/sh\nexec {gcc} {flags} -x assembler-with-cpp "$1" -o "$2" -nostdlib\n'

    source = "".join(f".rept {n}\nincl %eax\n.endr\nret\n" for n in ("FIRST", "SECOND"))
    policy = CORPUS_GATE + "limits = { instructions = 0 }"
    project.start(policy, tool=compiler(2, 20), **dict.fromkeys(ITEMS, source))
    project.branch("work", {"tool": compiler(15, 2)})  # The total falls.
    document = project.check()
    assert document.codes == ["no_evidence"]
    assert "code changed that has no symbols" in document.message
