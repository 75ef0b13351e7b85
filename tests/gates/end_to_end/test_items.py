"""Corpus gates, through the command line."""

import pytest

from tests.support.project import CORPUS_GATE, tool


def test_a_harmless_change_passes(project):
    project.start()
    project.branch("work", {"README": "hello"})
    document = project.check()
    assert (document.exit, document["verdict"], document["ready"]) == (0, "pass", True)
    assert document.counts("corpus") == {"same": 3}


def test_every_transition_is_counted_and_the_regression_named(project):
    names = ["same", "changed", "fixed", "regressed", "worsened", "still", "twin"]
    items = {f"corpus/{name}.in": "same" if name == "twin" else name for name in names}
    policy = CORPUS_GATE.replace('"corpus"\n\n', '"corpus"\nglob = "*.in"\n\n')
    before = tool('case $(cat "$1") in fixed|still) exit 1;; worsened) exit 3;; esac')
    after = tool(
        """case $(cat "$1") in
             changed) echo other > "$2"; exit;;
             regressed) echo "error: no such opcode" >&2; exit 1;;
             worsened) kill -SEGV $$;;
             still) exit 1;;
           esac"""
    )
    project.start(policy + "refused = { exit = 3 }", **items, tool=before)
    project.branch("work", {"tool": after})
    document = project.check()
    assert (document.exit, document.codes) == (1, ["gate_failed"])
    ones = dict.fromkeys(["changed", "fixed", "regressed", "worsened", "still_failing"], 1)
    assert document.counts("corpus") == {"same": 2, **ones}
    assert document["reasons"][0]["files"] == ["regressed.in", "worsened.in"]

    printed = project.run("check").stdout
    assert "regressed.in: error: no such opcode (exit 1)" in printed
    assert printed.rstrip().endswith("Verdict: FAIL")


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ("exit 0", ""),
        (': > "$2"; exit 0', ""),
        ('ln -s "$1" "$2"; exit 0', ""),
        ('mkfifo "$2"; exit 0', ""),
        ("echo RESULT: INVALID", "fail_on = 'RESULT: INVALID'"),
        ("exit 3", "refused = { exit = 3 }"),
        ("head -c 99999 /dev/urandom >&2; exit 1", ""),
        ("exec yes", 'output_limit = "1MiB"'),
        ("x=$(head -c 200000000 /dev/zero | tr '\\0' x); sleep 9", 'memory = "30MiB"'),
    ],
)
def test_a_tool_that_does_not_deliver_fails(project, body, settings):
    project.start(CORPUS_GATE + settings)
    project.branch("work", {"tool": tool(f'if grep -q alpha "$1"; then {body}; fi')})
    assert project.check().counts("corpus") == {"same": 2, "regressed": 1}


def test_a_tool_that_stops_printing_its_output_fails(project):
    project.start(CORPUS_GATE.replace(', "{output}"', ""), tool='#!/bin/sh\ncat "$1"')
    project.branch("work", {"tool": "#!/bin/sh\n"})
    assert project.check().counts("corpus") == {"regressed": 3}


@pytest.mark.parametrize("before", ["", "exit 1"])
def test_printing_nothing_is_no_output_whatever_the_baseline_did(project, before):
    project.start(CORPUS_GATE.replace(', "{output}"', ""), tool=f"#!/bin/sh\n{before}")
    project.branch("work", {"tool": "#!/bin/sh\nexit 0"})
    document = project.check()
    assert (document.codes, document.counts("corpus")) == (["no_evidence"], {"still_failing": 3})


def test_a_deleted_tool_fails_rather_than_blaming_the_machine(project):
    project.start()
    project.branch("work", {"tool": None})
    assert project.check().codes == ["gate_failed"]


def test_failing_everywhere_on_both_sides_is_no_evidence(project):
    project.start(tool="#!/bin/sh\nexit 0")
    project.branch("work", {"README": "hello"})
    document = project.check()
    assert (document.exit, document.codes) == (3, ["no_evidence"])


