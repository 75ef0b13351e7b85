"""References and exports of real runs, from one service that every test here shares."""

import html
import re

import pytest
from junitparser import JUnitXml

from tests.support.project import CORPUS_GATE, NAME, Project, tool, wait_for
from tests.support.service import Service

POLICY = f"""{CORPUS_GATE}
[gates.numerics]
kind = "numerical"
corpus = "items"
only = ["a.txt"]
matrix = {{ bank = [0, 1] }}
run = "cp {{input}} {{output}} # {{bank}}"
reference = "cp {{input}} {{output}}"
dtype = "float16"

[gates.unit]
kind = "tests"
run = "cp report.xml {{output}}"
"""
REFERENCES = f"/api/v1/repos/{NAME}/references"
CASES = '<testsuite name="s"><testcase name="old"/>{}</testsuite>'


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("references"))
    project.start(POLICY, **{"report.xml": CASES.format("")})
    project.pull(1, {"tool": tool("test -e $MARKS/broken && exit 1")})
    changes = 'grep -q gamma "$1" && exit 1; grep -q alpha "$1" && echo new >"$2" && exit'
    files = {"tool": tool(changes), "corpus/<b>\x1b.txt": "delta\n"}
    project.pull(2, files | {"report.xml": CASES.format('<testcase name="new"/>')}, title="<i>\0")
    with Service(project) as served:
        served.announce(1, 2)
        served.ids = {number: served.verdict(number)["id"] for number in (1, 2)}
        served.maintainer = served.token("maintainer")
        assert freeze(served, "v1").status_code == 201
        yield served


def freeze(service, name, number=1):
    body = {"name": name, "qualification": service.ids[number]}
    return service.http.post(REFERENCES, json=body, headers=service.maintainer)


def compared(service, name, id, **more):
    found = service.http.get(f"{REFERENCES}/{name}/comparison", params={"qualification": id} | more)
    return found.json()


def junit(service, id):
    xml = JUnitXml.fromstring(service.http.get(f"/api/v1/qualifications/{id}/junit.xml").content)
    return {
        (suite.name, case.name): type(case.result[0]).__name__ if case.result else None
        for suite in xml
        for case in suite
    }


def test_items_are_compared_candidate_against_candidate(service):
    found = compared(service, "v1", service.ids[2])
    numbers = {gate["name"]: (gate["differing"], gate["items"]) for gate in found["gates"]}
    assert numbers == {"corpus": (3, 4), "numerics": (0, 2), "unit": (1, 2)}
    items = found["differences"]["items"]
    assert [
        (
            one["path"],
            one["reference"] and one["reference"]["status"],
            one["qualification"]["status"],
        )
        for one in items[:2]
    ] == [("c.txt", "ok", "failed"), ("a.txt", "ok", "ok")]
    assert [one["reference"] for one in items[2:]] == [None, None]
    pages = [compared(service, "v1", service.ids[2], per_page=3, page=n) for n in (1, 2)]
    assert [one for page in pages for one in page["differences"]["items"]] == items
    assert compared(service, "v1", service.ids[2], gate="unit")["differences"]["items"] == items[3:]
    page = service.http.get(f"/{NAME}/references/v1?qualification={service.ids[2]}").text
    assert "never qualifies another head" in page
    assert "4 of 8 items differ, in corpus and unit." in page
    assert not any(raw in page for raw in ("<b>", "<i>", "\x1b", "\0"))


def test_a_reference_is_never_replaced_and_its_commits_are_pinned(service):
    for name in "V1", "new", "a/b", "":
        assert freeze(service, name, 2).status_code == 400
    frozen = service.http.get(f"{REFERENCES}/v1").json()["qualification"]
    assert (frozen["number"], frozen["verdict"], frozen["ready"]) == (1, "pass", False)
    mirror = service.project.home / "mirrors" / f"{NAME}.git"
    pins = service.project.git("-C", str(mirror), "for-each-ref", "refs/stackqual/pins")
    assert frozen["candidate"]["commit"] in pins


def test_a_refused_form_keeps_what_was_typed(service):
    address = f"/{NAME}/references/new?qualification={service.ids[2]}"
    refused, taken = (
        service.http.post(address, data={"name": n, "note": "A & B"}, headers=service.maintainer)
        for n in ("v1", "by-form")
    )
    assert (refused.status_code, "A &amp; B</textarea>" in refused.text) == (400, True)
    assert "A &amp; B" in service.http.get(taken.headers["location"]).text


def test_no_link_of_these_pages_is_dead(service):
    listed, links = f"/{NAME}/references", set()
    for address in (listed, f"{listed}/v1", f"{listed}/v1?qualification={service.ids[2]}"):
        links |= set(re.findall(r'href="(/[^"]*)"', service.http.get(address).text))
    assert sum(link.startswith(REFERENCES) for link in links) == 3
    links.remove("/openapi.json")  # Slow to make, and tested elsewhere.
    assert [link for link in links if service.http.get(html.unescape(link)).is_error] == []


def test_junit_has_every_item(service):
    cases = junit(service, service.ids[2])
    assert {name: kind for (suite, name), kind in cases.items() if suite == "gates.corpus"} == {
        "(the gate)": "Failure",
        "c.txt": "Failure",
        **dict.fromkeys(["a.txt", "b.txt", "<b>\\x1b.txt"]),
    }
    assert cases["stackqual", "verdict"] == "Failure"
    assert cases["gates.numerics", "a.txt [bank=1]"] is None


def test_later_attempts_change_neither_a_reference_nor_what_is_frozen_late(service):
    first = service.ids[1]
    assert set(junit(service, first).values()) == {None}
    before = service.http.get(f"{REFERENCES}/v1").json()
    (service.project.marks / "broken").touch()
    service.http.post(f"{service.pull_url(1)}/rerun", headers=service.maintainer)
    wait_for(lambda: service.verdict(1)["id"] != first)
    assert freeze(service, "late").status_code == 201
    assert service.http.get(f"{REFERENCES}/v1").json() == before
    for name in "v1", "late":
        assert compared(service, name, first)["differences"]["total"] == 0
        items = compared(service, name, service.verdict(1)["id"])["differences"]["items"]
        statuses = [(one["reference"]["status"], one["qualification"]["status"]) for one in items]
        assert statuses == [("ok", "flaky")] * 3
    assert junit(service, first)["stackqual", "verdict"] == "Error"
    report = service.http.get(f"/api/v1/qualifications/{first}/report.md").text
    assert report.startswith("## stackqual: superseded, was PASS")
