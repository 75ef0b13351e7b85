"""Markdown as blocks of plain words, without code, quotes, comments and struck-out text."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from markdown_it.token import Token

from stackqual.domain.declarations.references import COMMIT, Symbols, is_pull_url, without_symbols
from stackqual.domain.declarations.syntax import Links, block_tokens, inline_tokens, split_table

_HTML = re.compile(r"<!--.*?(?:-->|\Z)|<(/?)([a-z][a-z0-9]*+)([^<>]*+)>", re.I | re.S)
_HREF = re.compile(r"""\bhref=["']?([^\s"']+)""", re.I)
_HIDING = {"blockquote", "code", "del", "pre", "q", "s", "samp", "script", "strike", "style", "tt"}
_BREAKING = {"br", "div", "li", "p", "summary", "tr", "h1", "h2", "h3", "h4", "h5", "h6"}
_CHECKBOX = re.compile(r"^\[[ xX]\] ")

Kind = Literal["heading", "paragraph", "item", "row", "rule"]


@dataclass(frozen=True)
class Block:
    kind: Kind
    text: str
    """With symbols in place of references and code. A row's cells are joined by bars."""
    depth: int = 0
    """How many lists it is in; a row counts as in one."""
    group: int = 0
    """The same for all blocks of one outermost list or table, and 0 outside them."""
    numbered: bool = False


def blocks(
    markdown: str, symbols: Symbols, patterns_after: re.Pattern[str] | None = None
) -> Iterator[Block]:
    """In the rest of a line after ``patterns_after``, stars and underscores are no emphasis."""
    links: Links = {}
    words = _Words(symbols, patterns_after)
    lists: list[str] = []
    group, in_heading = 0, False
    for token in block_tokens(markdown, links):
        text = ""
        rows: list[str] = []
        if token.tag in ("ul", "ol"):
            group += not lists
            lists = [*lists, token.tag] if token.nesting > 0 else lists[:-1]
        elif token.type in ("heading_open", "heading_close"):
            in_heading = token.nesting > 0
        elif token.type == "hr":
            yield Block("rule", "")
        elif token.type == "html_block":
            text = words.of_html(token.content)
        elif token.type == "inline":
            source, rows = split_table(token.content)
            text = words.of_inline(inline_tokens(source, links))
        if text and lists:
            yield Block("item", _CHECKBOX.sub("", text), len(lists), group, lists[-1] == "ol")
        elif text:
            yield Block("heading" if in_heading else "paragraph", text)
        group += bool(rows) and not lists
        for row in rows:
            cells = words.of_inline(inline_tokens(row, links))
            yield Block("row", cells, len(lists) + 1, group, numbered=True)


class _Words:
    """Collects what is visible. An HTML tag that hides text may close in a later block."""

    def __init__(self, symbols: Symbols, patterns_after: re.Pattern[str] | None) -> None:
        self._symbols, self._patterns_after = symbols, patterns_after
        self._parts: list[str] = []
        self._hidden = self._struck = 0
        self._link: tuple[str, int] | None = None

    def of_inline(self, tokens: Sequence[Token]) -> str:
        in_pattern, literal = False, list[bool]()
        for token in tokens:
            if token.tag in ("em", "strong"):
                if token.nesting > 0:
                    literal.append(in_pattern)
                if literal[-1] if token.nesting > 0 else literal.pop():
                    self._add(token.markup)
            elif token.tag == "s":
                self._struck += token.nesting
            elif token.type == "html_inline":
                self._html(token.content)
            elif token.tag == "a":
                self._anchor(str(token.attrs.get("href", "")))
            elif token.type == "code_inline":
                self._add(token.content, code=not re.fullmatch(COMMIT, token.content, re.I))
            elif token.type == "text":
                self._add(token.content)
                if self._patterns_after and self._patterns_after.search(token.content):
                    in_pattern = True
            elif token.tag == "br":
                in_pattern = False
                self._add("\n")
        return self._take()

    def of_html(self, source: str) -> str:
        self._html(source)
        return self._take()

    def _html(self, source: str) -> None:
        position = 0
        for tag in _HTML.finditer(source):
            self._add(_unescape(source[position : tag.start()]))
            position, name = tag.end(), (tag[2] or "").lower()
            if name in _HIDING:
                self._hidden = max(0, self._hidden + (-1 if tag[1] else 1))
            elif name == "a":
                self._anchor(href[1] if (href := _HREF.search(tag[3])) else "")
            elif name in _BREAKING:
                self._add("\n")
        self._add(_unescape(source[position:]))

    def _anchor(self, url: str) -> None:
        """Close the open link, and open another if there is a URL. The URL outranks the label."""
        if self._link:
            target, start = self._link
            label = "".join(self._parts[start:])
            if is_pull_url(target) and label.strip() and "View in" not in label:
                self._parts[start:] = [" ", without_symbols(target), " "]
            elif re.search(r"#\d", label):
                self._parts[start:] = [self._symbols.opaque(self._symbols.spell(label))]
        # One long link definition can be used thousands of times.
        self._link = (url[:300], len(self._parts)) if url else None

    def _add(self, text: str, code: bool = False) -> None:
        if not self._hidden and not self._struck:
            text = without_symbols(text)
            self._parts.append(self._symbols.opaque(f"`{text}`") if code else text)

    def _take(self) -> str:
        self._anchor("")
        lines = (" ".join(line.split()) for line in "".join(self._parts).split("\n"))
        self._parts = []
        text = "\n".join(filter(None, lines)).replace("\u2019", "'")
        return self._symbols.encode(text)


def _unescape(text: str) -> str:
    # `html.unescape` alone fails on a number of thousands of digits.
    return re.sub(r"&#?\w{1,32};", lambda entity: html.unescape(entity[0]), text)
