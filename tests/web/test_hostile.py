"""Markup, terminal escapes and formulas, in all that people write, stay text wherever it is shown.

One real repository and service are filled with such text, and every link is followed.
"""

import csv
import io
import re
from collections import deque
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urldefrag, urljoin, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

import pytest
from markdown_it import MarkdownIt

from tests.support.project import NAME, Project, wait_for
from tests.support.service import Service

POLICY = """
[corpora.items]
path = "corpus"

[gates.corpus]
kind = "corpus"
corpus = "items"
stage = "focused"
run = ["{tree}/tool", "{input}", "{output}"]

[gates.unit]
kind = "tests"
run = "cp report.xml {output}"

[gates.lint]
kind = "command"
run = "cat complaint; test ! -s complaint"

[gates.source]
kind = "source"
stage = "focused"
patterns = [{ never = "pwned", paths = ["src/**"], reason = "It is not allowed." }]

[gates.hardware]
kind = "external"
"""
# What takes effect leaves an element, an attribute, an address or a style that is named pwned.
MARKUP = "\"'><pwned pwned=1>&lt;]]>-->|`"
ESCAPES = "\x1b[31m\x1b]0;title\x07\x9b2J\x08\u202e"
CLOSERS = "</title></textarea></script></svg><pwned>{{7*7}}[blink]![](https://pwned.invalid/)"
LINK = "[a](javascript:pwned)"
ACTIVE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
FORMULA = re.compile(r"\s*[=+\-@]")
NAMING = ("path", "file")  # Each value of these leads to a page of its own.
API = f"/api/v1/repos/{NAME}"


def line(source):
    """Printable, for the fields that take nothing else. The source shows where it came through."""
    return f"=1+{source}Z{MARKUP}{CLOSERS}{LINK}"


def raw(source):
    return f"{line(source)}{ESCAPES}"


def lines(source):
    return f"{raw(source)}\r\n\n<pwned>\n\n# pwned\n```\n@SUM(1)"


def file_name(source):
    return f"=1+{source}Z{MARKUP}{ESCAPES} %2F?a=#\\\n-2"


BRANCH = f"=1+branchZ{MARKUP.replace(' ', '/')}%2F#\u202e"
ITEM, FILE = file_name("item"), f"src/{file_name('file')}.py"
TEST = line("test") + "\x9b2J\u202e"  # XML has no way to write the other controls.
COPYING = '#!/bin/sh\ncp "$1" "$2"\n'
BREAKING = """#!/bin/sh
grep -q changes "$1" && exec cp complaint "$2"
cat complaint >&2; exit 1
"""


def report(result=""):
    case = f"<testcase classname={quoteattr(TEST)} name={quoteattr(TEST)}>{result}</testcase>"
    return f"<testsuite name={quoteattr(TEST)}>{case}</testsuite>"


def open_pulls(project):
    items = {f"corpus/{ITEM}": "breaks\n", f"corpus/@{ITEM}": "changes\n"}
    start = {"stackqual.toml": POLICY, "tool": COPYING, "report.xml": report(), "complaint": ""}
    project.commit(start | items | {FILE: "x = 1\n"})
    about = {"title": raw("title") + "\0", "author": {"login": line("author")[:39]}}
    project.pull(1, {"one": "1"}, body=lines("body") + "\0", headRefName=BRANCH, **about)
    failure = f"<failure message={quoteattr(line('failure'))}/>"
    files = {
        "tool": BREAKING,
        "complaint": f"{FILE}:1: error: {raw('log')}\n{raw('log')}\n".encode() + b"\xff\n",
        "report.xml": report(failure),
        FILE: f"x = 2  # {raw('code')}\n",
    }
    body = f"Depends on #1 {raw('quote')}\n\nExpect: {raw('expectation')}\n\n{lines('body')}"
    project.pull(2, files, start="pr1", base=BRANCH, body=body, **about)
    push(project, {})
    project.pull(3, {"three": "3"}, base=BRANCH + "gone", body="Depends on #99", **about)


def push(project, files):
    project.git("checkout", "-q", "pr2")
    head = project.commit(files, f"{raw('commit')}\n\n{raw('commit')}")
    project.git("update-ref", "refs/pull/2/head", head)
    project.pulls[2]["headRefOid"] = head
    return head


