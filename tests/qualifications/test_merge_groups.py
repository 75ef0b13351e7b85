from stackqual.db import repositories
from stackqual.qualifications import merge_groups
from stackqual.qualifications.refresh import refresh
from stackqual.qualifications.status import pull_document
from tests.support.project import NAME

BRANCH = "gh-readonly-queue/main/pr-2-0"


def record(desk, head, gone=False, read=False):
    with desk.context.database.write() as session:
        repository = repositories.registered(session, NAME)
        merge_groups.record_group(session, repository, BRANCH, head, "main", gone=gone, read=read)
    refresh(desk.context)
    with desk.context.database.read() as session:
        rows = merge_groups.open_groups(session, repositories.registered(session, NAME))
        return [pull_document(session, row) for row in rows]


def queue(project, *numbers):
    project.git("checkout", "-q", "-B", BRANCH, "main")
    for number in numbers:
        project.git("merge", "-q", "--squash", f"pr{number}")
        head = project.commit({}, f"Queue {number}")
    return head


def test_a_group_is_compared_with_the_target_with_all_that_it_would_land(desk):
    desk.project.pull(1, {"one": "1"})
    desk.project.pull(2, {"two": "2"})
    desk.announce(1, 2)
    before = desk.stack(2).id
    head = queue(desk.project, 1, 2)
    (group,) = record(desk, head)
    assert (group.candidate.commit, group.baseline.commit) == (head, desk.peek(2).base)
    assert [change.path for change in group.changes] == ["one", "two"]
    # It has the pull's very patch, and is still nothing that the pull carries.
    desk.project.pulls[2]["body"] = "Other words"
    desk.announce(2)
    assert (desk.stack(2).id, desk.stack(2).reasons) == (before, ())


def test_late_deliveries_neither_revive_a_group_nor_end_its_successor(desk):
    desk.project.pull(1, {"one": "1"})
    desk.project.pull(2, {"two": "2"})
    first = queue(desk.project, 1, 2)
    assert record(desk, first, gone=True) == record(desk, first) == []
    second = queue(desk.project, 2)
    record(desk, second)
    assert [group.head for group in record(desk, first, gone=True)] == [second]
    assert record(desk, queue(desk.project, 1))[0].head != second
    assert [group.head for group in record(desk, second, read=True)] == [second]
