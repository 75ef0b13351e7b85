import pytest

from stackqual.admin.repositories import register
from stackqual.db import reviews
from stackqual.db.tables import AuditRow, PullRow
from stackqual.qualifications.advance import advance
from stackqual.reviews import findings
from stackqual.web.access import SESSION_COOKIE
from tests.support.listening import Listener
from tests.web.site import PULLS, REPO

API, PAGE = f"{PULLS}/1/findings", f"/{REPO}/pull/1/findings"
EVIL = '<script>alert(1)</script>"><img src=x>\x1b[31m'
LIMIT = {"body": "Rare", "link": "https://example.org/1"}


@pytest.fixture
def review(hosted):
    """A pull by one who can only read, with one P1."""
    register(hosted.context, REPO, hosted.github.git_url)
    hosted.head = hosted.github.open(1, {"src/a.c": f"one\n{EVIL}\nthree\n"}, by="reader")
    hosted.bot = Listener(hosted.github, hosted.context)
    hosted.bot.hear()
    advance(hosted.context, hosted.bot.qualification(1).id)
    hosted.people = {by: hosted.session(by) for by in ("reviewer", "reader", "stranger")}
    hosted.send = lambda by, path="", **body: hosted.post(
        API + path, json=body, headers=hosted.people[by]
    )
    said = {"title": EVIL, "body": EVIL, "file": "a.c", "line": 2}
    assert hosted.send("reviewer", severity="P1", **said).status_code == 201
    return hosted


def blocking(review):
    with review.context.database.read() as session:
        pull = session.get_one(PullRow, review.bot.row(1).id)
        found = reviews.blocking_findings(session, pull)
        assert findings.counts(session, pull.id).blocking == len(found)
        return [(one.number, one.repaired) for one in found]


def test_who_may_take_which_step(review):
    send, repair = review.send, {"commit": review.head[:8].upper()}
    assert send("reviewer", severity="P2", title="A nit").json()["number"] == 2
    assert review.post(f"{API}/1/replies", json={"body": "Hi"}).status_code == 401
    assert send("reader", severity="P0", title="Mine").status_code == 403
    assert send("stranger", "/1/replies", body="Hi").status_code == 201
    assert send("stranger", "/1/repair", **repair).status_code == 403
    assert send("reader", "/1/repair", **repair).json()["repair"]["commit"] == review.head
    assert send("reader", "/1/resolve").status_code == 403
    assert blocking(review) == [(1, True)]
    assert send("reviewer", "/1/reopen").json()["repair"] is None

    review.github.roles["reader"] = "admin"
    review.people["token"] = review.bearer("admin", name="Reader")
    for by in ("reader", "token"):
        assert send(by, "/1/accept", **LIMIT).status_code == 403
        assert send(by, "/1/resolve").status_code == 403
    assert "author cannot close" in send("token", "/1/resolve").text
    assert send("token", severity="P0", title="Mine").json()["number"] == 3
    assert send("token", "/3/resolve").json()["state"] == "resolved"
    assert blocking(review) == [(1, False)]
    assert send("reviewer", "/1/accept", **LIMIT).json()["state"] == "accepted"
    assert blocking(review) == []

    steps = review.get(f"{API}/1/history").json()["items"]
    assert [step["action"] for step in steps] == ["replied", "repaired", "reopened", "accepted"]
    audited = [row.action for row in review.bot.rows(AuditRow) if "finding 1" in row.detail]
    assert len(audited) == 1 + len(steps)
    assert [one["number"] for one in review.get(API).json()["items"]] == [2, 3, 1]
    assert review.get(API, params={"state": "open", "per_page": 1}).json()["total"] == 1
    placed = findings.at_revision(review.context, REPO, 1, review.head)[0]
    assert (placed.file, placed.line) == ("src/a.c", 2)


def test_bad_input_is_named_and_a_refused_form_keeps_it(review):
    good = {"severity": "P1", "title": "Kept title"}
    for path, body, cause in [
        ("", good | {"title": " "}, "title is empty"),
        ("", good | {"severity": "P4"}, "severity"),
        ("", good | {"body": "a\0b"}, "NUL"),
        ("", good | {"line": 1}, "needs a file"),
        ("", good | {"file": "../b.c"}, "has no file"),
        ("", good | {"file": "src/a.c", "line": 4}, "ends at line 3"),
        ("", good | {"head": "f" * 40}, "not a revision"),
        ("/1/replies", {"body": "\r\n"}, "reply is empty"),
        ("/1/repair", {"commit": review.github.project.head("main")}, "own commit"),
        ("/1/repair", {"commit": review.head, "test": "t", "gate": "nope"}, "nope"),
        ("/1/accept", LIMIT | {"link": "javascript://host/%0aalert(1)"}, "http://"),
        ("/1/accept", LIMIT | {"body": ""}, "reason is empty"),
        ("/1/reopen", {"body": "Kept note"}, "open already"),
    ]:
        answer = review.send("reviewer", path, **body)
        assert (answer.status_code, cause in answer.text) == (400, True), answer.text
        page = review.post(PAGE + path, data=body, headers=review.people["reviewer"])
        assert (page.status_code, cause in page.text) == (400, True), (path, body)
        for kept in {"Kept title", "Kept note", *LIMIT.values()} & set(body.values()):
            assert kept in page.text
    assert review.get(API).json()["total"] == 1
    for address in (f"{API}/9", f"{PAGE}/9", f"{PAGE}/new?head=abc", f"{PAGE}?page=2"):
        assert review.get(address).status_code == 404


def test_a_finding_goes_from_raised_to_resolved_in_a_browser(review, page):
    def visit(by, address):
        secret = review.people[by]["Cookie"].partition("=")[2]
        page.context.add_cookies([{"name": SESSION_COOKIE, "value": secret, "url": review.url}])
        page.goto(review.url + address)
        assert page.locator("main script, main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

    visit("reviewer", f"{PAGE}/new?head={review.head}&file=src/a.c&line=2")
    assert "<script>" in page.locator("tr[aria-current]").inner_text()
    page.get_by_label("Title").fill(EVIL)
    page.get_by_label("Critical").check()
    page.get_by_role("button", name="Raise the finding").click()
    visit("reader", f"{PAGE}/2")
    assert page.get_by_role("button", name="Resolve").count() == 0
    page.get_by_label("Commit", exact=True).fill(review.head)
    page.get_by_label("Test or item").fill(EVIL)
    page.get_by_role("button", name="Mark repaired").click()
    visit("reviewer", f"{PAGE}/2")
    page.get_by_text("Not verified").wait_for()
    page.get_by_role("button", name="Resolve").click()
    page.get_by_text("It is resolved.").wait_for()
    visit("stranger", PAGE)
    page.get_by_text("1 finding blocks the merge").wait_for()
