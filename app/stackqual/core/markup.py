"""Reads Markdown as blocks of plain words, without code, quotes, comments and struck-out text.

Each reference to a pull, each code span and each URL is replaced by a one-character symbol. That
keeps the patterns that match phrases short, and no word inside a URL or a code span can be mistaken
for prose.

Parsing takes linear time on any text. markdown-it's own rules for quotes and tables are quadratic
on some inputs, so quotes are skipped unparsed, and tables are split out of paragraphs afterwards.
"""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from stackqual.core.pulls import pull_name

_FIRST_REFERENCE, _FIRST_CODE, _FIRST_LINK = 0xF0000, 0x100000, 0x108000  # Private-use planes.
_ROOM = 0x7FFE
SELF = chr(_FIRST_REFERENCE)
"""The symbol of the pull whose text is being read."""
OTHER = "[\U000f0001-\U000ffffd]"
"""Matches the symbol of any other pull."""
REF = "[\U000f0000-\U000ffffd]"
"""Matches the symbol of any pull."""
CODE = "[\U00100000-\U0010fffd]"
"""Matches the symbol of a code span or a URL."""
LINK = "[\U00108000-\U0010fffd]"
"""Matches the symbol of a URL."""
_COMMIT = r"[0-9a-f]{7,40}"

_SYMBOL = re.compile("[\U000f0000-\U0010ffff]")
_REPO = r"[\w.-]{1,100}+/[\w.-]{1,100}+"
_URL = rf"""(?: (?:https?://|(?<![\w./-])(?=[\w-]{{1,40}}+\.)) (?P<host>[\w.:-]{{1,100}}+)
        /(?:github/pr/(?={_REPO}/\d)|(?={_REPO}/pull/))
    | (?<![\w./-]) (?={_REPO}/pull/) )"""
# A change under review on GitLab, Gitea, Bitbucket, Azure, Gerrit, Phabricator or a mailing list.
_FOREIGN = rf"""(?: https?://(?: [^\s()|]{{1,200}}?
            /(?:(?:merge_requests|pulls|pull-?requests?|\+|\#/c|\+merge)/\d|D\d{{1,9}}\b)
        | (?:[\w-]{{0,40}}review|gerrit|crrev|lore|patchwork)\.[\w.:-]{{1,100}}+/\w )
        (?:[^\s()|]*[^\s()|.,;:!?\]"'])?
    | (?<![\w./-]){_REPO}!\d{{1,9}}\b )"""
_PIN = r"(?:@|(?:pinned\s(?:to|at)|at|as\sof|exact|current|its|commit|head|sha|rev(?:ision)?)\b)"
_REFERENCE = re.compile(
    rf"""(?: {_URL} (?P<url_repo>{_REPO}) /(?:pull/)?
           | (?<![\w./-]) (?P<repo>{_REPO}) \#
           | (?<![a-z0-9]) (?: \# | GH- | (?:PR|pull\ request)(?:\ ?\#|\ (?!\d+\ ?(?:of\b|/\d))) ) )
    (?P<number>[1-9]\d{{0,8}}) (?![a-z0-9]|\.\d)
    (?(url_repo) (?:/(?:commits|changes)/(?P<url_commit>{_COMMIT})\b)?
                 (?:[/?\#][^\s,()|"]{{0,200}}(?<![.;:!?]))? )
    (?: ,?\ ?(?P<open>\()? (?:{_PIN}[\s:]{{0,3}}){{1,4}} (?P<commit>{_COMMIT})\b (?(open)\)?) )?
    | (?P<foreign>{_FOREIGN})
    | (?P<other_url>https?://[^\s()|]*[^\s()|.,;:!?])
    """,
    re.I | re.X | re.A,
)
_HINT = re.compile(r"(?:#|/|GH-|PR |request )\d", re.I)
_HTML = re.compile(r"<!--.*?(?:-->|\Z)|<(/?)([a-z][a-z0-9]*+)([^<>]*+)>", re.I | re.S)
_HREF = re.compile(r"""\bhref=["']?([^\s"']+)""", re.I)
_HIDING = {"blockquote", "code", "del", "pre", "q", "s", "samp", "script", "strike", "style", "tt"}
_BREAKING = {"br", "div", "li", "p", "summary", "tr", "h1", "h2", "h3", "h4", "h5", "h6"}
_CHECKBOX = re.compile(r"^\[[ xX]\] ")
_BULLET = r"(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)"
_PILED_BULLETS = re.compile(rf"(?<![^\r\n])([ \t]*+{_BULLET}{{3}}){_BULLET}++")
_QUOTED_PROSE = re.compile(r"[> \t]*+(?!#{1,6}\s|```|~~~)\S")
_TABLE_RULE = re.compile(r"^(?=[^|\n]*+\|)(?=[^-\n]*+-)[-:| \t]++$", re.M)
_BlockKind = Literal["heading", "paragraph", "item", "row", "rule"]
_Links = dict[str, object]
"""The dictionary in which markdown-it stores a text's link definitions."""


