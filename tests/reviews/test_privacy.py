"""A public pull may name a private one. It learns nothing by that."""

import json

import pytest

from stackqual.admin.access import Access
from stackqual.admin.repositories import register, share
from stackqual.core.errors import NotFoundError
from stackqual.core.roles import ANONYMOUS, OPERATOR
from stackqual.qualifications.advance import advance_dirty
from stackqual.qualifications.refresh import refresh
from stackqual.qualifications.status import AwaitedVerdict, document_if_decided
from stackqual.reviews.references import mark_snapshot
from tests.support.desk import Desk
from tests.support.project import NAME

OTHER = "acme/gears"


class Neighbours(Desk):
    def settle(self):
        refresh(self.context)
        advance_dirty(self.context, "")
        return self.peek(1)

    def push_there(self, text):
        self.project.pull(7, {"seven": text})
        self.deliver(json.loads(json.dumps(self.payload(7)).replace(NAME, OTHER)))

    def close(self, repo, private=True):
        register(self.context, repo, str(self.project.path), private=private)

    def depend(self, files):
        self.project.pull(1, files, body=f"Depends on {OTHER}#7")
        self.announce(1)
        return self.settle()


@pytest.fixture
def desk(project):
    project.start('paths = ["src/**"]\n[gates.lab]\nkind = "external"')
    made = Neighbours(project)
    with made.context:
        register(made.context, OTHER, str(project.path))
        made.push_there("7")
        refresh(made.context)
        yield made


def test_a_snapshot_mark_shows_only_where_its_pull_does(desk):
    desk.depend({"src/one": "1"})
    mark_snapshot(desk.context, OTHER, 7, "", "maintainer")
    assert "reference_only" in [reason.code for reason in desk.peek(1).reasons]
    desk.close(OTHER)
    assert "snapshot" not in desk.depend({"src/one": "2"}).model_dump_json()


def test_a_private_push_neither_unsettles_a_public_pull_nor_prolongs_a_wait(desk):
    desk.close(OTHER)
    before = desk.depend({"elsewhere": "1"})
    desk.push_there("again")
    assert desk.peek(1) == before
    assert document_if_decided(desk.context, AwaitedVerdict(NAME, 1))


@pytest.mark.parametrize("by_delivery", [False, True])
def test_a_repository_that_closes_leaves_the_pulls_that_depended_on_it(desk, by_delivery):
    assert desk.depend({"src/one": "1"}).prerequisites[0].head
    if by_delivery:
        desk.deliver({"repository": {"full_name": OTHER, "private": True}}, "repository")
    else:
        desk.close(OTHER)
    assert desk.settle().prerequisites[0].head is None


def test_a_repository_that_opens_releases_its_private_prerequisites(desk):
    desk.close(OTHER)
    desk.close(NAME)
    share(desk.context, OTHER, NAME)
    before = desk.depend({"src/one": "1"})
    assert before.prerequisites[0].head
    desk.close(NAME, private=False)
    with pytest.raises(NotFoundError):
        Access(desk.context, ANONYMOUS).repository_of(before.id)
    assert Access(desk.context, OPERATOR).repository_of(before.id)
    assert desk.peek(1).id is None
    assert desk.settle().prerequisites[0].head is None
    assert Access(desk.context, ANONYMOUS).repository_of(desk.peek(1).id)