def review(service):
    by, pull = service.token("admin"), service.pull_url(2)

    def post(address, headers=by, **body):
        answer = service.http.post(address, json=body, headers=headers)
        assert answer.is_success, (address, answer.text)
        return answer.json()

    first = service.verdict(2)
    for _ in range(2):
        said = {"title": raw("finding"), "body": lines("remark"), "file": FILE, "line": 1}
        post(f"{pull}/findings", severity="P1", **said)
    post(f"{pull}/findings/1/replies", body=lines("reply"))
    post(f"{pull}/findings/2/accept", body=lines("limit"), link="https://example.com/\"'><pwned>")
    frozen = {"qualification": service.verdict(1)["id"], "reason": lines("note")}
    refused = service.http.post(f"{API}/references", json=frozen | {"name": MARKUP}, headers=by)
    assert refused.status_code == 400
    post(f"{API}/references", name="v1", **frozen)

    head = push(service.project, {FILE: f"x = 3  # {raw('code')}\n"})
    service.announce(2)
    wait_for(lambda: service.verdict(2)["id"] != first["id"])
    post(f"{pull}/findings/1/repair", commit=head, body=lines("repair"))
    post(f"{pull}/approvals", head=head, reason=line("approval"))
    post(f"{pull}/waivers", head=head, gate="lint", reason=line("waiver"))
    post(f"{pull}/waivers", head=head, gate="corpus", items=["=1+item*"], reason=line("waiver"))
    name = line("lab")[:30]
    made = service.project.run("token", "create", name, "--scope", NAME, "--gate", "hardware")
    assert made.returncode == 0, made.stderr
    post(
        f"{pull}/attestations",
        {"Authorization": f"Bearer {made.stdout.strip()}"},
        gate="hardware",
        commit=service.verdict(2)["candidate"]["commit"],
        outcome="fail",
        baseline="pass",
        link="https://example.com/\"'><pwned>",
        summary=raw("summary"),
        log=lines("excerpt"),
        **{key: line(key) for key in ("host", "device", "image")},
    )
    marked = {"reason": lines("snapshot")}
    assert service.http.put(f"{pull}/snapshot", json=marked, headers=by).is_success
    return by


class Page(HTMLParser):
    """The links of some HTML, its text, and whatever in it has taken effect."""

    def __init__(self, html):
        super().__init__()
        self.links, self.text, self.effects = [], "", ACTIVE.findall(html)
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        named = dict(attributes)
        if "pwned" in tag or (tag == "script" and not named.get("src", "").startswith("/-/")):
            self.effects.append(tag)
        self.effects += [key for key in named if re.search("pwned|^on|^style$|[\"'<]", key)]
        self.effects += [named["src"]] if "pwned" in named.get("src", "") else []
        for address in filter(None, map(named.get, ("href", "action", "formaction"))):
            if urlsplit(address).scheme not in ("", "http", "https"):
                self.effects.append(address)
        if tag == "a" and "href" in named:
            self.links.append(named["href"])

    def handle_data(self, data):
        self.text += data


def crawl(service, headers, *starts):
    """Filters combine without end, so each path is asked once bare and once with each key."""
    answers, seen, todo = {}, set(), deque((start, "") for start in starts)
    while todo:
        address, source = todo.popleft()
        parts = urlsplit(address)
        query = parse_qsl(parts.query) or [("", "")]
        kinds = {(parts.path, key, value if key in NAMING else "") for key, value in query}
        if parts.netloc or kinds <= seen:
            continue
        seen |= kinds
        answer = answers[address] = service.http.get(address, headers=headers)
        answer.source = source
        if answer.is_redirect:
            todo.append((answer.headers["location"], address))
        elif answer.headers["content-type"].startswith("text/html"):
            answer.page = Page(answer.text)
            todo += [(urldefrag(urljoin(address, to)).url, address) for to in answer.page.links]
    return answers


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("hostile"))
    open_pulls(project)
    with Service(project) as served:
        served.announce(1, 2, 3)
        served.admin = review(served)
        served.answers = crawl(served, served.admin, "/")
        yield served


def of_type(service, media_type):
    answers = service.answers.items()
    found = {at: one for at, one in answers if media_type in one.headers.get("content-type", "")}
    assert found
    return found


