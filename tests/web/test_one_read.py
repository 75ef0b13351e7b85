"""The status route's single statement, against the document that every other reader gets."""

import random

import pytest
from sqlalchemy import event

from stackqual.core.reports import Judgement
from stackqual.db import pulls, qualifications, repositories
from stackqual.db.tables import DecisionRow, PullRow, TargetRow
from stackqual.qualifications.status import AwaitedVerdict, current_document, in_one_read
from tests.web.site import PULLS, REPO, judgement, sha

pytestmark = pytest.mark.usefixtures("on_both")


def test_the_status_of_a_stack_takes_one_statement(site):
    for number in range(1, 4):
        site.qualify(number, on=range(1, number))
    statements = []
    engine = site.context.database.engine
    event.listen(engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    assert site.get(f"{PULLS}/3/qualification").json()["stack_verdict"] == "pass"
    assert len([one for one in statements if one != "BEGIN"]) == 1


def qualify(site, chance, number):
    verdicts = [judgement(v) for v in ("pass", "pass", "pass", "pass", "fail", None)]
    site.qualify(
        number,
        chance.choice([*verdicts, Judgement(state="out_of_scope")]),
        on=sorted(chance.sample(range(1, number), chance.randint(0, min(2, number - 1)))),
        stack={"change": f"{number}{chance.choice('aaab')}"},
        approvals=chance.randint(0, 1),
        head=chance.choice([None, None, None, "another"]),
        state=chance.choice(["open"] * 5 + ["closed"]),
    )
    with site.context.database.write() as session:
        session.query(PullRow).filter_by(key=f"#{number}").update({"stale": 0})
        session.query(TargetRow).update({"pushes": 0})


def disturb(session, chance, number):
    pull = session.query(PullRow).filter_by(key=f"#{number}").one()
    latest = qualifications.latest(session, pull.id)
    target = repositories.target(session, pull.repository_id, "main")
    match chance.randrange(10):
        case 0:
            pull.stale, pull.tries = 1 - pull.stale, chance.choice([0, 9])
        case 1:
            target.pushes = 1 - target.pushes
        case 2:
            target.commit, latest.stands_at = sha("moved"), chance.choice([None, sha("moved")])
        case 3:
            latest.superseded = True
        case 4:
            alone = latest.inputs.stack.model_copy(update={"prerequisites": ()})
            pulls.set_links(session, pull, alone, ())
        case _:
            given = {"change": f"{number}{chance.choice('aab')}", "made_by": chance.choice("xxy")}
            given |= {"kind": chance.choice(["approval", "approval", "waiver"])}
            ended = chance.choice([None, None, "Withdrawn"])
            session.add(DecisionRow(pull_id=pull.id, head=latest.head, ended=ended, **given))


def test_it_gives_the_same_document_or_none(site):
    chance, numbers, seen = random.Random(3), range(1, 6), set()
    for number in numbers:
        qualify(site, chance, number)
    for _ in range(60):
        if chance.random() < 0.4:
            qualify(site, chance, chance.choice(numbers))
        else:
            with site.context.database.write() as session:
                disturb(session, chance, chance.choice(numbers))
        for wanted in (AwaitedVerdict(REPO.upper(), number) for number in numbers):
            if found := in_one_read(site.context, wanted.repo, wanted.number):
                document = found[1]
                assert document == current_document(site.context, wanted)
                seen |= {document.stack_verdict, document.ready, document.approvals.by[:1]}
    assert seen >= {"pass", "fail", "inconclusive", None, True, False, ("x",)}
