import re

import pytest

from stackqual.web.pages.text import prose


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script><img src=x onerror=y>",
        "[x](javascript:1) [y](JaVaScRiPt&colon;1) <vbscript:x> [z](//host) [w](/-/sign-out)",
        "![x](data:image/png;base64,AAAA)",
        '```"><script>\n<script>\n```',
        "```python\n'<script>'\n```",
        "|a|\n|-:|\n|1|",
    ],
)
def test_nothing_runs_loads_or_is_styled(text):
    assert not re.search(r"<(script|img|a)\b|<\w+ style=", prose(text))


def test_links_and_images_are_marked_links():
    shown = prose('[a](https://example.org) ![<b>"](https://example.org/x.png)')
    assert shown.count('rel="nofollow noopener noreferrer ugc"') == 2
    assert not re.search("<img|<b>", shown)


def test_code_is_coloured_and_headings_stay_below_the_pages():
    shown = prose("# Top\n```python\nreturn 1\n```")
    assert "<h3>Top</h3>" in shown
    assert '<span class="t-k">return</span>' in shown


@pytest.mark.parametrize(
    "text",
    ["[" * 60_000, "[a]: https://e.org/" + "x" * 30_000 + "\n\n" + "[a] " * 1000, "<" * 10**6],
    ids=["brackets", "references", "huge"],
)
def test_what_would_cost_much_is_shown_as_typed(text):
    shown = prose(text)
    assert shown.startswith('<p class="message">')
    assert len(shown) < 5 * len(text)
