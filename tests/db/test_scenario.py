"""A stack is qualified, reviewed and frozen, and each kind of page is read, on both databases."""

import re
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest

from stackqual.core.errors import StackqualError
from tests.reviews.conftest import server, team
from tests.support.project import NAME, tool

__all__ = ["server", "team"]
pytestmark = pytest.mark.usefixtures("on_both")

BREAKS = tool("""case "$1" in *a.txt) printf 'a\\0b\\377' >&2; exit 1;; esac""")
ODD = "\0%_\\"


def crawl(site, headers):
    """One address of each shape, and odd text once in each parameter."""
    waiting, statuses, tried = ["/"], {}, set()
    while waiting:
        address = urlsplit(waiting.pop(0))
        shape = re.sub(r"\b([0-9a-f]{40,}|\d+)\b", "N", address.path)
        if shape not in statuses and not shape.startswith("/static"):
            answer = site.get(address.geturl(), headers=headers)
            statuses[shape] = answer.status_code
            waiting += map(unescape, re.findall(r'href="(/[^"]*)"', answer.text))
        query = dict(parse_qsl(address.query))
        for name in query.keys() - tried:
            odd = site.get(address.path, params=query | {name: ODD}, headers=headers)
            assert odd.status_code < 500, (address, name)
        tried |= query.keys()
    return statuses


def test_a_reviewed_stack(team):
    assert team.push(1, {"tool": BREAKS}, title=ODD).verdict == "fail"
    top = team.push(2, {"two": "2"}, start="pr1", base="pr1")
    assert (top.verdict, top.stack_verdict) == ("pass", "fail")
    team.post(1, "waivers", gate="corpus", items=["a.txt"], reason="Meant").raise_for_status()
    team.find(1)
    assert team.peek(2).stack_verdict == "inconclusive"
    team.send(1, "findings/1/resolve")
    assert team.peek(2).stack_verdict == "pass"
    frozen = {"name": "first", "qualification": top.id}
    by = team.tokens["maintainer"]
    team.site.post(f"/api/v1/repos/{NAME}/references", json=frozen, headers=by).raise_for_status()

    statuses = crawl(team.site, team.site.session(None))
    assert len(statuses) > 15
    assert {shape: status for shape, status in statuses.items() if status >= 400} == {}

    payload = team.payload(2, "edited")
    payload["pull_request"]["head"]["ref"] = longest = "".join(
        chr(0x10000 + n**3 % 0xF0000) for n in range(600)
    )
    assert team.deliver(payload) == "recorded"
    payload["pull_request"]["head"]["ref"] = longest + "x"
    with pytest.raises(StackqualError, match="at most 600 characters"):
        team.deliver(payload)
