import copy
from datetime import timedelta

import pytest

from stackqual.admin.repositories import register
from stackqual.db import repositories
from stackqual.db.columns import now
from stackqual.db.tables import PermissionRow, PollRow, PullRow, TargetRow
from stackqual.github import polling
from stackqual.github.context import ServiceContext
from stackqual.qualifications.refresh import refresh
from tests.support.listening import Listener
from tests.support.project import NAME

LONG_AGO = "2020-01-01T00:00:00Z"


def needs(bot, number):
    return [int(p.pull.partition("#")[2]) for p in bot.stack(number).prerequisites]


def is_due(bot):
    with bot.context.database.read() as session:
        return polling.has_due_work(bot.context, session)


def test_an_import_brings_what_open_pulls_depend_on(bot, github, monkeypatch):
    monkeypatch.setattr("stackqual.github.polling.RECENTLY_CLOSED", 0)
    for number in (1, 2, 3):
        github.open(number, {f"f{number}": "x"})
    github.open(4, {"d": "4"}, base="pr2")
    for number in (1, 2, 3):
        github.squash_merge(number)
        github.pulls[number]["updated_at"] = LONG_AGO
    github.open(5, {"e": "5"}, by="stranger", fork=True)
    github.delete_fork(5)
    github.comment(5, "Depends on #1", by="stranger")
    assert is_due(bot)
    polling.poll_due_repositories(bot.context)
    assert not is_due(bot)
    assert (needs(bot, 4), needs(bot, 5), bot.row(3)) == ([2], [1], None)
    assert not bot.stack(5).reasons
    assert (bot.row(5).pull.body, bot.row(5).pull.from_fork) == ("", True)


def test_polling_alone_follows_pulls_comments_targets_and_merge_groups(bot, github):
    for number in (1, 2, 3):
        github.open(number, {f"f{number}": "x"})
    said = github.comment(3, "Depends on #1")
    bot.poll()
    assert needs(bot, 3) == [1]
    github.edit_comment(said, "Depends on #2")
    github.pulls[3]["updated_at"] = github.pulls[3]["created_at"]
    group = github.enqueue(1)
    tip = github.push_to_target({"new": "file"})
    bot.poll()
    assert needs(bot, 3) == [2]
    assert [row.commit for row in bot.rows(TargetRow)] == [tip]
    queued = bot.rows(PullRow)[-1].pull
    assert (queued.head, queued.base_branch, queued.state) == (group["head_sha"], "main", "open")

    del github.comments[said], github.pulls[2]
    github.dequeue(group)
    github.squash_merge(1)
    github.open(4, {"brief": "x"})
    github.close_pull(4)
    bot.poll()
    assert needs(bot, 3) == []
    assert [row.state for row in bot.rows(PullRow)] == [
        "merged",
        "closed",
        "open",
        "closed",
        "closed",
    ]


def test_an_idle_round_writes_no_pull_and_costs_next_to_nothing(bot, github):
    github.open(1, {"a": "1"}, body="Depends on #999")
    github.comment(1, "A remark")
    bot.poll()
    refresh(bot.context)
    for number in range(2, 13):
        github.pulls[number] = copy.deepcopy(github.pulls[1]) | {"number": number, "id": number}
    github.page_size = 5
    bot.poll()
    bot.poll()
    before, remaining = [(r.stale, r.unreported) for r in bot.rows(PullRow)], github.remaining
    bot.poll()
    assert github.remaining == remaining
    github.comment(1, "Our report", by=github.login)
    bot.hear(github.take_events()[-1:])
    bot.poll()
    assert [(row.stale, row.unreported) for row in bot.rows(PullRow)] == before
    assert len(before) == 12


def test_a_read_outranks_a_payload_of_the_same_second(bot, github):
    github.tick = 0
    github.open(1, {"a": "1"})
    bot.poll()
    github.edit(1, body="First")
    github.edit(1, body="Second")
    *_, first, second = github.take_events()
    bot.hear([second])
    bot.look()
    bot.hear([first])
    assert bot.row(1).pull.body == "Second"


@pytest.mark.parametrize("tick", [0, 1])
def test_a_slow_read_does_not_undo_a_newer_delivery(bot, github, tick):
    github.tick = tick
    github.open(1, {"a": "1"})
    bot.hear()

    def meanwhile(request):
        if request.path.endswith("/1/comments"):
            github.before = None
            github.push(1, {"a": "2"})
            bot.hear()

    github.before = meanwhile
    bot.poll()
    assert github.before is None
    assert bot.row(1).pull.head == github.head(1)