@dataclass(frozen=True)
class PullReference:
    pull: str
    number: int
    commit: str | None = None
    host: str | None = None
    """The host of the URL, if a URL named the pull."""


class Symbols:
    """Assigns the symbols of one text, and translates them back."""

    def __init__(self, repo: str, number: int) -> None:
        self._repo, self._number = repo, number
        self._references = {SELF: PullReference(pull_name(repo, number), number)}
        self._spellings = {ord(SELF): f"#{number}"}
        self._symbols: dict[tuple[int, str], str] = {}
        self._used = {_FIRST_REFERENCE: 0, _FIRST_CODE: 0, _FIRST_LINK: 0}

    def get(self, symbol: str) -> PullReference | None:
        """The pull that a symbol stands for, or None if it stands for a change on another forge."""
        return self._references.get(symbol)

    def encode(self, text: str) -> str:
        """Replace each reference and URL with its symbol."""
        return _REFERENCE.sub(self._encode, text)

    def opaque(self, text: str) -> str:
        """A symbol for text that is not read as prose, but that a quotation should still show."""
        return self._symbol(_FIRST_CODE, text)

    def spell(self, text: str) -> str:
        """Replace each symbol with the text that it stands for."""
        return text.translate(self._spellings)

    def _encode(self, match: re.Match[str]) -> str:
        if match["other_url"]:
            return self._symbol(_FIRST_LINK, match[0])
        if match["foreign"]:
            return self._symbol(_FIRST_REFERENCE, match[0])
        repo, number = match["repo"] or match["url_repo"] or self._repo, int(match["number"])
        if repo.lower() == self._repo.lower():
            repo = self._repo
            if number == self._number:
                return SELF
        commit = match["commit"] or match["url_commit"]
        symbol = self._symbol(_FIRST_REFERENCE, match[0])
        host = match["host"] and match["host"].lower()
        self._references[symbol] = PullReference(
            pull_name(repo, number), number, commit and commit.lower(), host
        )
        return symbol

    def _symbol(self, first: int, spelling: str) -> str:
        if (first, spelling) not in self._symbols:
            self._used[first] += 1
            if self._used[first] >= _ROOM:  # Far more than fit in a text that GitHub accepts.
                return "\ufffd"
            self._symbols[first, spelling] = chr(first + self._used[first])
            self._spellings[first + self._used[first]] = spelling[:201]
        return self._symbols[first, spelling]


@dataclass(frozen=True)
class Block:
    kind: _BlockKind
    text: str
    """The text, with symbols in place of references and code. A row's cells are joined by bars."""
    depth: int = 0
    """How many lists the block is nested in. A table counts as one list."""
    group: int = 0
    """A number that all blocks of one outermost list or table share. It is 0 outside them."""
    numbered: bool = False


def may_name_a_pull(markdown: str) -> bool:
    """A quick test for a reference to a pull, so that most texts need not be parsed."""
    return _HINT.search(markdown) is not None


