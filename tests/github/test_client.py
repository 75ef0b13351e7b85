"""The real client against the fake: pages, ETags, redirects, faults and limits."""

from contextlib import closing

import pytest

from stackqual.core.errors import GitHubError
from stackqual.github.client import GitHub
from tests.support.project import NAME

COMMENTS = "issues/1/comments"


def bodies(client, **query):
    return [one["body"] for one in client.pages(NAME, "issues/comments", **query)]


def test_pages_are_followed_and_cost_nothing_when_unchanged(github, client):
    for n in range(5):
        github.comment(1, str(n))
    assert bodies(client, per_page=2) == list("01234")
    left = github.remaining
    assert bodies(client, per_page=2) == list("01234")
    assert github.remaining == left
    assert {r.headers["X-GitHub-Api-Version"] for r in github.asked()} == {"2022-11-28"}

    github.comment(1, "5")
    assert bodies(client, per_page=2) == list("012345")
    github.comment(1, "6")  # The full page before it is as it was.
    assert bodies(client, per_page=2) == list("0123456")


def test_what_is_returned_is_the_callers_own(client):
    client.get(NAME).clear()
    assert client.get(NAME)["full_name"] == NAME
    assert client.find(NAME, "pulls/9") is None
    with pytest.raises(GitHubError, match="not a list"):
        list(client.pages(NAME, ""))


def test_a_branch_name_is_escaped(github, client):
    github.push_to_target({"a": "1"}, "fix#1/é")
    assert client.get(NAME, "git/ref/heads/fix#1/é")["ref"] == "refs/heads/fix#1/é"


def test_a_renamed_repository_is_followed_and_a_post_stays_a_post(github, client):
    github.open(1, {"a": "1"})
    github.former_names, github.name = [NAME], "acme/gadgets"
    client.post(NAME, COMMENTS, {"body": "Hello \ud800"})
    assert bodies(client) == ["Hello \ud800"]


def test_the_token_goes_to_no_other_host(github, client, elsewhere):
    github.comment(1, "a"), github.comment(1, "b")
    github.fail(302, "GET", "pulls", headers={"Location": elsewhere.url})
    with pytest.raises(GitHubError, match="not given the credentials"):
        client.get(NAME, "pulls")
    github.url = elsewhere.url  # It is now in the Link header.
    with pytest.raises(GitHubError, match="not given the credentials"):
        bodies(client, per_page=1)
    assert elsewhere.requests == []


def test_reads_and_patches_are_tried_three_times(github, client):
    id = github.comment(1, "old")
    for status in (None, 500, 502):
        github.fail(status, "PATCH", times=2, acted=True)
        assert client.patch(NAME, f"issues/comments/{id}", {"body": "new"})["body"] == "new"
        github.fail(status, "GET", "comments", times=2)
        assert bodies(client) == ["new"]
    github.down = True
    with pytest.raises(GitHubError, match="503 to GET /repos/acme/widgets/pulls") as raised:
        client.find(NAME, "pulls")
    assert (raised.value.wait, len(github.asked("GET", "pulls"))) == (0, 3)


def test_a_post_that_may_have_been_acted_on_is_not_repeated(github, client):
    github.open(1, {"a": "1"})
    for posted, status in enumerate((None, 500, 502, 504), 1):
        github.fail(status, "POST", "comments", acted=True)
        with pytest.raises(GitHubError) as raised:
            client.post(NAME, COMMENTS, {"body": "Hello"})
        assert (raised.value.status, len(github.comments)) == (status, posted)


def test_a_post_that_was_refused_or_never_sent_is(github, client, elsewhere):
    github.open(1, {"a": "1"})
    github.fail(429, "POST", "comments", headers={"Retry-After": "1"})
    client.post(NAME, COMMENTS, {"body": "Hello"})
    assert len(github.comments) == 1

    elsewhere.stop()
    token = {"github_app_id": None, "github_private_key_file": None, "github_token": "t"}
    closed = type(github.settings)(github_url=elsewhere.url, github_api_url=None, **token)
    slept = github.clock.ahead
    with closing(GitHub(closed, github.clock)) as other, pytest.raises(GitHubError, match="answer"):
        other.post(NAME, COMMENTS, {"body": "Hello"})
    assert github.clock.ahead - slept == pytest.approx(1.25)


def test_a_lacking_permission_is_named_and_is_no_rate_limit(github, client):
    del github.permissions["checks"]
    with pytest.raises(GitHubError, match="it needs checks=write") as raised:
        client.post(NAME, "check-runs", {})
    assert (raised.value.status, raised.value.wait) == (403, 0)
    assert client.get(NAME)


def test_nothing_is_sent_until_a_limit_is_over(github, client):
    def refused():
        with pytest.raises(GitHubError) as raised:
            client.get(NAME, "pulls")
        return raised.value.wait

    client.get(NAME)
    github.fail(403, message="You have exceeded a secondary rate limit")
    assert refused() == 60
    sent = len(github.requests)
    assert 0 < refused() <= 60
    assert len(github.requests) == sent
    github.clock.sleep(60)

    github.remaining = 1
    assert client.get(NAME, "pulls") == []
    github.clock.sleep(refused())
    assert len(github.requests) == sent + 1
    assert client.get(NAME, "pulls") == []
