import json
import os
import random
from pathlib import Path
from urllib.parse import urlencode

import pytest

from stackqual.admin.repositories import register
from stackqual.db import pulls, repositories
from stackqual.db.tables import AuditRow, BacklogRow, DeliveryRow, PullRow
from stackqual.github import finding_import, intake
from stackqual.github.context import ServiceContext
from stackqual.github.intake import Delivery
from stackqual.github.payloads import json_of
from stackqual.settings import Settings
from tests.support.intake import receive
from tests.support.listening import Listener
from tests.support.project import NAME


def public_examples():
    """octokit/webhooks' examples, as EVENT/NAME.json."""
    if named := os.environ.get("GITHUB_PAYLOADS"):
        return sorted(Path(named).glob("*/*.json"))
    return sorted(Path(__file__).parents[4].glob("*/data/github-payloads/*/*.json"))


@pytest.mark.skipif(not public_examples(), reason="GITHUB_PAYLOADS names no folder of examples")
def test_every_public_example_is_accepted(bot):
    unused = {}
    for path in public_examples():
        body = path.read_bytes()
        if repository := json.loads(body).get("repository"):
            with bot.context.database.write() as session:
                name = repository["full_name"]
                repositories.save(session, name, local=False, url="none", default_branch="main")
        for sent in (body, urlencode({"payload": body}).encode()):
            outcome = receive(bot.context, Delivery(None, path.parent.name, sent))
            if outcome != "recorded":
                unused[path.parent.name] = outcome
    assert unused.keys() <= {"check_run", "issue_comment"}, unused
    assert {row.key[0] for row in bot.rows(PullRow)} == {"#", "@"}


@pytest.mark.parametrize("form", ["payload=%7B%7D", "a=1&payload=%7B%7D", "a=&payload=%7B%7D&b=2"])
def test_a_forms_fields_come_in_any_order(form):
    assert json_of(form.encode()) == b"{}"


def test_json_that_quotes_a_form_is_json():
    assert json_of(body := b' {"body": "a&payload=1"}') == body


@pytest.mark.sqlite
def test_a_delivery_that_fails_on_sqlite_is_logged_and_withholds_the_verdict(
    project, desk, monkeypatch
):
    def fail(*arguments):
        raise ZeroDivisionError

    project.pull(1, {"README": "old"})
    desk.announce(1)
    project.pull(1, {"README": "new"})
    with monkeypatch.context() as patch:
        patch.setattr(pulls, "add_revision", fail)
        with pytest.raises(ZeroDivisionError):
            desk.announce(1)
    outcomes = [row.outcome for row in Listener(None, desk.context).rows(DeliveryRow)]
    assert outcomes == ["recorded", "failed: ZeroDivisionError"]
    assert desk.peek(1).verdict == "inconclusive"


@pytest.mark.sqlite
def test_a_backlog_that_was_restored_from_postgres_is_processed_on_sqlite(bot, github):
    github.open(1, {"a": "1"})
    with bot.context.database.write() as session:
        for event in github.take_events():
            session.add(BacklogRow(guid=event.guid, event=event.name, payload=event.body))
    intake.process_backlog(bot.context)
    assert (bot.rows(BacklogRow), bot.row(1).state) == ([], "open")


def converse(github):
    github.open(1, {"a": "1"})
    first = github.review(1, "changes_requested", "No.")
    root = github.remark(first, "a", 1, "Why?")
    other = github.remark(first, "a", 2, "And this?")
    github.remark(github.review(1, "commented", by="author"), "a", 1, "Because.", root)
    github.delete_remark(github.remark(first, "a", 3, "Oops"))
    github.edit_remark(root, "Why so?")
    github.resolve_thread(root)
    github.resolve_thread(other)
    github.resolve_thread(other, resolved=False)
    github.dismiss_review(first)
    return root


def conversation(bot):
    with bot.context.database.read() as session:
        pull = bot.repository().id, 1
        return (
            [(r.author, r.state, r.body) for r in finding_import.reviews_on_pull(session, *pull)],
            [
                (c.author, c.line, c.body, c.reply_to, c.resolved)
                for c in finding_import.line_comments_on_pull(session, *pull)
            ],
        )


@pytest.mark.parametrize("seed", [0, 1, 2, "lost"])
def test_reviews_end_the_same_in_any_order(bot, github, seed):
    root, resolved = converse(github), seed != "lost"
    if resolved:
        github.scramble(seed, drop=0)
        bot.hear()
    else:  # GitHub's REST API does not tell which threads are resolved.
        bot.hear([e for e in github.take_events() if e.payload.get("action") == "created"])
        bot.poll()
        github.edit(1, title="Changed")
        bot.poll()
    assert conversation(bot) == (
        [("reviewer", "dismissed", "No."), ("author", "commented", "")],
        [
            ("reviewer", 1, "Why so?", None, resolved),
            ("reviewer", 2, "And this?", None, False),
            ("author", 1, "Because.", root, resolved),
        ],
    )


def test_only_github_itself_makes_a_repository_public(bot, github):
    assert not bot.repository().private
    github.emit("repository", "admin", action="publicized")
    late = github.take_events()
    github.private = True
    github.emit("ping", "admin")
    bot.hear()
    bot.hear(late)
    assert bot.repository().private
    bot.poll()
    assert bot.repository().private
    github.private = False
    github.emit("repository", "admin", action="publicized")
    bot.hear()
    bot.look()
    assert not bot.repository().private


def test_a_slow_read_does_not_open_a_repository_that_was_just_closed(bot, github):
    github.private = True
    github.emit("repository", "admin", action="privatized")
    github.private = False
    github.before = lambda request: bot.hear()
    bot.poll()
    assert bot.repository().private


def test_a_repository_is_private_until_github_answers_or_while_the_operator_says(bot, github):
    github.down = True
    assert register(bot.context, NAME, github.git_url, by="ann").private
    github.down = False
    bot.poll()
    assert not bot.repository().private
    register(bot.context, NAME, github.git_url, private=True)
    bot.poll()
    assert bot.repository().private
    assert ("ann", "register") in [(row.actor, row.action) for row in bot.rows(AuditRow)]


def test_without_credentials_the_newest_payload_says_whether_it_is_private(project):
    project.start()
    days = [1, 2, 3]
    random.Random(1).shuffle(days)
    with ServiceContext(Settings(home=project.home)) as context:
        register(context, NAME, str(project.path))
        for day in (*days, 1):
            sent = {"full_name": NAME, "private": day == 3, "updated_at": f"2026-01-0{day}T00:00Z"}
            body = json.dumps({"repository": sent}).encode()
            assert receive(context, Delivery(None, "repository", body)) == "recorded"
        assert Listener(None, context).repository().private