def blocks(
    markdown: str, symbols: Symbols, patterns_after: re.Pattern[str] | None = None
) -> Iterator[Block]:
    """The visible blocks of a text.

    After a match of ``patterns_after``, the stars and underscores in the rest of the line are
    literal, not emphasis.
    """
    links: _Links = {}
    words = _VisibleText(symbols, patterns_after)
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
            source, rows = _split_table(token.content)
            text = words.of_inline(_inline_tokens(source, links))
        if text and lists:
            yield Block("item", _CHECKBOX.sub("", text), len(lists), group, lists[-1] == "ol")
        elif text:
            yield Block("heading" if in_heading else "paragraph", text)
        group += bool(rows) and not lists
        for row in rows:
            cells = words.of_inline(_inline_tokens(row, links))
            yield Block("row", cells, len(lists) + 1, group, numbered=True)


def block_tokens(markdown: str, links: _Links) -> Sequence[Token]:
    return _BLOCKS.parse(_PILED_BULLETS.sub(r"\1", markdown), links)


class _VisibleText:
    """Collects the visible text. An HTML tag that hides text may close in a later block."""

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
                self._add(token.content, code=not re.fullmatch(_COMMIT, token.content, re.I))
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
        """Close the open link, and open another if ``url`` is given.

        A link's URL counts, not its label.
        """
        if self._link:
            target, start = self._link
            label = "".join(self._parts[start:])
            if _is_pull_url(target) and label.strip() and "View in" not in label:
                self._parts[start:] = [" ", _without_symbols(target), " "]
            elif re.search(r"#\d", label):
                self._parts[start:] = [self._symbols.opaque(self._symbols.spell(label))]
        # The URL is cut short, because one long link definition can be used thousands of times.
        self._link = (url[:300], len(self._parts)) if url else None

    def _add(self, text: str, code: bool = False) -> None:
        if not self._hidden and not self._struck:
            text = _without_symbols(text)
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


def _skip_quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    def text(line: int) -> str:
        return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]

    if state.is_code_block(start) or not text(start).startswith(">"):
        return False
    if silent:
        return True
    interrupting = state.md.block.ruler.getRules("blockquote")
    line, in_paragraph = start, False
    while line < end and not state.isEmpty(line):
        if text(line).startswith(">"):
            in_paragraph = _QUOTED_PROSE.match(text(line)) is not None
        elif not in_paragraph or any(rule(state, line, end, True) for rule in interrupting):
            break  # Any other line continues the quoted paragraph, even without a ">".
        line += 1
    state.line = line
    return True


# A stack may be drawn as a deeply nested list, but deep nesting within a line only costs time.
_BLOCKS = MarkdownIt("commonmark", {"maxNesting": 200}).disable("inline")
_BLOCKS.block.ruler.at("blockquote", _skip_quote, {"alt": ["paragraph", "reference", "list"]})
_INLINE = MarkdownIt("commonmark", {"maxNesting": 4}).enable("strikethrough")


def _is_pull_url(url: str) -> bool:
    return bool((match := _REFERENCE.match(url)) and (match["url_repo"] or match["foreign"]))


def _without_symbols(text: str) -> str:
    """Replace any symbol that the author typed, so that it is not mistaken for one of ours."""
    return _SYMBOL.sub("\ufffd", text)


def _inline_tokens(source: str, links: _Links) -> Sequence[Token]:
    return _INLINE.parseInline(source, links)[0].children or ()


def _split_table(paragraph: str) -> tuple[str, list[str]]:
    """The text before a table, and the table's rows without their outer bars."""
    rule = _TABLE_RULE.search(paragraph)
    if not rule or not rule.start():
        return paragraph, []
    before, _, header = paragraph[: rule.start() - 1].rpartition("\n")
    rows = [header, *paragraph[rule.end() :].split("\n")[1:]]
    return before, [row.strip("| \t").replace("|", " | ") for row in rows]
