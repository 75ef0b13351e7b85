"""What a pull claims, what the policy expects of items, and what a manifest pins."""

import hashlib

from tests.support.project import CORPUS_GATE, ITEMS, tool

SHOUTS_ALPHA = 'grep -q alpha "$1" && { echo ALPHA > "$2"; exit; }'
FAILS_ALPHA = 'grep -q alpha "$1" && { echo "error: no room in $1" >&2; exit 1; }'


def sha256(path):
    return hashlib.sha256(ITEMS[f"corpus/{path}"].encode()).hexdigest()


def test_no_change_is_checked_against_every_output(project):
    project.start()
    project.pull(1, {"tool": tool(": tidy")}, body="Expect: no-change")
    project.pull(2, {"tool": tool(SHOUTS_ALPHA)}, body="Expect: no-change")
    kept, broken = project.check(1), project.check(2)
    assert (kept.exit, kept.notes) == (0, ["expectation_met"])
    assert (broken.exit, broken.codes) == (3, ["expectation_unmet"])
    assert broken["reasons"][0]["files"] == ["a.txt"]


def test_an_optional_gate_refutes_a_claim_too(project):
    optional = CORPUS_GATE.replace("gates.corpus", "gates.more") + "required = false\n"
    project.start(optional + '[gates.unit]\nkind = "command"\nrun = "true"')
    project.pull(1, {"tool": tool(SHOUTS_ALPHA)}, body="Expect: no-change")
    assert project.check(1).codes == ["expectation_unmet"]


def test_a_claim_that_nothing_checks_is_unmet(project):
    project.start('[gates.unit]\nkind = "command"\nrun = "true"')
    claims = ["no-change", "improvement", "speedup gemm 8x", "speedup"]
    project.pull(1, {"x": "x"}, body="\n".join(f"Expect: {claim}" for claim in claims))
    assert project.check(1).codes == ["expectation_unmet"] * 4


def test_an_improvement_needs_an_item_that_is_fixed(project):
    project.start(tool=tool(FAILS_ALPHA))
    project.pull(1, {"tool": tool("")}, body="Expect: improvement")
    project.pull(2, {"README": "x"}, body="Expect: improvement")
    assert project.check(1)["verdict"] == "pass"
    assert project.check(2).codes == ["expectation_unmet"]


def test_a_baseline_that_failed_by_chance_is_no_improvement(project):
    project.start(tool=tool('grep -q alpha "$1" && mkdir $MARKS/once 2>/dev/null && exit 1'))
    project.pull(1, {"tool": tool("")}, body="Expect: improvement")
    assert project.check(1).codes == ["expectation_unmet"]


def test_must_exercise(project):
    project.start(CORPUS_GATE + "must_exercise = true")
    project.pull(1, {"tool": tool(": tidy")})
    project.pull(2, {"tool": tool(SHOUTS_ALPHA)})
    assert project.check(1).codes == ["not_exercised"]
    assert project.check(2)["verdict"] == "pass"
    project.pulls[1]["body"] = "Expect: no-change"
    assert project.check(1)["verdict"] == "pass"


def test_a_time_stamp_in_the_output_exercises_nothing(project):
    project.start(CORPUS_GATE + "must_exercise = true", tool=tool('date +%N > "$2"; exit'))
    project.branch("work", {"README": "x"})
    document = project.check()
    assert document.codes == ["not_exercised"]
    assert "from run to run" in document.message


def test_a_local_branch_claims_in_its_commit_messages(project):
    project.start()
    project.branch("work", {"README": "x"})
    project.commit({"tool": tool(SHOUTS_ALPHA)}, "Tidy\n\nExpect: no-change")
    assert project.check().codes == ["expectation_unmet"]


def expecting(**entries):
    return (
        CORPUS_GATE
        + "refused = { exit = 3 }\n"
        + "".join(
            f'[[gates.corpus.expected]]\nsha256 = "{sha256(f"{name}.txt")}"\n'
            f'status = "{status}"\nreason = "known limit"\n'
            for name, status in entries.items()
        )
    )


