import pytest

from stackqual.admin.repositories import register
from stackqual.db import reviews
from stackqual.db.columns import now
from stackqual.db.paging import Window
from stackqual.db.tables import ImportedCommentRow
from stackqual.github import finding_import
from stackqual.github.context import ServiceContext
from stackqual.reviews import findings
from stackqual.reviews.findings import reopen, resolve
from tests.support.desk import Desk
from tests.support.github import on_github
from tests.support.listening import Listener
from tests.support.project import NAME


@pytest.fixture
def bot(project):
    project.start()
    with on_github(project, app=False) as (github, context):
        github.open(1, {"src/a.c": "one\ntwo\nthree\n"})
        yield Listener(github, context)


@pytest.fixture
def github(bot):
    return bot.github


def listed(context):
    return findings.list_findings(context, NAME, 1, Window()).items


def standing(bot):
    bot.hear()
    bot.obey()
    return sorted(
        (one.title, one.severity or "", one.state)
        for one in listed(bot.context)
        if one.state != "withdrawn"
    )


def history(bot, number):
    steps = findings.history(bot.context, NAME, 1, number, Window()).items
    return [(step.action, step.by, step.body) for step in steps]


def blocking(bot):
    with bot.context.database.read() as session:
        return [one.number for one in reviews.blocking_findings(session, bot.row(1))]


def test_only_the_findings_of_writers_other_than_the_author_count(bot, github):
    for by in ("reviewer", "reader", "stranger", "author", None):
        github.comment(1, f"1. [P1] From {by} at a.c:2", by=by)
    github.comment(1, "<!-- stackqual:report -->\nP1: Ours", by=github.login)
    github.remark(github.review(1, "commented", by="stranger"), "src/a.c", 1, "P0: Thread")
    assert standing(bot) == [("From reviewer at a.c:2", "P1", "open"), ("P0: Thread", "", "open")]
    bot.qualification(1)
    first = listed(bot.context)[0]
    assert (first.now.file, first.now.line, first.head) == ("src/a.c", 2, github.head(1))
    assert blocking(bot) == [first.number]


def test_a_finding_blocks_the_pull_until_github_answers(bot, github):
    github.comment(1, "P1: From a stranger", by="stranger")
    github.comment(1, "P2: From a writer", by="reviewer")
    github.down = True
    assert standing(bot) == []
    assert blocking(bot) == [0]
    assert [row.tries for row in bot.rows(ImportedCommentRow)] == [1, 1]
    github.down = False
    bot.set(ImportedCommentRow, due_at=now())
    assert standing(bot) == [("From a writer", "P2", "open")]
    assert blocking(bot) == []
    with bot.context.database.read() as session:
        assert not finding_import.has_unchecked_authors(session)


def converse(github):
    said = github.comment(1, "1. [P1] Wrong bank\n2. [P2] A nit\n3. [P0] No wait", by="reviewer")
    github.edit_comment(said, "1. [P3] Wrong banks\n2. [P1] Added later", by="author")
    github.delete_comment(github.comment(1, "P1: Deleted\nP3: Trivial", by="reviewer"), "author")
    review = github.review(1, "changes_requested", "**P1:** In a review")
    github.edit_review(review, "Fine.")
    answer = github.review(1, "commented", by="author")
    hidden, mended, plain = (
        github.remark(review, "src/a.c", line, body)
        for line, body in enumerate(["[P1] Hidden", "[P1] Mended", "Why?"], 1)
    )
    github.remark(answer, "src/a.c", 1, "P1: Not so", hidden)
    github.remark(review, "src/a.c", 3, "P1: In a reply", plain)
    github.edit_remark(hidden, "Never mind")
    github.resolve_thread(hidden, by="author")
    github.resolve_thread(mended, by="author")
    github.resolve_thread(mended, resolved=False)
    github.resolve_thread(mended)
    github.resolve_thread(plain, by="author")
    github.delete_remark(github.remark(review, "src/a.c", 1, "P0: Erased"))
    github.delete_remark(github.remark(review, "src/a.c", 1, "Oops"))