def test_a_pull_that_slips_between_pages_stays_open(bot, github):
    for number in (1, 2, 3):
        github.open(number, None)
    bot.poll()
    github.page_size = 2
    github.edit(1, title="Changed")

    def meanwhile(request):
        if request.path.endswith("/pulls") and request.query.get("page") == "2":
            github.close_pull(1)

    github.before = meanwhile
    bot.poll()
    assert github.asked("GET", "/pulls/3$")
    assert bot.row(3).state == "open"


@pytest.mark.parametrize(("status", "wait"), [(403, 900), (429, 900), (502, 0)])
def test_trouble_is_waited_out(bot, github, status, wait):
    github.open(1, {"a": "1"})
    github.fail(status, "GET", "/pulls$", times=99, headers={"Retry-After": wait} if wait else {})
    polling.poll_due_repositories(bot.context)
    (poll,) = bot.rows(PollRow)
    assert bot.row(1) is None
    assert poll.tries == 1
    assert poll.paused_until > now() + timedelta(seconds=wait - 60)
    github.faults.clear()
    github.clock.sleep(wait)
    bot.poll()
    assert bot.row(1).state == "open"
    assert bot.rows(PollRow)[0].problem is None


def test_one_repositorys_trouble_stops_no_other(bot, github):
    with bot.context.database.write() as session:
        lost = repositories.save(session, "acme/lost", local=False, url="x", default_branch="main")
        lost.id = 0
    github.open(1, {"a": "1"})
    polling.poll_due_repositories(bot.context)
    assert bot.row(1)
    assert (
        "no repository acme/lost"
        in {row.repository_id: row.problem for row in bot.rows(PollRow)}[0]
    )


def test_a_lagging_ref_is_retried_and_never_taken_for_the_head(bot, github):
    old = github.open(1, {"a": "1"}, fork=True)
    bot.poll()
    assert bot.stack(1).head == old
    github.lag()
    new = github.push(1, {"a": "2"})
    bot.poll()
    assert bot.qualification(1).superseded
    assert "does not contain" in bot.row(1).problem
    github.catch_up()
    bot.set(PullRow, retry_at=None)
    assert bot.stack(1).head == new


def outcome(bot):
    """All but history, which a lost delivery takes with it."""
    refresh(bot.context)
    rows = sorted(bot.rows(PullRow), key=lambda row: row.key)
    stacks = [bot.stack(row.pull.number) for row in rows if row.state == "open"]
    return [row.pull.model_dump(exclude={"earlier_bases"}) for row in rows], [
        (
            s.base,
            s.own_commits,
            s.candidate.tree,
            s.reasons,
            *(p.pull for p in s.prerequisites if not p.merged),
        )
        for s in stacks
    ]


@pytest.mark.parametrize("tick", [0, 1])
def test_dropped_doubled_and_shuffled_deliveries_end_as_an_undisturbed_run(bot, github, tick):
    github.tick = tick
    github.open(1, {"a": "1"})
    github.open(2, {"b": "2"}, base="pr1")
    github.open(3, {"c": "3"}, body="Depends on #1", draft=True)
    github.open(4, {"d": "4"})
    github.push(2, {"b": "22"})
    github.force_push(3, {"c": "33"})
    github.edit(3, body=None, draft=False)
    github.edit_comment(github.comment(3, "Depends on #4"), "Depends on #2")
    github.delete_comment(github.comment(2, "Depends on #4"))
    github.close_pull(4)
    github.squash_merge(1, delete_branch=True)
    events = github.take_events()
    bot.hear(events)
    expected = outcome(bot)
    assert [stack[4:] for stack in expected[1]] == [(), (f"{NAME}#2",)]

    for seed in range(3):
        home = github.settings.home.with_name(f"home{seed}")
        with ServiceContext(github.settings.model_copy(update={"home": home})) as context:
            register(context, NAME, github.git_url)
            other, github.events = Listener(github, context), events
            github.scramble(seed + 10 * tick)
            disturbed = github.take_events()
            other.hear(disturbed[: seed * 15])
            other.poll()
            other.hear(disturbed[seed * 15 :])
            other.look()
            assert outcome(other) == expected


def test_a_pull_whose_author_loses_write_access_becomes_an_outsiders(bot, github):
    github.open(1, {"a": "1"})
    github.open(2, {"b": "2"}, by="reviewer")
    bot.poll()
    assert bot.stack(1).outsiders == ()
    other = bot.qualification(2).id
    github.roles["author"] = "read"
    bot.set(PermissionRow, asked_at=now() - timedelta(hours=1))
    bot.poll()
    assert [outsider.author for outsider in bot.stack(1).outsiders] == ["author"]
    bot.poll()
    assert (bot.row(1).stale, bot.qualification(2).id) == (0, other)
