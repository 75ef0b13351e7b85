"""A reviewer's day in a browser, on one real service whose gates really run."""

import re

import pytest
from playwright.sync_api import expect

from stackqual.admin import access
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from stackqual.web.access import SESSION_COOKIE
from tests.support.project import CORPUS_GATE, NAME, Project, tool, wait_for
from tests.support.service import Service

POLICY = f"""approvals = 1
{CORPUS_GATE}
[gates.source]
kind = "source"

[[gates.source.patterns]]
once = '0xBF860000'
file = "isa.c"
reason = "Use the one in isa.c."
"""
COUNTS = 'echo "$1" >> $MARKS/runs'
DROPS_B = 'case "$1" in *b.txt) exit 1;; esac'
SUSPECT = "# Scales come from the active bank."


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Each test has pulls of its own."""
    project = Project(tmp_path_factory.mktemp("flows"))
    project.start(POLICY, **{"isa.c": "int op = 0xBF860000;\n"})
    with Service(project) as service:
        with ServiceContext(Settings(home=project.home)) as context:
            code = access.operator_link(context, "").partition("=")[2]
            service.cookie = access.sign_in_operator(context, code)
        yield service


@pytest.fixture(scope="module")
def desk(service, browser):
    """The operator's wide window, in which no script may fail."""
    errors = []
    with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        page.context.add_cookies(
            [{"name": SESSION_COOKIE, "value": service.cookie, "url": service.url}]
        )
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


def push(service, number, files):
    """The document, once that very head has its verdict."""
    head = service.project.pull(number, files)
    service.announce(number)
    return wait_for(lambda: (found := service.verdict(number))["head"] == head and found)


def visit(page, service, number, tab=""):
    page.goto(f"{service.url}/{NAME}/pull/{number}{tab}")


def tab(page, name):
    return page.get_by_role("navigation", name="Pages of this pull").get_by_role("link", name=name)


def verdict(page):
    return page.get_by_role("region", name="Verdict")


def raise_p1(page, service, number, line, title):
    visit(page, service, number, "/diff")
    page.get_by_role("row").filter(has_text=line).get_by_title("Raise a finding").click()
    page.get_by_label("Title").fill(title)
    page.get_by_role("radio", name="P1").check()
    page.get_by_role("button", name="Raise the finding").click()


def tab_to(page, target):
    """As one with no mouse would: it fails if Tab never gets there."""
    element = target.element_handle()
    for _ in range(60):
        page.keyboard.press("Tab")
        if element.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


def enter(page, target):
    tab_to(page, target)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_the_failing_line_is_two_clicks_from_the_inbox(service, desk):
    lines = [f"int filler{n};\n" for n in range(300)]
    lines[199] = "int copy = 0xBF860000;\n"
    assert push(service, 1, {"lower.c": "".join(lines)})["verdict"] == "fail"
    desk.goto(service.url)
    desk.locator("#turn-author").get_by_role("link", name="Pull 1", exact=True).click()
    verdict(desk).get_by_role("link", name="lower.c:200").click()
    expect(desk.locator("#here")).to_contain_text("int copy = 0xBF860000;")
    expect(desk.locator("#here")).to_be_in_viewport()


