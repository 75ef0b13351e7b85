import random
import re

from sqlalchemy import event

from stackqual.core.checks import MERGE_ORDER
from stackqual.core.reasons import Actor, Code
from stackqual.core.reports import Judgement
from stackqual.db.tables import DecisionRow, PullRow, QualificationRow
from stackqual.github.reporting import pull_report
from stackqual.qualifications.layers import layer_or_placeholder
from stackqual.qualifications.summaries import listed_pulls
from stackqual.web.pages import pulls
from tests.web.site import PULLS, REPO, doubt, judgement, sha, text


def listed(site, query=""):
    page = site.get(f"/?{query}")
    assert page.status_code == 200, page.text
    return [int(number) for number in re.findall(f'data-key="{REPO}#(\\d+)"', page.text)]


def fill(site):
    site.qualify(1, author="lowering-dev", title="Lower 100% of WMMA")
    site.qualify(2, judgement("fail"), on=[1], author="Decoder-Dev", head_branch="decode")
    site.qualify(3, on=[1], author="lowering-dev", draft=True)
    site.qualify(4, judgement(None))
    site.qualify(5, approvals=1)
    site.qualify(6, state="merged", title="Earlier wmma")
    site.pull(7, state="closed")


def test_the_page_and_the_api_filter_alike(site):
    fill(site)
    for query, numbers in {
        "": [1, 5, 2, 3, 4],
        "q=&author=&turn=&verdict=&draft=&repo=": [1, 5, 2, 3, 4],
        "q=wmma+LOWER": [1],
        "q=%25": [1],
        "q=%234": [4],
        f"q={sha(5)[:7]}": [5],
        "q=decode": [2],
        "q=wmma&state=all": [1, 6],
        "author=decoder-dev": [2],
        "author=dev": [],
        "turn=author": [2, 3],
        "turn=author&draft=false": [2],
        "turn=reviewer": [5],
        "verdict=pass&draft=true": [3],
        "verdict=pending": [4],
        "state=merged&verdict=pass": [6],
    }.items():
        assert listed(site, query) == numbers, query
        found = site.get(f"{PULLS}?{query}").json()
        assert [pull["number"] for pull in found["items"]] == sorted(numbers, reverse=True), query
        assert found["total"] == len(numbers)
    turns = {p["number"]: p["turn"] for p in site.get(f"{PULLS}?state=all").json()["items"]}
    assert [turns[n] for n in (1, 4, 6, 7)] == ["ready", "stackqual", "nobody", "nobody"]
    assert "No pull matches" in text(site.get("/?q=nothing"))


def test_the_merge_order_check_lists_what_the_inbox_does(site):
    site.qualify(1)
    site.qualify(2, on=[1], approvals=1)
    assert "it needs 1 approval and #1 must merge first" in text(site.get("/"))
    with site.context.database.read() as session:
        pull = session.query(PullRow).filter_by(key="#2").one()
        check = pull_report(session, pull, None).checks[MERGE_ORDER]
    assert check.title == "Waiting for #1 to merge"
    assert check.body.endswith("> - it needs 1 approval\n> - `#1` must merge first\n")


def test_a_bad_filter_is_named(site):
    site.register()
    for query in ("turn=mine", "verdict=good", "draft=perhaps", "state=gone", "q=" + "x" * 201):
        for path in ("/", PULLS):
            response = site.get(f"{path}?{query}")
            assert response.status_code in (400, 422)
            assert query.partition("=")[0] in response.text


def test_counts_are_of_all_pages_and_pages_keep_the_filters(site, monkeypatch):
    monkeypatch.setattr(pulls, "PULLS_PER_PAGE", 3)
    fill(site)
    assert [listed(site, f"page={page}") for page in (1, 2)] == [[1, 5, 2], [3, 4]]
    first = text(site.get("/"))
    assert "5 open pulls" in first
    assert "Needs its author 1 of 2" in first
    assert "layer 2 in a stack of 3" in first
    assert "All 5 Ready to merge 1 Needs a reviewer 1" in text(site.get("/?turn=author"))
    assert "All 2 Ready to merge 1 Needs a reviewer 0" in text(site.get("/?author=lowering-dev"))
    assert 'href="?draft=false&amp;page=2"' in site.get("/?draft=false").text
    assert site.get("/?page=3").status_code == 404


def test_a_private_repository_is_in_no_count(site):
    fill(site)
    site.make_private()
    site.register("acme/public")
    page = text(site.get("/"))
    assert "0 open pulls" in page
    assert REPO not in page


def test_a_summary_agrees_with_the_document_and_takes_no_query_of_its_own(site):
    chance = random.Random(6)
    doubts = [doubt(code) for code in Code]
    for number in range(1, 91):
        others = [judgement(None), Judgement(state="out_of_scope"), chance.choice(doubts)]
        id = site.qualify(
            number,
            chance.choice([judgement()] * 4 + others),
            on=[number - 1] if number > 1 and chance.random() < 0.2 else [],
            draft=chance.random() < 0.1,
            approvals=chance.choice([0, 1, 2]),
            stack={"change": str(number), "base": sha(chance.choice(["base", "base", "old"]))},
        )
        if chance.random() < 0.1:
            site.pull(number, head="pushed", state=chance.choice(["open", "merged"]))
        with site.context.database.write() as session:
            row = session.get_one(QualificationRow, id)
            row.stands_at = chance.choice([None, sha("base")])
            row.superseded = chance.random() < 0.05
            row.pull.stale, row.pull.tries = chance.choice([(0, 0)] * 12 + [(1, 0), (1, 9)])
            for by in chance.sample(["first", "second"], chance.randrange(3)):
                about = {"pull_id": row.pull_id, "head": row.head, "change": str(number)}
                session.add(DecisionRow(kind="approval", made_by=by, **about))
    repository, queries, blockers = site.register(), [], {}
    with site.context.database.read() as session:
        event.listen(session, "do_orm_execute", queries.append)
        found = listed_pulls(session, [repository], None)
        assert len(queries) < 5
        for one in found:
            layer = layer_or_placeholder(session, session.get_one(PullRow, one.id))
            assert one.next_actor is layer.next_actor, one
            assert (one.next_actor is Actor.READY) == layer.document.ready
            blockers[one.pull.number] = layer.document.model_dump(mode="json")["merge_blockers"]
    assert len({one.next_actor for one in found}) >= 7
    for pull in site.get(f"{PULLS}?state=all&per_page=100").json()["items"]:
        expected = blockers.pop(pull["number"])
        assert pull["merge_blockers"] == expected
        assert pull["turn"] == (expected[0]["actor"] if expected else "ready")
        if pull["qualification"]:
            document = site.get(f"{PULLS}/{pull['number']}/qualification").json()
            assert document["merge_blockers"] == expected
            assert document["ready"] == pull["qualification"]["ready"] == (not expected)
    assert not blockers
