"""markdown-it, set up so that no text takes more than linear time.

Its own rules for quotes and tables are quadratic on some shapes. Quotes are never read here, so
they are skipped unparsed, and tables are split out of paragraphs afterwards.
"""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

Links = dict[str, object]
"""Where markdown-it keeps a text's link definitions."""

_BULLET = r"(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)"
_PILED_BULLETS = re.compile(rf"(?<![^\r\n])([ \t]*+{_BULLET}{{3}}){_BULLET}++")
_QUOTED_PROSE = re.compile(r"[> \t]*+(?!#{1,6}\s|```|~~~)\S")
_TABLE_RULE = re.compile(r"^(?=[^|\n]*+\|)(?=[^-\n]*+-)[-:| \t]++$", re.M)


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
            break  # Otherwise the line goes on with the quoted paragraph, even without a ">".
        line += 1
    state.line = line
    return True


# A stack may be drawn as a deeply nested list, but deep nesting within a line only costs time.
_BLOCKS = MarkdownIt("commonmark", {"maxNesting": 200}).disable("inline")
_BLOCKS.block.ruler.at("blockquote", _skip_quote, {"alt": ["paragraph", "reference", "list"]})
_INLINE = MarkdownIt("commonmark", {"maxNesting": 4}).enable("strikethrough")


def block_tokens(markdown: str, links: Links) -> Sequence[Token]:
    return _BLOCKS.parse(_PILED_BULLETS.sub(r"\1", markdown), links)


def inline_tokens(source: str, links: Links) -> Sequence[Token]:
    return _INLINE.parseInline(source, links)[0].children or ()


def split_table(paragraph: str) -> tuple[str, list[str]]:
    """The text before a table, and the table's rows without their outer bars."""
    rule = _TABLE_RULE.search(paragraph)
    if not rule or not rule.start():
        return paragraph, []
    before, _, header = paragraph[: rule.start() - 1].rpartition("\n")
    rows = [header, *paragraph[rule.end() :].split("\n")[1:]]
    return before, [row.strip("| \t").replace("|", " | ") for row in rows]