def missing(text, sources):
    """Those whose markup is not there to be read, as it was typed."""
    return [source for source in sources.split() if f"{source}Z\"'><pwned" not in text]


def test_the_check_sees_each_way_of_taking_effect():
    for html in "<p>{}", '<p title="{}">', "<p title='{}'>", "<textarea>{}":
        assert Page(html.format(line("any"))).effects, html
    for html in '<a href="javascript:1">', "<script>1</script>", '<p onclick="1">', ESCAPES:
        assert Page(html).effects, html


def test_every_link_leads_somewhere(service):
    answers = service.answers.items()
    assert [(at, one.status_code, one.source) for at, one in answers if one.is_error] == []
    for part in "/stack", "/diff?", "/item?", "/logs/", "/findings/1", "/references/v1", "/blobs/":
        assert any(part in address for address in service.answers), part


def test_pages_show_it_as_text(service):
    pages = {at: one.page for at, one in of_type(service, "text/html").items()}
    assert {at: page.effects for at, page in pages.items() if page.effects} == {}
    sources = """title author branch file code commit item test failure log finding remark reply
        limit repair approval waiver note snapshot lab host device image summary excerpt"""
    assert missing("".join(page.text for page in pages.values()), sources) == []


def test_nothing_else_can_be_taken_for_a_page(service):
    inert = "text/(html|plain|csv|markdown)|application/(json|octet-stream)"
    for address, answer in service.answers.items():
        assert answer.headers["x-content-type-options"] == "nosniff", address
        is_download = answer.headers.get("content-disposition", "").startswith("attachment")
        media_type = answer.headers.get("content-type", "text/plain")
        assert is_download or re.match(inert, media_type), address
        if "/blobs/" in address:
            assert "html" not in media_type


def test_what_is_typed_into_an_address_comes_back_as_text(service):
    asked = {}
    for address in of_type(service, "text/html"):
        parts = urlsplit(address)
        shape = re.sub(r"[0-9a-f]{64}|\d+", "N", parts.path)
        query = dict(parse_qsl(parts.query))
        for key in (*query, "q"):
            asked.setdefault((shape, key), (parts.path, query | {key: raw("query")}))
    asked["path"] = f"/{NAME}/references/%22%3E%3Cpwned%3E%1B%00", {}
    for path, query in asked.values():
        answer = service.http.get(path, params=query, headers=service.admin)
        assert (answer.is_server_error, Page(answer.text).effects) == (False, []), answer.url


def test_markdown_shows_it_as_text(service):
    github, text = MarkdownIt("commonmark").enable("table"), ""
    for address, answer in of_type(service, "text/markdown").items():
        page = Page(github.render(answer.text).replace(' style="text-align:right"', ""))
        assert page.effects + ACTIVE.findall(answer.text) == [], address
        assert [link for link in page.links if "pwned" in link] == [], address
        text += page.text
    assert missing(text, "title item waiver host device image summary") == []


def test_junit_shows_it_as_text(service):
    text = ""
    for address, answer in of_type(service, "application/xml").items():
        elements = list(ElementTree.fromstring(answer.content).iter())
        assert not any("pwned" in name for one in elements for name in (one.tag, *one.attrib))
        said = " ".join(part for one in elements for part in (one.text or "", *one.attrib.values()))
        assert ACTIVE.findall(said) == [], address
        text += said
    assert missing(text, "item test log") == []


def test_csv_contains_no_formula(service):
    text = ""
    for address, answer in of_type(service, "text/csv").items():
        rows = list(csv.reader(io.StringIO(answer.text)))
        assert {len(row) for row in rows} == {len(rows[0])}, address
        assert len(rows) == len(answer.text.splitlines())
        cells = [cell for row in rows for cell in row]
        assert [cell for cell in cells if FORMULA.match(cell) or ACTIVE.search(cell)] == []
        text += " ".join(cells)
    assert missing(text, "item test log waiver") == []


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_the_terminal_gets_no_escape(service, options):
    done = service.project.run("status", f"{NAME}#2", "--url", service.url, *options)
    assert done.returncode == 1, done.stderr
    assert ACTIVE.findall(done.stdout + done.stderr) == []
    assert missing(done.stdout.replace('\\"', '"'), "title test log waiver") == [], done.stdout
    assert "[blink]" in done.stdout