def test_edits_and_deletions_end_the_same_in_any_order_and_unblock_nothing(bot, github):
    converse(github)
    events = github.take_events()
    for seed in range(3):
        home = github.settings.home.with_name(f"home{seed}")
        with ServiceContext(github.settings.model_copy(update={"home": home})) as context:
            register(context, NAME, github.git_url)
            other, github.events = Listener(github, context), list(events)
            if seed:
                github.scramble(seed, drop=0)
            for event in github.take_events():
                other.hear([event])
                other.obey()
            for _ in range(2):
                assert standing(other) == [
                    ("Added later", "P1", "open"),
                    ("Deleted", "P1", "open"),
                    ("Erased", "P0", "open"),
                    ("Hidden", "P1", "open"),
                    ("In a reply", "P1", "open"),
                    ("In a review", "P1", "open"),
                    ("Mended", "P1", "resolved"),
                    ("No wait", "P0", "open"),
                    ("Why?", "", "resolved"),
                    ("Wrong banks", "P1", "open"),
                ], seed
                other.poll()


def test_polling_alone_imports_reviews_and_follows_replies(bot, github):
    review = github.review(1, "changes_requested", "1. [P0] In the body")
    root = github.remark(review, "src/a.c", 2, "**P1** On a line")
    reply = github.remark(github.review(1, "commented", by="author"), "src/a.c", 2, "No.", root)

    def polled():
        github.events.clear()
        bot.poll()
        return standing(bot)

    assert polled() == [("In the body", "P0", "open"), ("On a line", "P1", "open")]
    assert history(bot, 2) == [("replied", "author", "No.")]
    (shown,) = findings.list_reviews(bot.context, NAME, 1, Window()).items
    assert shown.state == "changes_requested"
    github.edit_remark(reply, "Yes.")
    polled()
    assert history(bot, 2) == [("replied", "author", "Yes.")]
    github.delete_remark(reply)
    github.delete_remark(root)
    assert len(polled()) == 2
    assert sorted(body for _, _, body in history(bot, 2)) == [
        "*Deleted on GitHub.*",
        "Its comment was deleted. It blocks until a reviewer closes it here.",
    ]
    asked = len(github.asked("GET", "/reviews|/pulls/1/comments"))
    polled()
    assert len(github.asked("GET", "/reviews|/pulls/1/comments")) == asked


@pytest.mark.parametrize("by", ["author", "stranger", "actions[bot]"])
def test_who_cannot_resolve_a_blocking_thread(bot, github, by):
    github.roles["actions[bot]"] = "write"
    root = github.remark(github.review(1, "commented"), "src/a.c", 1, "P1: Wrong")
    github.resolve_thread(root, by=by)
    assert standing(bot) == [("Wrong", "P1", "open")]
    assert [step[:2] for step in history(bot, 1)] == [("noted", by)]


def test_the_author_resolving_again_shows_that_it_was_opened_again(bot, github):
    root = github.remark(github.review(1, "commented"), "src/a.c", 1, "P1: Wrong")
    github.resolve_thread(root)
    assert standing(bot) == [("Wrong", "P1", "resolved")]
    github.resolve_thread(root, resolved=False)
    github.events.clear()
    github.resolve_thread(root, by="author")
    assert standing(bot) == [("Wrong", "P1", "open")]
    resolve(bot.context, (NAME, 1, 1), "reviewer")
    github.resolve_thread(root, by="author")
    assert standing(bot) == [("Wrong", "P1", "resolved")]


def test_what_is_decided_here_outlasts_redeliveries(bot, github):
    review = github.review(1, "commented", "P1: Closed here")
    standing(bot)
    github.resolve_thread(github.remark(review, "src/a.c", 1, "P1: Reopened here"))
    nit = github.remark(review, "src/a.c", 1, "P3: Grows")
    github.resolve_thread(nit, by="author")
    events = list(github.events)
    standing(bot)
    resolve(bot.context, (NAME, 1, 1), "reviewer")
    reopen(bot.context, (NAME, 1, 2), "reviewer")
    github.edit_remark(nit, "P1: Grows")
    github.events += [type(event)(event.name, None, event.body) for event in events]
    bot.poll()
    assert standing(bot) == [
        ("Closed here", "P1", "resolved"),
        ("Grows", "P1", "open"),
        ("Reopened here", "P1", "open"),
    ]


def test_without_credentials_the_signed_association_decides(project):
    project.start()
    project.pull(1, {"a": "1"})
    desk = Desk(project)
    with desk.context:
        for id, association in enumerate(["COLLABORATOR", "CONTRIBUTOR", "NONE", None], 1):
            said = desk.comment(1, f"P1: By {association}", by=f"login{id}", id=id)
            said["comment"]["author_association"] = association
            desk.deliver(said, "issue_comment")
        desk.announce(1)
        assert [one.title for one in listed(desk.context)] == ["By COLLABORATOR"]
