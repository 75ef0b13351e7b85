"""A part of a log as numbered lines. A template would take too long over thousands of them."""

import re

from markupsafe import Markup, escape

from stackqual.services.views.logs import LogPart
from stackqual.services.views.places import Places
from stackqual.web.dashboard import links
from stackqual.web.dashboard.text import printable

_ALARMING = re.compile(r"\b(?:\w{0,30}error|fail(?:ed|ure)?|fatal|traceback)\b", re.IGNORECASE)


def numbered(part: LogPart, places: Places | None) -> Markup:
    rows = []
    lines = str(printable(part.text)).removesuffix("\n").split("\n")
    for number, line in enumerate(lines, part.first_line):
        text = _linked(line.removesuffix("\r").replace("\r", "\ufffd"), places)
        kind = "command" if line.startswith("$ ") else "alarm" if _ALARMING.search(line) else ""
        if number == part.marked:
            # Focus scrolls to it even where the address has no fragment.
            kind, text = "marked", f'<mark id="here" tabindex="-1" autofocus>{text}</mark>'
        anchor = (
            f'<a class="n" href="#L{number}" data-n="{number}" tabindex="-1" aria-hidden="true">'
        )
        look = f' class="{kind}"' if kind else ""
        rows.append(f'<div id="L{number}"{look}>{anchor}</a><code>{text}</code></div>\n')
    return Markup("".join(rows))


def _linked(line: str, places: Places | None) -> str:
    if places is None:
        return escape(line)
    link = Markup('<a href="{}">{}</a>')
    return Markup().join(
        link.format(links.line(places.layer, place.path, place.line), text) if place else text
        for text, place in places.split(line)
    )
