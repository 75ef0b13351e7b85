"""A success goes when its grounds do, and comes back when they do."""

import pytest
from sqlalchemy import select

from stackqual.admin.repositories import register
from stackqual.core.facts import Rerun
from stackqual.db.qualifications import SERVICE
from stackqual.db.tables import QualificationRow, TargetRow
from stackqual.qualifications.advance import advance_dirty
from stackqual.qualifications.refresh import repositories_to_refresh
from stackqual.qualifications.requalification import request_rerun
from stackqual.stacks.run_approvals import approve
from tests.support.listening import Listener
from tests.support.project import CORPUS_GATE, NAME
from tests.support.reporting import GREEN, WAITING

BEHIND = ("success", "in_progress")
MANUAL = """
[gates.slow]
kind = "command"
run = "true"
start = "manual"
[gates.extra]
kind = "command"
run = "true"
start = "manual"
required = false
[gates.demanded]
kind = "command"
run = "true"
start = "manual"
required = false
[[require]]
paths = ["own1"]
gates = ["demanded"]
"""


@pytest.fixture
def bot(office):
    return Listener(office.github, office.context)


def settled(office):
    office.hear()
    office.report()
    return office.checks(1)


def is_due(office):
    with office.context.database.read() as session:
        return bool(repositories_to_refresh(session))


@pytest.mark.parametrize("pushed_again", [False, True])
def test_a_target_that_could_not_be_fetched_is_tried_again(overlap, green, bot, pushed_again):
    bare = green.github.bare
    green.github.push_to_target({"elsewhere": "1\n"})
    away = bare.rename(bare.with_name("away"))
    assert settled(green) == BEHIND
    away.rename(bare)
    if pushed_again:
        green.github.push_to_target({"elsewhere": "2\n"})
    else:
        assert bot.rows(TargetRow)
        bot.set(TargetRow, retry_at=bot.repository().added_at)
    assert settled(green) == GREEN
    assert not is_due(green)


def test_a_deleted_target_is_awaited_only_while_a_pull_rests_on_it(office, bot):
    tip = office.github.push_to_target({"notes": "1\n"}, "release")
    office.opened(1, "pass", base="release")
    assert settled(office) == GREEN
    office.github.move_branch("release", None)
    assert settled(office) == BEHIND
    office.github.move_branch("release", tip)
    assert settled(office) == GREEN

    office.github.move_branch("release", None)
    office.github.close_pull(1)
    office.hear()
    assert "release" not in [target.branch for target in bot.rows(TargetRow)]


def test_an_edit_of_the_operators_policy_withdraws_a_success(office, bot, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(CORPUS_GATE)
    register(office.context, NAME, office.github.git_url, policy)
    bot.poll()
    office.opened(1, "pass")
    bot.poll()
    assert settled(office) == GREEN
    policy.write_text(CORPUS_GATE + MANUAL)
    bot.poll()
    assert settled(office) == WAITING
    assert "gates.slow" in bot.qualification(1).inputs.policy.text


def test_a_writers_pull_from_a_strangers_fork_waits_for_approval(office, bot):
    github = office.github
    github.open(1, {"own1": "1\n"}, by="reviewer", fork=True)
    github.open(2, {"own2": "1\n"}, by="stranger", fork=True, user={"login": "reviewer"})
    head = github.push(2, {"own2": "theirs\n"}, by="stranger")
    office.hear()
    github.delete_fork(2)
    github.edit(2, body="The fork is gone.")
    office.hear()
    assert bot.stack(1).outsiders == ()
    assert [(o.author, o.head, o.approved_by) for o in bot.stack(2).outsiders] == [
        ("stranger", head, None)
    ]
    approve(office.context, NAME, 2, head, "reviewer")
    assert bot.stack(2).outsiders[0].approved_by == "reviewer"


def test_a_merge_group_starts_the_manual_gates_that_it_cannot_pass_without(office, bot):
    office.github.push_to_target({"stackqual.toml": CORPUS_GATE + MANUAL})
    office.opened(1, "pass")
    head = office.github.enqueue(1)["head_sha"]
    office.hear()
    with office.context.database.read() as session:
        group = session.scalar(select(QualificationRow).filter_by(head=head))
    assert group.requests.started == {"slow", "demanded"}
    assert not bot.qualification(1).requests.started


def test_run_full_holds_while_the_candidate_is_the_same(office, bot):
    github = office.github
    github.push_to_target({"stackqual.toml": CORPUS_GATE + MANUAL})
    office.opened(1, "pass")
    office.opened(2, "pass", base="pr1", draft=True)
    request_rerun(office.context, NAME, 2, Rerun(gates=("slow",)), "reviewer")
    seen = {bot.qualification(2).id}
    for act in lambda: github.edit(2, draft=False), lambda: github.squash_merge(1, "admin", True):
        act()
        office.hear()
        seen.add(bot.qualification(2).id)
        assert bot.qualification(2).requests.started == {"slow"}
    assert len(seen) == 3
    github.push(2, {"own2": "2\n"})
    office.hear()
    assert not bot.qualification(2).requests.started


@pytest.mark.parametrize("merged", [False, True])
def test_a_pull_from_a_named_target_moves_no_other_pull_out_of_scope(office, bot, merged):
    github = office.github
    github.push_to_target({"stackqual.toml": 'targets = ["main", "pr9", "*"]\n' + CORPUS_GATE})
    github.push_to_target({"stackqual.toml": 'targets = ["main"]\n' + CORPUS_GATE}, "old/play")
    github.open(9, {"fix": "1\n"}, "main", "old/play", by="stranger")
    if merged:
        github.squash_merge(9)
    github.open(1, {"own1": "1\n"}, base="pr9")
    github.open(2, {"own2": "1\n"}, base="pr1")
    office.hear()
    advance_dirty(office.context, SERVICE)
    assert settled(office) == WAITING
    assert (bot.stack(1).target, bot.stack(1).prerequisites) == ("pr9", ())
    assert [layer.pull for layer in bot.stack(2).layers] == [f"{NAME}#1", f"{NAME}#2"]
