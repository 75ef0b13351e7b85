"""A real ``stackqual serve`` beside the fake GitHub, seen only by what GitHub would show."""

from contextlib import contextmanager

import pytest

from tests.support.github import hosting
from tests.support.project import CORPUS_GATE, NAME, tool, wait_for
from tests.support.sandbox import sandboxed
from tests.support.service import Service

VERDICT, ORDER = "stackqual/qualification", "stackqual/merge-order"
BROKEN = tool('grep -q alpha "$1" && exit 1')
NUMBERS = """
[corpora.items]
path = "corpus"
[gates.numbers]
kind = "numerical"
corpus = "items"
format = "text"
run = ["{tree}/tool", "{input}"]
reference = ["{base}/model", "{input}"]
"""


@contextmanager
def team(project, **options):
    service = Service(project)
    with hosting(project, **{"poll_seconds": 1, "requalify_seconds": 0} | options) as github:
        added = project.run("repo", "add", NAME, "--url", github.git_url)
        assert added.returncode == 0, added.stderr
        service.start()
        try:
            yield github, service
        finally:
            service.__exit__()


def shows(github, head, verdict, order=None):
    """Wait for that verdict, and for merge-order to be green or to be anything else."""

    def is_so():
        found = github.checks_on(head)
        in_order = order is None or (ORDER in found and (found[ORDER] == "success") == order)
        return found.get(VERDICT) == verdict and in_order

    wait_for(is_so, 60)


def ever_green(github, head, name=VERDICT):
    return any(
        (written.get("name") or written.get("context")) == name
        and (written.get("head_sha") or written.get("sha")) == head
        and (written.get("conclusion") or written.get("state")) == "success"
        for kind, written in github.timeline
        if kind in ("check_run", "status")
    )


def test_a_stack_lands_from_the_bottom_through_the_queue(project):
    project.start()
    with team(project, private=True) as (github, service):
        broken = github.open(1, {"tool": BROKEN})
        child = github.open(2, {"README": "words"}, start="main", body="Depends on #1")
        github.deliver(service.url)
        shows(github, broken, "failure", order=False)
        shows(github, child, "success", order=False)

        github.expire_tokens()
        mended = github.force_push(1, {"tool": tool(": mended")})
        github.deliver(service.url)
        shows(github, mended, "success", order=True)
        assert not ever_green(github, child, ORDER)

        wait_for(lambda: github.comments_on(1, github.login))  # A merged pull gets no first one.
        github.squash_merge(1)
        github.deliver(service.url)
        shows(github, child, "success", order=True)
        group = github.enqueue(2)
        github.open(3, {"tool": BROKEN})
        behind = github.enqueue(3, group)
        github.deliver(service.url)
        shows(github, group["head_sha"], "success", order=True)
        shows(github, behind["head_sha"], "failure", order=False)
        assert [len(github.comments_on(n, github.login)) for n in (1, 2)] == [1, 1]


def test_lost_doubled_and_shuffled_deliveries_and_an_outage_end_in_the_same_verdicts(project):
    project.start()
    with team(project) as (github, service):
        github.fail(502, "POST", "comments", acted=True)
        github.fail(429, "GET", "pulls", headers={"Retry-After": "1"})
        github.fail(
            403, "POST", "check-runs", message="secondary rate limit", headers={"Retry-After": "1"}
        )
        github.open(1, {"tool": BROKEN})
        github.force_push(1, {"one": "1"})
        github.open(2, {"two": "2"}, base="pr1")
        github.push(2, {"tool": BROKEN})
        github.open(3, {"three": "3"}, body="Depends on #9")
        github.edit(3, body=None)
        github.open(4, {"four": "4"})
        github.comment(4, "Depends on #5")
        github.open(5, {"five": "5"})
        github.close_pull(5)
        github.open(6, {"six": "6"}, by="reviewer", fork=True)
        github.delete_fork(6)
        github.scramble(seed=5)
        github.down = True
        github.deliver(service.url)
        wait_for(lambda: any(request.status == 503 for request in github.requests))
        github.down = False
        verdicts = {1: "success", 2: "failure", 3: "success", 4: "action_required", 6: "success"}
        for number, verdict in verdicts.items():
            shows(github, github.head(number), verdict, order=verdict == "success")
            wait_for(lambda number=number: github.comments_on(number, github.login))
        assert {len(github.comments_on(number, github.login)) for number in verdicts} == {1}


def test_by_polling_alone_no_pull_passes_itself(project):
    count = '#!/bin/sh\nwc -c < "$1"\n'
    project.start(NUMBERS, tool=count, model=count)
    wrong = '#!/bin/sh\ngrep -q alpha "$1" && echo 0 || wc -c < "$1"\n'
    cheats = [
        {"stackqual.toml": CORPUS_GATE},
        {"model": wrong},
        {"corpus/a.txt": None},
        {"corpus/a.txt": "tamed"},
    ]
    with team(project, app=False, webhook_secret=None) as (github, _):
        heads = [github.open(n, {"tool": wrong} | cheat) for n, cheat in enumerate(cheats, 1)]
        honest = github.open(9, {"README": "words"})
        for head, verdict in zip(heads, ["failure"] * 3 + ["error"], strict=True):
            shows(github, head, verdict, order=False)
            assert not ever_green(github, head)
        shows(github, honest, "success", order=True)

        moved = github.push_to_target({"model": wrong, "tool": wrong})
        wait_for(lambda: any(moved[:7] in comment["body"] for comment in github.comments_on(9)))
        shows(github, honest, "success", order=True)


@pytest.mark.parametrize("boxed", [True, False])
def test_a_strangers_code_runs_only_as_approved_and_only_in_the_sandbox(project, boxed):
    project.start()
    snooping = tool(f"test -r {project.home}/stackqual.db && exit 1")
    with team(project, sandbox=sandboxed()["STACKQUAL_SANDBOX"] if boxed else "off") as (
        github,
        service,
    ):
        first = github.open(1, {"tool": snooping}, by="stranger", fork=True)
        github.comment(1, f"/stackqual approve {first}", by="stranger")
        github.deliver(service.url)
        assert service.verdict(1).codes == ["approval_needed"]

        github.comment(1, f"/stackqual approve {first}", by="reviewer")
        second = github.force_push(1, {"tool": snooping + "# swapped"})
        github.deliver(service.url)
        shows(github, second, "action_required", order=False)
        assert service.verdict(1).codes == ["approval_needed"]

        github.comment(1, f"/stackqual approve {second}", by="reviewer")
        github.deliver(service.url)
        if boxed:
            shows(github, second, "success", order=True)
        else:
            wait_for(lambda: service.verdict(1).codes == ["infrastructure"])
            wait_for(
                lambda: any("not sandboxed" in c["body"].lower() for c in github.comments_on(1))
            )
            assert not ever_green(github, second)
