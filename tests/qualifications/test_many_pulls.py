"""One push costs what its stack costs, however many other pulls are open."""

from collections import Counter

import pytest
from sqlalchemy import event, insert

from stackqual.db import pulls, repositories
from stackqual.db.tables import LinkRow
from stackqual.qualifications import refresh
from stackqual.stacks import stored
from tests.support.project import NAME
from tests.support.pulls import make_pull, name


def store_others(context, numbers):
    with context.database.write() as session:
        repository = repositories.registered(session, NAME).id
        rows = []
        for number in numbers:
            pull = make_pull(number, native_stack={"id": number // 4, "position": number % 4 + 1})
            rows.append(pulls.save(session, repository, None, pull))
        session.flush()
        links = [
            {"link": link, "pull_id": row.id}
            for row in rows
            for link in (f"branch:{repository}:main", f"commit:{row.pull.head}")
        ]
        session.execute(insert(LinkRow), links)


@pytest.mark.sqlite
def test_one_push_among_2000_open_pulls(project, desk, monkeypatch):
    project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    project.pull(3, {"three": "x"}, start="pr2", body="Depends on #2")
    project.pull(4, {"four": "x"})
    desk.announce(1, 2, 3, 4)
    desk.stack(3)

    work, resolved, resolve = Counter(), [], stored.resolve_stack

    def recording(mirror, known, pull, **options):
        resolved.append(pull.name)
        return resolve(mirror, known, pull, **options)

    @event.listens_for(desk.context.database.engine, "before_cursor_execute")
    def count(connection, cursor, *_):
        work["statements"] += 1
        # A scan is one statement too, so count the steps of SQLite's machine as well.
        cursor.connection.set_progress_handler(lambda: work.update(["steps"]), 1)

    def push(content):
        project.branch("pr2", {"two": content}, "pr2")
        project.pull(2, {"more": content}, start="pr2", base="pr1")
        work.clear()
        resolved.clear()
        desk.announce(2)
        refresh.refresh(desk.context)
        assert resolved == [name(2), name(3)]
        return dict(work)

    monkeypatch.setattr(stored, "resolve_stack", recording)
    push("warm")
    alone = push("alone")
    store_others(desk.context, range(100, 2100))
    crowded = push("crowded")
    assert crowded["statements"] <= alone["statements"] + 5
    assert crowded["steps"] < alone["steps"] + 2000
