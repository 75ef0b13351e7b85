"""The prerequisites that a pull's text names."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.token import Token

from stackqual.domain.pulls import Pull, pull_name
from stackqual.domain.records import Record
from stackqual.domain.stack import Source

_MARKDOWN = MarkdownIt("commonmark").enable(["strikethrough", "table"])
_REPO = r"[\w.-]{1,100}/[\w.-]{1,100}"
_COMMIT = r"[0-9a-f]{7,40}"
_LEAD = re.compile(r"(?<!no longer )(?<!nothing )\bdepends[\s-]+on\b[\s:]*", re.I)
_REFERENCE = re.compile(
    rf"""(?:[\s,;&+]|and\b|on\b|PRs?\b|\[[\sx]\])*+
    (?: (?P<repo>{_REPO})?\# | https?://[\w.:-]+/(?P<url_repo>{_REPO})/pull/ )
    (?P<number>[1-9]\d{{0,8}})\b
    (?: (?:/commits/|\s*+\(?(?:@|at\s)\s*+(?:commit\s+)?) (?P<commit>{_COMMIT})\b \)? )?
    (?: [/?\#][^\s,]{{0,200}} )?  # the rest of a URL
    (?: \s*+\([^()]{{0,200}}\) )?  # a remark, before the next of several
    """,
    re.I | re.X | re.A,
)
_HIDING_TAG = re.compile(r"<(/?)(?:blockquote|code|del|pre|s|strike)[\s>]", re.I)
_GAP = "\0"
"""Stands for text that does not count, so that the words around it are not read as one phrase."""


class Declaration(Record):
    pull: str
    source: Source
    commit: str | None = None
    """The commit that the text pins the pull to, perhaps abbreviated."""
    quote: str = ""
    """The line that it came from, in at most 200 characters."""


def declared_by(pull: Pull) -> tuple[Declaration, ...]:
    """In the order written. A pull appears again only with another pin."""
    if pull.number is None:
        # A local branch has no text but the other branches that it merged, as `Clone` lists them.
        names = re.findall(r"^Depends on (\S+)$", pull.body, re.M)
        return tuple(Declaration(pull=name, source="base_branch") for name in names)
    return _parse(pull.repo, pull.body) if "depends" in pull.body.lower() else ()


def unresolved_mentions(pull: Pull) -> tuple[str, ...]:
    """Quotes that declare a dependency but name no pull."""
    found = re.findall(r"^Depends on the [\w -]{1,100} patch\b", pull.body, re.M)
    return tuple(dict.fromkeys(found))


@lru_cache(maxsize=512)
def _parse(repo: str, body: str) -> tuple[Declaration, ...]:
    found: dict[tuple[str, str | None], Declaration] = {}
    for reference in _references(body):
        named = reference["repo"] or reference["url_repo"] or repo
        name = pull_name(repo if named.lower() == repo.lower() else named, int(reference["number"]))
        commit = reference["commit"] and reference["commit"].lower()
        found.setdefault(
            (name.lower(), commit),
            Declaration(pull=name, source="text", commit=commit, quote=reference[0][:200]),
        )
    return tuple(found.values())


def _references(body: str) -> Iterator[re.Match[str]]:
    list_level = None  # Set while the items of a list complete a line that ends in "Depends on".
    for level, text in _blocks(body):
        if list_level is not None and level > list_level:
            yield from _run_of_references(text, 0)
        else:
            list_level = None
        for lead in _LEAD.finditer(text):
            yield from _run_of_references(text, lead.end())
            if lead.end() == len(text):
                list_level = level


def _run_of_references(text: str, position: int) -> Iterator[re.Match[str]]:
    while reference := _REFERENCE.match(text, position):
        yield reference
        position = reference.end()


def _blocks(body: str) -> Iterator[tuple[int, str]]:
    """The depth and the words of each paragraph, heading and cell that is not quoted."""
    quoted = 0
    for token in _MARKDOWN.parse(body):
        if token.tag == "blockquote":
            quoted += token.nesting
        elif token.type == "html_block":
            quoted = _hidden_after(token.content, quoted)
        elif token.type == "inline" and quoted <= 0:
            yield token.level, "".join(_words(token.children or ()))


def _words(tokens: Sequence[Token]) -> Iterator[str]:
    hidden, in_link = 0, False
    for token in tokens:
        if token.tag == "s":
            hidden += token.nesting
        elif token.type == "html_inline":
            hidden = _hidden_after(token.content, hidden)
            yield " "
        elif in_link:
            in_link = token.type != "link_close"
        elif hidden > 0:
            # "Depends on ~~#1~~ #2" goes on to #2.
            yield " "
        elif token.type == "link_open" and _REFERENCE.match(url := str(token.attrs["href"])):
            in_link = True
            yield url
        elif token.type == "code_inline":
            yield token.content if re.fullmatch(_COMMIT, token.content) else _GAP
        elif token.type == "text":
            yield token.content
        elif token.tag == "br":
            yield "\n"


def _hidden_after(html: str, depth: int) -> int:
    if not html.lstrip().startswith("<!--"):
        for closing in _HIDING_TAG.findall(html):
            depth = max(0, depth - 1) if closing else depth + 1
    return depth
