"""A comment's lines, told apart by what GitHub would make of each."""

import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_NOT_ITS_WORDS = ("fence", "code_block", "blockquote_open")
_HIDDEN = re.compile(
    r"^[ \t]*<!--.*?(?:-->|\Z)|<!--[^\n]*?(?:-->|$)"
    r"|^[ \t]*<(pre|blockquote|code(?=>\s*$))\b.*?(?:</\1>|\Z)",
    re.I | re.S | re.M,
)
_LEAD = re.compile(
    r"\s*(?:<details[^<>]*>\s*)?(?:(?P<heading>#{1,6})\s+|<h(?P<level>[1-6])>|(?P<fold><summary>))?"
    r"(?P<bullet>(?:[-*+•]\s+|<li>){1,3})?"
    r"(?P<number>(?P<bold>[*_]{0,3}|<b>|<strong>)"
    r"(?:(?:finding|issue|item)\s*#?\d{1,3}\s*[.):—\u2013-]?|\(?[#F]?\d{1,3}\\?[.):]"
    r"|\[\d{1,3}\]|#\d{1,3}|\d{1,3}\s[—\u2013-])(?P<unbold>[*_]{1,3}(?=\s))?(?:\s+|(?=[\[(*P])))?"
    r"(?:\[(?P<box>[ xX])\]\s+)?",
    re.I,
)


@dataclass(frozen=True)
class Line:
    raw: str
    text: str = ""
    """Less its bullet and number. Empty in a quotation, in code, and when ticked off."""
    indent: int = 0
    heading: int = 0
    is_item: bool = False
    is_numbered: bool = False
    is_row: bool = False
    after_gap: bool = False

    @property
    def is_marked(self) -> bool:
        return self.is_item or self.is_numbered or bool(self.heading)


def lines_of(comment: str) -> list[Line]:
    comment = re.sub(r"\r\n?", "\n", comment.removeprefix("\ufeff"))
    raws = comment.split("\n")
    hidden, rows = set[int](), set[int]()
    for token in _reader().parse(comment):
        if token.map and token.type in _NOT_ITS_WORDS and token.map[0] not in hidden:
            hidden.update(range(*token.map))
        elif token.map and token.type == "table_open":
            rows.update(range(*token.map))
    shown = "\n".join("" if index in hidden else raw for index, raw in enumerate(raws))
    shown = _HIDDEN.sub(lambda found: "\n" * found[0].count("\n"), shown)
    return [
        _line(raws[index], text, index in rows, not (index and raws[index - 1].strip()))
        for index, text in enumerate(shown.replace("\u200b", "").split("\n"))
    ]


def _line(raw: str, text: str, is_row: bool, after_gap: bool) -> Line:
    indent = len(wide := raw.expandtabs(4)) - len(wide.lstrip())
    lead = _LEAD.match(text)
    assert lead is not None
    if is_row and "|" in text:
        return Line(raw, text.strip(), indent, is_row=True)
    words = ("" if lead["unbold"] else lead["bold"] or "") + text[lead.end() :].strip()
    heading = len(lead["heading"] or "") or int(lead["level"] or 6 * bool(lead["fold"]))
    return Line(
        raw,
        "" if lead["box"] in ("x", "X") else words,
        indent,
        heading,
        is_item=not heading and bool(lead["bullet"] or re.match(r"\s*\d+[.)]\s", text)),
        is_numbered=bool(lead["number"]),
        after_gap=after_gap,
    )


@cache
def _reader() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # slow to import

    return MarkdownIt("commonmark").enable("table").disable(["inline", "text_join"])
