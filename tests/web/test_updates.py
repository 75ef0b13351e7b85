"""live.js in a browser, on a page whose content the test sets."""

import random

from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from stackqual.resources import resource
from stackqual.web.app import ETags
from tests.web.site import serving

FRAME = """<!doctype html><link rel="stylesheet" href="/static/live.css">
<script type="module" src="/static/live.js"></script><p id="offline" hidden></p>
<main data-refresh="600">{}</main>"""


class Stage:
    def __init__(self, page):
        self.page, self.content, self.status = page, "", 200
        static = Mount("/static", StaticFiles(directory=resource("templates") / "static"))
        route = Route("/", lambda _: HTMLResponse(FRAME.format(self.content), self.status))
        self.app = ETags(Starlette(routes=[route, static]))

    def open(self, url, content):
        self.content, self.status = content, 200
        self.page.goto(url)

    def poll(self):
        with self.page.expect_response(self.page.url) as answered:
            self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        return answered.value.status

    def update(self, content):
        self.content = content
        self.page.evaluate("""() => new Promise((resolve, reject) => {
            setTimeout(() => reject(new Error("the page was not updated")), 20_000);
            document.addEventListener("live:updated", resolve, {once: true});
            document.dispatchEvent(new Event("visibilitychange"));
        })""")


def form(action, head="one"):
    return f"""<form action="{action}"><input type="hidden" name="head" value="{head}">
    <textarea name="body" aria-label="{action}"></textarea>
    <button>Send</button></form>"""


def rows(*numbers):
    return "".join(
        f"<li><details><summary>Fold {'abcd'[n]}</summary>x</details>{form(f'/{n}')}</li>"
        for n in numbers
    )


def lines(start, count=60):
    return "\n".join(f"line {n}" for n in range(start, start + count))


def writing(stage, url):
    page, filler = stage.page, "<p>Filler</p>" * 40
    stage.open(url, f"<h1>Running</h1>{filler}<ul>{rows(1, 2)}</ul>{filler}")
    page.get_by_text("Fold c").click()
    field = page.get_by_label("/2")
    field.fill("half a thought")
    field.evaluate("field => field.setSelectionRange(2, 4)")
    place = field.bounding_box()
    stage.update(f"<h1>Failed</h1>{filler * 2}<div><ul>{rows(0, 2, 1)}</ul></div>{filler}")
    expect(page.locator("h1")).to_have_text("Failed")
    expect(field).to_be_focused()
    expect(field).to_have_value("half a thought")
    assert field.evaluate("f => [f.selectionStart, f.selectionEnd]") == [2, 4]
    assert abs(field.bounding_box()["y"] - place["y"]) <= 1
    expect(page.locator("details[open] summary")).to_have_text(["Fold c"])
    assert stage.poll() == 304

    stage.update("<h1>Resolved</h1>")
    expect(page.locator("textarea")).to_have_value("half a thought")
    stage.status = 404
    stage.poll()
    expect(page.locator("#offline")).to_contain_text("out of date")
    expect(field).to_be_focused()


def pushed(stage, url):
    page = stage.page
    stage.open(url, f"<h1>one</h1>{form('/approve')}")
    page.get_by_label("/approve").fill("Looks right")
    for head in ("two", "three"):
        stage.update(f"<h1>{head}</h1><div>{form('/approve', head)}</div>{form('/waive', head)}")
        expect(page.locator("h1")).to_have_text(head)
        expect(page.locator("[action='/approve'] [name=head]")).to_have_value("one")
        expect(page.get_by_label("/approve")).to_have_value("Looks right")
        expect(page.locator("button:enabled")).to_have_count(0)
        expect(page.get_by_text("The head has changed")).to_have_count(2)


def reading(stage, url):
    def show(start):
        return f"<p>Keep this, {start}</p><pre id=t class=log-tail data-tail>{lines(start)}</pre>"

    page, tail = stage.page, stage.page.locator("pre")
    stage.open(url, show(0))
    page.get_by_text("Keep this").dblclick(position={"x": 5, "y": 5})
    stage.update(show(10))
    assert page.evaluate("getSelection().toString()") == "Keep"
    assert tail.evaluate(
        "t => t.scrollTop > 0 && t.scrollHeight - t.scrollTop - t.clientHeight < 2"
    )
    tail.evaluate("t => t.scrollTop = 50")
    stage.update(show(20))
    assert (tail.text_content(), tail.evaluate("t => t.scrollTop")) == (lines(10), 50)
    tail.evaluate("t => t.scrollTop = t.scrollHeight")
    stage.update(show(30))
    assert tail.text_content() == lines(30)
    tail.evaluate("t => t.scrollTop = 50")
    stage.update("<p>Done</p>")
    assert (tail.text_content(), tail.evaluate("t => t.scrollTop")) == (lines(30), 50)


def idle(stage, url):
    """Whatever changes, a page that nobody touches ends up as the server sent it."""
    draw = random.Random(6)

    def tree(depth, ids):
        parts = []
        for _ in range(draw.randrange(5) if depth else 0):
            tag, word = draw.choice(["div", "section", "aside"]), draw.choice(["", " ", "a", "ab"])
            id = f' id="{ids.pop()}"' if ids and draw.random() < 0.3 else ""
            parts.append(f"{word}<{tag}{id}>{tree(depth - 1, ids)}</{tag}>")
        return "".join(parts) + draw.choice(["", "z"])

    stage.open(url, "")
    for number in range(40):
        stage.update(content := f"{number}{tree(3, draw.sample('pqrstu', 6))}")
        assert stage.page.locator("main").inner_html() == content


def test_an_update_shows_the_news_and_disturbs_nobody(page):
    stage, errors = Stage(page), []
    page.on("pageerror", errors.append)
    with serving(stage.app) as client:
        for scene in (writing, pushed, reading, idle):  # One browser, which is slow to start.
            scene(stage, f"{str(client.base_url).rstrip('/')}/")
    assert errors == []
