from datetime import timedelta

import pytest

from stackqual.core.errors import StackqualError
from stackqual.core.facts import Rerun
from stackqual.db.columns import now
from stackqual.db.tables import AuditRow, CommandRow, PullRow, RepositoryRow
from stackqual.github.command_syntax import CommentRequest, command_lines, parse_commands

RERUN = "/stackqual rerun"


@pytest.mark.parametrize(
    "body",
    [
        f"> {RERUN}",
        f"> He said\n{RERUN}",
        f"```\n{RERUN}\n```",
        f"~~~\n\n{RERUN}",
        f"    {RERUN}",
        f"Try {RERUN}",
        f"`{RERUN}`",
        f"Try `this\n{RERUN}\n` once",
        f"Hi <!--\n{RERUN}\n-->",
        f"<!--\n\n{RERUN}\n\n-->",
        f"- {RERUN}",
        "/stackqualify rerun",
    ],
)
def test_a_mention_of_a_command_is_not_a_command(body):
    assert command_lines(body) == []


@pytest.mark.parametrize(
    ("body", "order"),
    [
        (f"Flaky, see `x`.\r\n{RERUN}\r\nThanks", CommentRequest(rerun=Rerun(everything=True))),
        ("> Why?\n\n/StackQual  Rerun `unit` ", CommentRequest(rerun=Rerun(gates=("unit",)))),
        ("/stackqual approve ab\n/stackqual run-full", CommentRequest(("ab",), Rerun(full=True))),
        ("/stackqual probe", CommentRequest(rerun=Rerun(probe=True))),
    ],
)
def test_commands_are_read(body, order):
    assert parse_commands(command_lines(body)) == order


@pytest.mark.parametrize("line", ["/stackqual", "/stackqual approve", "/stackqual probe it"])
def test_a_mistake_lists_the_valid_commands(line):
    with pytest.raises(StackqualError, match="The commands are rerun"):
        parse_commands([line])


def done(bot):
    return [(row.actor, row.action) for row in bot.rows(AuditRow) if row.action != "register"]


@pytest.fixture
def opened(bot, github):
    head = github.open(1, {"a": "1"}, by="stranger", fork=True)
    bot.hear()
    bot.qualification(1)
    return head


def test_a_command_runs_once_however_it_arrives(bot, github, opened):
    delivered = github.comment(1, RERUN, by="reviewer")
    events = github.take_events()
    polled = github.comment(1, f"/stackqual approve {opened}\n/stackqual run-full", by="admin")
    for _ in range(2):
        bot.hear(events)
        bot.poll()
        bot.obey()
    bot.hear()
    bot.obey()
    assert done(bot) == [("reviewer", "rerun"), ("admin", "approve_run"), ("admin", "run_full")]
    assert github.reactions_to(delivered) == github.reactions_to(polled) == ["+1"]
    assert bot.stack(1).outsiders[0].approved_by == "admin"


def test_run_full_starts_what_waits_and_repeats_nothing(bot, github, opened):
    github.comment(1, "/stackqual run-full", by="reviewer")
    bot.poll()
    bot.obey()
    requests = bot.qualification(1).requests
    assert (requests.started, requests.reruns, requests.rebuild) == ({"slow"}, {}, None)
    assert not requests.named


def test_a_gate_that_is_rerun_by_name_stays_free_of_the_focused_gates(bot, github, opened):
    for command in ("rerun slow", "probe"):
        github.comment(1, f"/stackqual {command}", by="reviewer")
        bot.poll()
        bot.obey()
        assert bot.qualification(1).requests.named == {"slow"}


@pytest.mark.parametrize("heard", [True, False])
def test_strangers_edits_the_past_and_our_own_words_move_nothing(bot, github, opened, heard):
    github.comment(1, RERUN, by="reviewer")
    bot.set(RepositoryRow, added_at=now() + timedelta(hours=1))
    bot.hear() if heard else bot.poll()
    bot.set(RepositoryRow, added_at=now() - timedelta(hours=1))
    github.roles["former"] = "write"
    for login in ("stranger", "reader", "former", github.login, None):
        github.comment(1, RERUN, by=login)
    github.comment(1, "/stackqual nonsense", by="stranger")
    github.edit_comment(github.comment(1, "Hello", by="reviewer"), RERUN)
    github.delete_comment(github.comment(1, RERUN, by="reviewer"))
    bot.hear() if heard else bot.poll()
    del github.roles["former"]
    bot.obey()
    assert (done(bot), github.timeline) == ([], [])
    assert {(row.outcome, row.due_at) for row in bot.rows(CommandRow)} == {("ignored", None)}


def test_a_mistake_gets_one_reply_though_its_answer_is_lost(bot, github, opened):
    mistaken = github.comment(1, f"{RERUN} @all<b>", by="reviewer")
    github.fail(502, "POST", "/1/comments", acted=True)
    bot.hear()
    for _ in range(3):
        bot.obey()
    (reply,) = github.comments_on(1, by=github.login)
    assert "\n\n    The policy has no gate '@all<b>'. Use corpus or slow.\n" in reply["body"]
    assert (done(bot), github.reactions_to(mistaken)) == ([], ["confused"])


def test_an_approval_is_checked_against_the_head_that_github_has(bot, github, opened):
    new = github.push(1, {"a": "2"})
    github.take_events()
    for head in (opened, new):
        github.comment(1, f"/stackqual approve {head}", by="reviewer")
    bot.hear()
    bot.obey()
    assert [approval.head for approval in bot.row(1).pull.edits.run_approvals] == [new]
    assert f"is {new}, not {opened}" in github.comments_on(1, by=github.login)[0]["body"]


def test_a_command_outlasts_an_outage_and_waits_for_its_pull(bot, github):
    github.open(1, {"a": "1"})
    github.take_events()
    asked = github.comment(1, f"{RERUN} slow", by="reviewer")
    bot.hear()
    github.down = True
    bot.obey()
    github.down = False
    github.clock.sleep(600)
    bot.obey()
    assert done(bot) == []
    bot.qualification(1)
    bot.obey()
    assert bot.qualification(1).requests.reruns.keys() == {"slow"}
    assert github.reactions_to(asked) == ["+1"]


@pytest.mark.parametrize("event", ["check_run", "check_suite"])
def test_a_writers_rerun_button_reruns_all_that_share_the_head(bot, github, event):
    head = github.open(1, {"a": "1"})
    github.open(2, None, start=head)
    github.open(3, {"c": "3"})
    group = github.enqueue(3)
    for by, sha in [("reader", github.head(3)), ("author", head), ("author", group["head_sha"])]:
        github.emit(event, by, action="rerequested", **{event: {"head_sha": sha}})
    github.scramble(drop=0)
    bot.hear()
    bot.obey()
    rerun = {row.key[:2] for row in bot.rows(PullRow) if row.rerun == Rerun(everything=True)}
    assert (rerun, len(done(bot))) == ({"#1", "#2", "@g"}, 3)
