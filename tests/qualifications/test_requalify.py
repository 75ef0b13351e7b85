"""What a moving target does to a qualification that passed."""

import pytest

from stackqual.core.patterns import path_matcher
from stackqual.core.reasons import Reason
from stackqual.core.reports import Judgement
from stackqual.core.reviews import ApprovalRequest
from stackqual.db import repositories
from stackqual.db.tables import QualificationRow
from stackqual.gates.policy_file import parse_policy
from stackqual.qualifications import advance, merge_groups, refresh
from stackqual.qualifications.requalification import input_patterns
from stackqual.reviews import decisions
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
OVERLAP = 'requalify = "overlap"'
CONFINED = """
[builds.default]
run = "make"
inputs = ["src/**"]
artifacts = ["tool"]
[corpora.items]
path = "corpus"
[gates.items]
kind = "corpus"
corpus = "items"
run = "{tree}/tool {input} {output}"
"""


def finish(desk, number, code=None):
    reasons = [Reason(code=code, message="", next_step="")] if code else []
    verdict = {None: "pass", "gate_failed": "fail"}.get(code, "inconclusive")
    with desk.context.database.write() as session:
        row = session.get_one(QualificationRow, desk.peek(number).id)
        advance.store_judgement(
            session, row, Judgement(state="finished", verdict=verdict, reasons=reasons)
        )


def move(desk, files):
    desk.project.git("checkout", "-q", "main")
    commit = desk.project.commit(files)
    push = {"repository": {"full_name": NAME}, "ref": "refs/heads/main", "after": commit}
    desk.deliver(push, "push")
    return commit


@pytest.fixture
def passed(project, request):
    policy = getattr(request, "param", "")
    project.start(
        policy if "[gates" in policy else policy + POLICY, **{"model/run.py": "", "own": "1\n" * 9}
    )
    project.pull(1, {"own": "2\n" + "1\n" * 8})
    project.git("checkout", "-q", "main")
    desk = Desk(project)
    with desk.context:
        desk.announce(1)
        desk.stack(1)
        finish(desk, 1)
        assert desk.peek(1).ready or "approvals" in policy
        yield desk


@pytest.mark.parametrize("passed", [OVERLAP], indirect=True)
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


@pytest.mark.parametrize("passed", [OVERLAP, CONFINED], indirect=True)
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
        assert not refresh.repositories_to_refresh(session)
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


def test_a_reference_that_is_built_from_undeclared_inputs_depends_on_everything():
    text = POLICY.replace("python3 model/run.py", "{base}/bin/model")
    for policy, everything in ((text, False), (text.replace('inputs = ["src/**"]', ""), True)):
        parsed = parse_policy(policy, "p")
        assert (
            "**" in input_patterns(parsed, [*parsed.gates.values()], lambda _: False)
        ) == everything


@pytest.mark.parametrize(
    ("reference", "path"),
    [
        ("cat {base}/golden/out_{bank}.txt", "golden/out_1.txt"),
        ("cat {base}/golden/*.txt", "golden/out_1.txt"),
        ("make -C {base} numbers", "Makefile"),
        ("python3 model.py {input}", "helper.py"),
    ],
)
def test_a_reference_depends_on_more_than_the_paths_that_it_spells_out(reference, path):
    text = POLICY[POLICY.index("[corpora") :].replace("python3 model/run.py {input}", reference)
    policy = parse_policy(text + "matrix = { bank = [1] }" * ("{bank}" in text), "p")
    patterns = input_patterns(policy, [*policy.gates.values()], {"golden", "model.py"}.__contains__)
    assert path_matcher(patterns)(path)
    assert path_matcher(patterns)("docs/guide.md") == (path == "Makefile")


@pytest.mark.parametrize("passed", [OVERLAP], indirect=True)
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


def is_run_after(desk, number, files):
    desk.context.settings.requalify_seconds = 0
    before = desk.stack(number).id
    if files:
        move(desk, files)
    desk.stack(number)
    return desk.stack(number).id != before


@pytest.mark.parametrize(
    ("passed", "path"),
    [("", "README"), (CONFINED, "src/a.c"), (CONFINED, ".gitattributes")],
    indirect=["passed"],
)
def test_by_default_any_move_that_a_gate_could_see_makes_a_run_due(passed, path):
    move(passed, {path: "# words"})
    found = passed.stack(1)
    assert (found.ready, found.requalification_due) == (False, True)
    move(passed, {path: None})
    assert passed.stack(1).ready


def test_pulls_that_could_not_merge_anyway_cost_no_run(passed):
    project = passed.project
    project.pull(2, {"two": "2"}, isDraft=True)
    project.pull(3, {"three": "3"}, "pr1", "pr1")
    project.pull(4, {"four": "4"})
    passed.announce(2, 3, 4)
    before = {number: passed.stack(number).id for number in (2, 3, 4)}
    for number, code in {2: None, 3: None, 4: "gate_failed"}.items():
        finish(passed, number, code)
    for path in ("src/a.c", "README"):
        assert is_run_after(passed, 1, {path: "x"})
        finish(passed, 1)
    assert {number: passed.stack(number).id for number in before} == before
    assert [number for number in before if not passed.peek(number).requalification_due] == []
    with passed.context.database.read() as session:
        assert not refresh.repositories_to_refresh(session)

    project.pulls[2]["isDraft"] = False
    passed.announce(2)
    assert passed.stack(2).base == project.head("main")
    assert is_run_after(passed, 4, {"four": "the target has it too"})


@pytest.mark.parametrize("passed", ["approvals = 1"], indirect=True)
def test_the_run_that_was_put_off_starts_with_the_approval(passed):
    assert not is_run_after(passed, 1, {"README": "words"})
    decisions.approve_change(
        passed.context, NAME, 1, ApprovalRequest(head=passed.peek(1).head), "reviewer"
    )
    assert not passed.peek(1).ready
    assert passed.stack(1).base == passed.project.head("main")


def test_a_pull_that_the_target_broke_is_tried_again_when_the_target_may_be_fixed(passed):
    assert is_run_after(passed, 1, {"src/a.c": "breaks the pull"})
    finish(passed, 1, "gate_failed")
    assert not is_run_after(passed, 1, {"src/b.c": "other work"})
    assert is_run_after(passed, 1, {"src/a.c": "mended"})
    finish(passed, 1, "baseline_broken")
    assert is_run_after(passed, 1, {"src/c.c": "mends the target"})


def test_a_merge_queue_takes_over_while_it_is_in_use(passed):
    def group(head, gone):
        with passed.context.database.write() as session:
            repository = repositories.registered(session, NAME)
            branch = f"gh-readonly-queue/main/pr-9-{head}"
            merge_groups.record_group(session, repository, branch, head, "main", gone=gone)

    queued = passed.project.branch("queued", {"src/a.c": ""})
    group(queued, gone=False)
    assert not is_run_after(passed, 1, {"README": "pushed past the queue"})
    group(queued, gone=True)
    group(move(passed, {"src/b.c": "landed by the queue"}), gone=True)
    assert not is_run_after(passed, 1, None)
    assert passed.peek(1).ready
    assert is_run_after(passed, 1, {"src/c.c": "merged without a queue"})
