"""A command with ``{changed}``, and a baseline that failed once, through the command line."""

import pytest

GATE = '[gates.lint]\nkind = "command"\nrun = "sh lint.sh {changed}"\npaths = ["*.c"]\n'
OLD = "one\ntwo\nBAD\nthree\n"


def test_a_pull_answers_only_for_its_own_errors(project):
    # As a type checker does, it also reports on a file that it was not given.
    script = '! for f; do echo "$f"; done | sed "$ a lib.c" | sort -u | xargs grep -Hn BAD'
    project.start(GATE, **{"lint.sh": script, "a.c": OLD, "lib.c": "BAD\n"})
    project.branch("adds", {"new.c": "fine\n"})
    assert project.check()["verdict"] == "pass"
    project.branch("work", {"a.c": None, "b.c": "zero\n" + OLD})
    document = project.check()
    assert (document["verdict"], document.counts("lint")) == ("pass", {"still_failing": 2})
    assert document["notes"][0]["files"] == ["b.c:4", "lib.c:1"]
    project.commit({"b.c": OLD + "BAD\n"})
    document = project.check()
    assert document.codes == ["gate_failed"]
    assert "1 new error: b.c:5: BAD" in document.message


@pytest.mark.parametrize(("failing", "codes"), [("1", ["flaky"]), ("1|4", [])])
def test_a_flake_is_excused_only_by_one_that_the_baseline_repeats(project, failing, codes):
    script = 'side=$(cat side); echo >> $MARKS/$side; ! wc -l < $MARKS/$side | grep -xE "{}"'
    policy = '[gates.unit]\nkind = "command"\nrun = "sh unit.sh"'
    project.start(policy, **{"unit.sh": script.format(failing), "side": "old"})
    project.branch("work", {"side": "new"})
    assert project.check().codes == codes
