"""What a moving target does to a qualification that passed."""

import pytest

from stackqual.domain.globs import path_matcher
from stackqual.domain.overlap import footing
from stackqual.domain.reports import Judgement
from stackqual.gates.policy_file import parse_policy
from stackqual.services.judging import refresh
from stackqual.store import qualifications
from stackqual.store.tables import QualificationRow
from tests.support.desk import Desk
from tests.support.project import NAME

POLICY = """
[builds.default]
run = "make"
inputs = ["src/**"]
[corpora.items]
path = "corpus"
[gates.numbers]
kind = "numerical"
corpus = "items"
format = "text"
run = "{tree}/tool {input}"
reference = "python3 model/run.py {input}"
"""


def finish(desk, number):
    with desk.context.database.write() as session:
        row = session.get_one(QualificationRow, desk.peek(number).id)
        qualifications.store_judgement(session, row, Judgement(state="finished", verdict="pass"))


def move(desk, files):
    desk.project.git("checkout", "-q", "main")
    commit = desk.project.commit(files)
    push = {"repository": {"full_name": NAME}, "ref": "refs/heads/main", "after": commit}
    desk.deliver(push, "push")
    return commit


@pytest.fixture
def passed(project, request):
    project.start(getattr(request, "param", "") + POLICY, **{"model/run.py": "", "own": "1\n" * 9})
    project.pull(1, {"own": "2\n" + "1\n" * 8})
    desk = Desk(project)
    with desk.context:
        desk.announce(1)
        desk.stack(1)
        finish(desk, 1)
        assert desk.peek(1).ready
        yield desk


@pytest.mark.parametrize(
    "files",
    [
        {"own": "1\n" * 8 + "3\n"},
        {"src/new.c": ""},
        {"stackqual.toml": POLICY + "\n"},
        {"corpus/new.txt": "new"},
        {"model/helper.py": ""},
    ],
)
def test_an_overlapping_move_takes_ready_away(passed, files):
    move(passed, files)
    move(passed, {"README": "and then something else"})
    found = passed.stack(1)
    assert (found.verdict, found.ready, found.requalification_due) == ("pass", False, True)


def test_another_move_leaves_it_ready_once_that_is_known(passed):
    move(passed, {"README": "words"})
    assert not passed.peek(1).ready
    passed.context.settings.requalify_seconds = 0
    first = passed.stack(1)
    assert (first.ready, first.fresh, passed.stack(1).id) == (True, False, first.id)


@pytest.mark.parametrize(
    ("passed", "path", "ready"),
    [('requalify = "always"', "README", False), ('requalify = "never"', "src/new.c", True)],
    indirect=["passed"],
)
def test_the_policy_may_say_always_or_never(passed, path, ready):
    move(passed, {path: "x"})
    assert passed.stack(1).ready == ready


def test_a_rewound_target_is_no_small_move(passed):
    move(passed, {"README": "words"})
    passed.project.git("commit", "-q", "--amend", "--allow-empty", "-m", "Again")
    passed.project.git("checkout", "-q", "--orphan", "anew")
    passed.project.commit({})
    passed.project.git("branch", "-f", "main")
    assert not passed.stack(1).ready


def test_moves_wait_together_and_a_run_finishes_first(passed):
    first = passed.peek(1).id
    move(passed, {"src/a.c": ""})
    assert passed.stack(1).id == passed.stack(1).id == first
    with passed.context.database.write() as session:
        assert not refresh.due(session)
        pull = session.get_one(QualificationRow, first).pull
        pull.requalify_at = pull.repository.added_at
    passed.context.settings.requalify_seconds = 0
    base = move(passed, {"src/b.c": ""})
    second = passed.stack(1)
    assert (second.id, second.base) == (first + 1, base)

    base = move(passed, {"src/c.c": ""})
    assert passed.stack(1).id == passed.stack(1).id == second.id
    finish(passed, 1)
    assert passed.stack(1).base == base


def test_a_reference_that_is_built_from_who_knows_what_rests_on_everything():
    text = POLICY.replace("python3 model/run.py", "{base}/bin/model")
    for policy, everything in ((text, False), (text.replace('inputs = ["src/**"]', ""), True)):
        parsed = parse_policy(policy, "p")
        assert ("**" in footing(parsed, [*parsed.gates.values()], lambda _: False)) == everything


@pytest.mark.parametrize(
    ("reference", "path"),
    [
        ("cat {base}/golden/out_{bank}.txt", "golden/out_1.txt"),
        ("cat {base}/golden/*.txt", "golden/out_1.txt"),
        ("make -C {base} numbers", "Makefile"),
        ("python3 model.py {input}", "helper.py"),
    ],
)
def test_a_reference_rests_on_more_than_the_paths_that_it_spells_out(reference, path):
    text = POLICY[POLICY.index("[corpora") :].replace("python3 model/run.py {input}", reference)
    policy = parse_policy(text + "matrix = { bank = [1] }" * ("{bank}" in text), "p")
    patterns = footing(policy, [*policy.gates.values()], {"golden", "model.py"}.__contains__)
    assert path_matcher(patterns)(path)
    assert path_matcher(patterns)("docs/guide.md") == (path == "Makefile")


def test_a_prerequisite_that_is_reverted_takes_ready_away(passed):
    passed.project.pull(2, {"two": "2"}, body="Depends on #1")
    passed.project.squash(1)
    passed.announce(1, 2)
    passed.stack(2)
    finish(passed, 2)
    move(passed, {"README": "words"})
    assert passed.stack(2).ready
    move(passed, {"own": "1\n" * 9})
    assert not passed.stack(2).ready


def test_a_move_that_git_cannot_weigh_counts(passed):
    with passed.context.database.write() as session:
        row = session.get_one(QualificationRow, passed.peek(1).id)
        lost = row.inputs.stack.model_copy(update={"base": "1" * 40})
        row.inputs = row.inputs.model_copy(update={"stack": lost})
    move(passed, {"README": "words"})
    assert not passed.stack(1).ready
