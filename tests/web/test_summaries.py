"""The quick ways to read many pulls give what the documents say, however the rows change."""

import random

from sqlalchemy import delete, event, select

from stackqual.core.reasons import Actor
from stackqual.core.reports import Judgement
from stackqual.db import repositories
from stackqual.db.tables import DecisionRow, PullRow, QualificationRow
from stackqual.github.context import ServiceContext
from stackqual.qualifications import advance
from stackqual.qualifications.layers import layer_or_placeholder
from stackqual.qualifications.status import document_without_chain
from stackqual.qualifications.summaries import listed_pulls
from tests.web.site import PULLS, doubt, judgement, sha


def change(session, kind, undo):
    row = session.get_one(QualificationRow, 1)
    target = repositories.target(session, row.pull.repository_id, "main")
    match kind:
        case "fail" | "running" | "waits" | "out of scope" if undo:
            advance.store_judgement(session, row, judgement())
        case "fail" | "running":
            advance.store_judgement(session, row, judgement({"fail": "fail"}.get(kind)))
        case "waits":
            advance.store_judgement(session, row, doubt("no_worker"))
        case "out of scope":
            advance.store_judgement(session, row, Judgement(state="out_of_scope"))
        case "unapproved" if undo:
            about = {"pull_id": row.pull_id, "head": row.head, "change": "own"}
            session.add(DecisionRow(kind="approval", made_by="reviewer", **about))
        case "unapproved":
            session.execute(delete(DecisionRow))
        case "target moved":
            target.commit = sha("base" if undo else "later")
        case "target pushed":
            target.pushes = 0 if undo else 1
        case "stale":
            row.pull.stale = 0 if undo else 1
        case "superseded":
            row.superseded = not undo
        case "pushed":
            row.pull.pull = row.pull.pull.model_copy(update={"head": sha(1 if undo else "new")})
        case "draft":
            stack = row.inputs.stack.model_copy(update={"draft": not undo})
            row.inputs = row.inputs.model_copy(update={"stack": stack})


def next_actor(site):
    with site.context.database.read() as session:
        pull = session.scalar(select(PullRow))
        (one,), layer = (
            listed_pulls(session, [pull.repository_id], None),
            layer_or_placeholder(session, pull),
        )
        assert one.next_actor is layer.next_actor
        if one.status:
            row = session.get_one(QualificationRow, one.qualification)
            alone = document_without_chain(session, row, one.status)
            unclaimed = {"stack_verdict": None, "fresh": False}
            assert alone == layer.document.model_copy(update=unclaimed)
        return one.next_actor


def test_the_cache_follows_every_write_of_another_connection(site):
    site.qualify(1, approvals=1, stack={"change": "own"})
    kinds = ["fail", "running", "waits", "out of scope", "unapproved", "target moved"]
    kinds += ["target pushed", "stale", "superseded", "pushed", "draft"]
    chance = random.Random(6)
    with ServiceContext(site.context.settings) as other:

        def after(kinds, undo):
            for kind in kinds:
                with other.database.write() as session:
                    change(session, kind, undo)
                found = next_actor(site)
            return found

        assert after(["unapproved"], undo=True) is Actor.READY
        for some in [[kind] for kind in kinds] + [chance.sample(kinds, 3) for _ in range(8)]:
            assert after(some, undo=False) is not Actor.READY, some
            assert after(some, undo=True) is Actor.READY, some


def test_a_deeper_stack_takes_no_more_queries(site):
    queries, counts = [], []
    event.listen(site.context.database.engine, "after_execute", lambda *a: queries.append(a))
    for numbers in range(1, 6), range(6, 16):
        for number in numbers:
            site.qualify(number, on=range(1, number))
        queries.clear()
        assert len(site.get(f"{PULLS}/3/stack").json()["members"]) == numbers[-1]
        counts.append(len(queries))
    assert counts[0] == counts[1]
