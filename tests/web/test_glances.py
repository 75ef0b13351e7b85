"""The quick ways to read many pulls give what the documents say, however the rows change."""

import random

from sqlalchemy import delete, event, select

from stackqual.domain.reports import Judgement
from stackqual.domain.turns import Turn
from stackqual.services.context import Context
from stackqual.services.views.glances import glances
from stackqual.services.views.layers import standing_layer
from stackqual.services.views.stack_rows import StackRows
from stackqual.store import qualifications, repositories
from stackqual.store.tables import PullRow, QualificationRow
from stackqual.store.tables.decisions import DecisionRow
from tests.web.site import PULLS, doubt, judgement, sha


def change(session, kind, undo):
    row = session.get_one(QualificationRow, 1)
    target = repositories.target(session, row.pull.repository_id, "main")
    match kind:
        case "fail" | "running" | "waits" | "out of scope" if undo:
            qualifications.store_judgement(session, row, judgement())
        case "fail" | "running":
            qualifications.store_judgement(session, row, judgement({"fail": "fail"}.get(kind)))
        case "waits":
            qualifications.store_judgement(session, row, doubt("no_worker"))
        case "out of scope":
            qualifications.store_judgement(session, row, Judgement(state="out_of_scope"))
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


def turn(site):
    with site.context.database.read() as session:
        pull = session.scalar(select(PullRow))
        (one,), layer = glances(session, [pull.repository_id], None), standing_layer(session, pull)
        assert one.turn is layer.turn
        rows = StackRows(session, pull)
        rows.load([one.name])
        if alone := rows.layer_alone(pull):
            unclaimed = {"stack_verdict": None, "fresh": False}
            assert alone.document == layer.document.model_copy(update=unclaimed)
        return one.turn


def test_what_is_remembered_follows_every_write_of_another_connection(site):
    site.qualify(1, approvals=1, stack={"change": "own"})
    kinds = ["fail", "running", "waits", "out of scope", "unapproved", "target moved"]
    kinds += ["target pushed", "stale", "superseded", "pushed", "draft"]
    chance = random.Random(6)
    with Context(site.context.settings) as other:

        def after(kinds, undo):
            for kind in kinds:
                with other.database.write() as session:
                    change(session, kind, undo)
                found = turn(site)
            return found

        assert after(["unapproved"], undo=True) is Turn.READY
        for some in [[kind] for kind in kinds] + [chance.sample(kinds, 3) for _ in range(8)]:
            assert after(some, undo=False) is not Turn.READY, some
            assert after(some, undo=True) is Turn.READY, some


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