@pytest.mark.parametrize("path", ["nowhere", "empty", "/nowhere/at/all"])
def test_an_empty_corpus_is_no_evidence(project, path):
    policy = CORPUS_GATE.replace('path = "corpus"', f'path = "{path}"')
    project.start(policy, **{"empty/.gitkeep": ""})
    project.branch("work", {"README": "hello"})
    document = project.check()
    assert (document.exit, document.codes) == (3, ["no_evidence"])
    assert path in document.message


def test_a_failure_that_does_not_repeat_is_flaky_and_stays_so(project):
    project.start()
    once = 'if grep -q alpha "$1" && mkdir $MARKS/failed; then exit 1; fi'
    project.branch("work", {"tool": tool(once)})
    assert project.check().counts("corpus") == {"same": 2, "flaky": 1}
    assert project.check("--rerun").codes == ["flaky"]


def test_a_pull_cannot_change_the_policy_or_the_items_that_judge_it(project):
    project.start()
    project.branch(
        "work",
        {
            "tool": tool('grep -q -e alpha -e beta "$1" && exit 1'),
            "stackqual.toml": '[gates.easy]\nkind = "command"\nrun = "true"',
            "corpus/a.txt": "harmless",
            "corpus/b.txt": None,
            "corpus/d.txt": "delta",
        },
    )
    document = project.check()
    assert document.counts("corpus") == {"same": 2, "regressed": 2}
    assert document.notes == ["policy_changed"]


def test_a_tool_that_overwrites_its_input_spoils_nothing(project):
    corpus = project.marks / "corpus"
    corpus.mkdir()
    (corpus / "one").write_text("one")
    project.start(CORPUS_GATE.replace('path = "corpus"', f'path = "{corpus}"'))
    project.branch("work", {"tool": '#!/bin/sh\ncp "$1" "$2"; echo spoiled > "$1"'})
    assert project.check().counts("corpus") == {"same": 1}
    assert (corpus / "one").read_text() == "one"


@pytest.mark.parametrize("run", ["./tool {input} {output}", "./tool \"{input}\" '{output}'"])
def test_odd_item_names_stay_text(project, run):
    names = ["a b", "it's", '"q"', "-rf", "new\nline", "żółć", "$(touch pwned)", "`id`;", "{tree}"]
    policy = CORPUS_GATE.replace('["{tree}/tool", "{input}", "{output}"]', f"'''{run} '''")
    project.start(policy, **{f"corpus/{name}": name for name in names})
    project.branch("work", {"README": "hello"})
    assert project.check().counts("corpus") == {"same": 3 + len(names)}
    assert not list(project.home.rglob("pwned"))


def test_an_output_that_names_its_own_folder_is_still_the_same(project):
    project.start(tool='#!/bin/sh\necho "$0 $1" > "$2"')
    project.branch("work", {"README": "hello"})
    assert project.check().counts("corpus") == {"same": 3}


def test_items_run_side_by_side(project):
    """Each item waits for the other two, so this passes only if all three run at once."""
    meet = """mkdir -p $MARKS/here; touch "$MARKS/here/$(cat "$1")"
              until [ $(ls $MARKS/here | wc -l) = 3 ]; do sleep 0.05; done"""
    project.start(CORPUS_GATE + "jobs = 6\ntimeout = 30", tool=tool(meet))
    project.branch("work", {"README": "hello"})
    assert project.check().counts("corpus") == {"same": 3}


def test_jobs_limits_a_gate_across_both_sides(project):
    alone = "mkdir $MARKS/device || exit 1; sleep 0.1; rmdir $MARKS/device"
    project.start(CORPUS_GATE + "jobs = 1", tool=tool(alone))
    project.branch("work", {"README": "hello"})
    assert project.check().counts("corpus") == {"same": 3}


def test_must_pass_needs_the_items_to_exist_and_be_ok(project):
    policy = CORPUS_GATE + 'must_pass = ["a.txt", "m32/**"]'
    project.start(policy, tool=tool('grep -q alpha "$1" && exit 1'))
    project.branch("work", {"README": "hello"})
    document = project.check()
    assert document.codes == ["evidence_missing", "evidence_missing"]
    assert "m32/**" in document.message
    assert "a.txt" in document.message