def test_expected_failures_are_noted_when_they_pass_or_differ(project):
    failing = tool('grep -q gamma "$1" || exit 1')
    project.start(expecting(a="failed", b="timeout", c="failed"), tool=failing)
    project.branch("work", {"README": "x"})
    document = project.check()
    assert document["verdict"] == "pass"
    noted = {note["code"]: note["files"] for note in document["notes"]}
    assert noted == {
        "unexpected_pass": ["c.txt"],
        "unexpected_failure": ["b.txt"],
        "still_failing": ["a.txt", "b.txt"],
    }


def test_an_entry_excuses_a_new_refusal_and_no_new_failure(project):
    project.start(expecting(a="refused", b="failed"))
    project.pull(1, {"tool": tool('grep -q alpha "$1" && exit 3')})
    project.pull(2, {"tool": tool('grep -q beta "$1" && exit 1')})
    project.pull(
        3, {"tool": tool('grep -q gamma "$1" && exit 3'), "stackqual.toml": expecting(c="refused")}
    )
    allowed = project.check(1)
    assert (allowed.exit, "expected_refusal" in allowed.notes) == (0, True)
    assert project.check(2).codes == project.check(3).codes == ["gate_failed"]


def test_failures_are_grouped_and_costs_are_stored(project):
    project.start()
    body = """grep -q gamma "$1" && { python3 -c 'b = b"x" * (90 << 20)'; exit 2; }
              echo "error: $1: no room at 0x$$" >&2; exit 1"""
    project.branch("work", {"tool": tool(body)})
    gate = project.check().gate("corpus")
    assert [(group["signature"], group["paths"]) for group in gate["groups"]] == [
        ("error: {item}: no room at {address} (exit 1)", ["a.txt", "b.txt"]),
        ("exit 2", ["c.txt"]),
    ]
    cost = next(item for item in gate["costliest"] if item["path"] == "c.txt")
    assert cost["baseline"]["peak_memory"] < 40 << 20 < 90 << 20 < cost["candidate"]["peak_memory"]
    assert cost["candidate"]["seconds"] > 0


def test_a_manifest_pins_a_corpus_on_disk(project, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    for path, text in ITEMS.items():
        (tmp_path / path).write_text(text)
    pins = "".join(f"{sha256(name)}  {name}\n" for name in ("a.txt", "b.txt"))
    policy = CORPUS_GATE.replace('path = "corpus"', f'path = "{corpus}"\nmanifest = "SUMS"')
    project.start(policy, SUMS=pins)
    project.branch("work", {"SUMS": f"{sha256('c.txt')}  c.txt\n"})
    intact = project.check()
    assert (intact.counts("corpus"), intact.notes) == ({"same": 3}, ["policy_changed"])

    (corpus / "a.txt").unlink()
    (corpus / "b.txt").write_text("other")
    spoilt = project.check()
    assert spoilt.codes == ["evidence_missing"]
    assert "missing: a.txt; with another SHA-256: b.txt" in spoilt.message


def test_one_cause_is_one_group_whatever_the_function_or_the_twins_name(project):
    rule = "[[gates.corpus.rules]]\nname = 'wait'\neach = 's_set'\npreceded_by = 's_wait'"
    good = '#!/bin/sh\nprintf "f:\\n s_wait\\n s_set v0\\n" > "$2"'
    bad = """#!/bin/sh
        grep -q alpha "$1" && { echo "error: $(basename "$1") is odd" >&2; exit 1; }
        printf "$(cat "$1"):\\n s_nop\\n s_set v$(wc -c < "$1")\\n" > "$2"
    """
    project.start(CORPUS_GATE + rule, tool=good, **{"corpus/a twin.txt": "alpha\n"})
    project.branch("work", {"tool": bad})
    assert {g["signature"]: g["count"] for g in project.check().gate("corpus")["groups"]} == {
        "error: {item} is odd (exit 1)": 2,
        "rule wait: an instruction is not preceded by 's_wait'": 2,
    }
