"""The fake's verbs, as the real client, git and the intake see them."""

import pytest

from tests.support.github import on_github
from tests.support.project import NAME


@pytest.mark.parametrize("app", [True, False])
def test_a_private_stack_from_opening_to_landing(project, app):
    with on_github(project, app=app, private=True) as (github, context):
        client, mirror = context.github, context.mirror(NAME)
        github.open(1, {"a": "1"})
        github.open(2, {"b": "1"}, base="pr1", by="stranger", fork=True)
        github.lag()
        old, new = github.head(2), github.push(2, {"b": "2"})
        assert mirror.fetch_pull(github.git_url, 2) == old
        github.catch_up()
        assert mirror.fetch_pull(github.git_url, 2) == new

        client.post(NAME, "issues/2/comments", {"body": "Hello"})
        assert len(github.comments_on(2, by=client.login())) == 1
        client.post(NAME, f"statuses/{new}", {"state": "pending", "context": "ours"})
        assert github.checks_on(new) == {"ours": "pending"}

        group = github.enqueue(1)
        [queued] = client.get(NAME, "git/matching-refs/heads/gh-readonly-queue/")
        assert queued["object"]["sha"] == group["head_sha"]
        github.dequeue(group)
        landing = github.squash_merge(1, delete_branch=True)
        assert mirror.fetch_branch(github.git_url, "main") == landing
        github.delete_fork(2)
        [left] = client.pages(NAME, "pulls")
        assert (left["number"], left["base"]["ref"], left["head"]["repo"]) == (2, "main", None)
        assert "recorded" in github.deliver(context)