def test_a_finding_blocks_at_once_follows_its_line_and_is_verified_by_the_repair(service, desk):
    first = push(service, 2, {"tool": tool(f"{COUNTS}\n{SUSPECT}\n{DROPS_B}")})
    assert first.codes == ["gate_failed"]
    runs = service.project.marked("runs")
    raise_p1(desk, service, 2, SUSPECT, "It reads the wrong bank")
    expect(desk.get_by_role("link", name="tool:3")).to_be_visible()
    finding = desk.url
    raised = service.document(2)
    assert (raised["id"], sorted(raised.codes)) == (first["id"], ["finding_open", "gate_failed"])
    assert service.project.marked("runs") == runs != []

    repaired = push(service, 2, {"tool": tool(f"{COUNTS}\n# One.\n# Two.\n{SUSPECT}")})
    assert (repaired["verdict"], repaired.codes) == ("inconclusive", ["finding_open"])
    runs = service.project.marked("runs")
    desk.goto(finding)
    desk.get_by_role("link", name="tool:5").click()
    expect(desk.locator("#here")).to_contain_text(SUSPECT)
    desk.locator("#here + tr").get_by_role("link", name="It reads the wrong bank").click()

    def mark_repaired(summary, item):
        desk.get_by_text(summary).click()
        desk.get_by_label("Test or item").fill(item)
        desk.get_by_role("button", name="Mark repaired").click()

    standing = desk.get_by_role("complementary", name="Status")
    mark_repaired("Mark as repaired", "a.txt")
    expect(standing).to_contain_text("does not show the defect")
    mark_repaired("Name another repair", "b.txt")
    expect(standing.get_by_text("Verified", exact=True)).to_be_visible()
    assert service.document(2).codes == ["finding_open"]
    desk.get_by_role("button", name="Resolve").click()
    expect(standing).to_contain_text("It is resolved.")
    resolved = service.document(2)
    assert (resolved["id"], resolved["verdict"]) == (repaired["id"], "pass")

    raise_p1(desk, service, 2, "# Two.", "This cannot be right")
    tab(desk, "Overview").click()
    expect(verdict(desk)).to_contain_text("This cannot be right")
    blocked = service.document(2)
    assert (blocked["id"], blocked["verdict"]) == (repaired["id"], "inconclusive")
    assert service.project.marked("runs") == runs


def test_a_maintainer_waives_an_item_by_keyboard_alone(service, desk):
    failed = push(service, 4, {"tool": tool(f"{COUNTS}\n{DROPS_B}")})
    runs = service.project.marked("runs")
    assert failed["verdict"] == "fail"
    desk.goto(f"{service.url}/?q=4")
    enter(desk, desk.get_by_role("link", name="Pull 4", exact=True))
    enter(desk, tab(desk, "Decisions"))
    form = desk.locator("#waive")
    for label, typed in [("Gate", "corpus"), ("Items", "b.txt"), ("Reason", "It is obsolete")]:
        tab_to(desk, form.get_by_label(re.compile(f"^{label}")))
        desk.keyboard.type(typed)
    enter(desk, form.get_by_role("button", name="Waive"))
    enter(desk, tab(desk, "Overview"))
    expect(verdict(desk)).to_contain_text("It is obsolete")
    waived = service.document(4)
    assert (waived["verdict"], waived.gate("corpus")["outcome"]) == ("pass", "waived")
    assert (waived["id"], service.project.marked("runs")) == (failed["id"], runs)


def test_an_approval_outlasts_a_rebase_and_lapses_with_an_amendment(service, desk):
    project, files = service.project, {"notes.txt": "One\n"}
    first = push(service, 5, files)
    assert (first["verdict"], first["ready"]) == ("pass", False)
    visit(desk, service, 5, "/decisions")
    desk.get_by_role("button", name="Approve the change").click()
    approvals = desk.get_by_role("region", name="Approvals")
    expect(approvals).to_contain_text("1 of 1 needed")
    assert service.document(5)["ready"]

    tip = project.branch("main", {"README": "Widgets\n"})
    pushed = {"ref": "refs/heads/main", "after": tip, "repository": {"full_name": NAME}}
    assert service.deliver(pushed, "push").is_success
    rebased = push(service, 5, files)
    assert (rebased["base"], rebased["ready"]) == (tip, True)
    desk.reload()
    expect(approvals).to_contain_text("The change has stayed identical")

    amended = push(service, 5, {"notes.txt": "One\nTwo\n"})
    assert (amended["verdict"], amended["ready"]) == ("pass", False)
    desk.reload()
    expect(approvals).to_contain_text("Lapsed")
    approvals.get_by_role("link", name="What has changed since").click()
    expect(desk.locator("tr.added")).to_have_text([re.compile("Two")])
