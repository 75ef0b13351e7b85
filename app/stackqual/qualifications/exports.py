"""Renders a qualification as Markdown, and loads the items that ``junit`` renders as XML.

The same Markdown serves as the exported report, and as the body of GitHub's checks and comments.
Much of its text comes from other people, so it is escaped with code spans. A backslash would not
stop GitHub from linking ``@name``, ``#1`` or a URL.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import TYPE_CHECKING
from urllib.parse import quote

from stackqual.context import Context
from stackqual.core.change_phrases import headline, summary_lines
from stackqual.core.document import Qualification
from stackqual.core.merge_blockers import MergeBlocker, readiness_sentence
from stackqual.core.observations import Transition
from stackqual.core.reports import GateReport
from stackqual.core.text import command_line, option_words, split_name, without_escapes
from stackqual.qualifications.item_results import ItemResultReader
from stackqual.qualifications.layers import find_qualification, layer_of
from stackqual.resources import resource

if TYPE_CHECKING:
    from jinja2 import Template


# Each pair limits the entries of a list and the characters of a text. They are tried in order, and
# with the last pair any document fits in a comment.
_LIMITS = ((50, 1000), (20, 500), (8, 300), (3, 200), (1, 80))
_ALL = sys.maxsize
_NAME_WIDTH = 200
"""The most characters of a name or title that comes from an output."""
_PLAIN_WORD = re.compile(r"\(?(?:[A-Za-z]+(?:['-][a-z]+)*'?|\d{1,6}(?:[,.]\d{1,3})*%?)\)?[,.;:]?")
_COMMIT = re.compile(r"[0-9a-f]{7}", re.I)


@dataclass(frozen=True)
class ChangeLinks:
    """Tells a report's reader where to find all of a gate's changes."""

    public_url: str | None = None
    local_options: Sequence[str] | None = None
    """For a pull in a clone, the options that select it. None for a service's pull."""

    def page(self, document: Qualification, gate: GateReport) -> str | None:
        if not (self.public_url and document.id):
            return None
        name = quote(gate.name, safe="")
        return f"{self.public_url.rstrip('/')}/qualifications/{document.id}/gates/{name}"

    def command(self, document: Qualification, gate: GateReport) -> str | None:
        """The ``diff`` command, or None for a merge group, which no command can name."""
        options = self.local_options
        if options is None and document.number is None:
            return None
        pull = str(document.number or split_name(document.pull)[1].removeprefix("@"))
        words = ["stackqual", "diff", pull, *option_words({"--gate": gate.name})]
        return command_line([*words, *(["--name", document.repo] if options is None else options)])


def markdown_report(context: Context, qualification: int, local_options: Sequence[str] = ()) -> str:
    with context.database.read() as session:
        layer = layer_of(session, find_qualification(session, qualification))
    public = context.settings.public_url
    url = f"{public.rstrip('/')}/qualifications/{qualification}" if public else None
    links = ChangeLinks(public, local_options if layer.local else None)
    return as_report(layer.document, url, links, superseded=layer.superseded)


def junit_xml(context: Context, qualification: int) -> bytes:
    from stackqual.qualifications.junit import GateItems, as_junit

    with context.database.read() as session:
        row = find_qualification(session, qualification)
        layer, reader, items = layer_of(session, row), ItemResultReader(context, session, row), {}
        for gate in layer.document.gates:
            listed = reader.listed(gate)
            items[gate.name] = GateItems(listed, reader.of(gate, listed) or {})
    return as_junit(layer.document, items, superseded=layer.superseded)


def as_markdown(
    document: Qualification,
    url: str | None = None,
    limit: int | None = None,
    links: ChangeLinks | None = None,
) -> str:
    """Return the body of a check or comment.

    Lists and texts are shortened to fit in ``limit`` bytes, but no section is left out.
    """
    for most, width in _LIMITS:
        text = _rendered(most, width, links, found=document, url=url, whole=False, superseded=False)
        if limit is None or len(text.encode()) <= limit:
            break
    return text


def as_report(
    document: Qualification,
    url: str | None = None,
    links: ChangeLinks | None = None,
    *,
    superseded: bool = False,
) -> str:
    """Return the exported report.

    Nothing is shortened, and it includes the context that GitHub's page gives to a comment.
    """
    return _rendered(_ALL, _ALL, links, found=document, url=url, whole=True, superseded=superseded)


def awaited_markdown(blockers: Iterable[MergeBlocker]) -> str:
    """Return the body of the merge-order check."""
    items = (f"> - {prose(blocker.message, 300)}\n" for blocker in blockers)
    return "This cannot merge yet:\n\n" + "".join(items)


def one_line(text: str, width: int) -> str:
    """Return the text as one line of at most ``width`` characters, all of them printable."""
    line = " ".join(without_escapes(text[: 8 * width]).split())
    if len(line) > width or len(text) > 8 * width:
        line = line[: width - 1] + "…"
    return "".join(char if char.isprintable() else "\ufffd" for char in line)


def code(text: str, width: int) -> str:
    """Return the text as a code span."""
    line = one_line(text, width) or " "
    # GitHub ignores a long fence, so shorten the runs of backticks that would need one.
    line = re.sub("`{4,}", "```…", line)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def cell(text: str, width: int) -> str:
    """Return a code span for a table, where a bar would end the cell even inside the span."""
    return code(text.replace("|", "¦"), width)


def prose(text: str, width: int) -> str:
    """Return the text with everything but plain words in code spans.

    Use it only in the middle of a quoted line. Outside a quotation, stackqual could read the words
    as declaring a prerequisite.
    """
    # Keep each command between backticks in one piece, so that it can be copied.
    words = re.findall(r"`[^`]+`[,.;:]?(?!\S)|\S+", one_line(text, width))
    return " ".join(
        " ".join(run) if plain else _as_code(run, width) for plain, run in groupby(words, _is_plain)
    )


def _rendered(most: int, width: int, links: ChangeLinks | None, **values: object) -> str:
    escapes = {escape.__name__: partial(escape, width=width) for escape in (code, cell, prose)}
    name = partial(code, width=min(width // 4, _NAME_WIDTH))
    values["changes_of"] = partial(summary_lines, quote=name, most_items=most)
    return (
        _template().render(escapes, most=most, links=links or ChangeLinks(), **values).strip()
        + "\n"
    )


@cache
def _template() -> "Template":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # slow to import

    environment = Environment(
        loader=FileSystemLoader(resource("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        transitions=list(Transition), readiness=readiness_sentence, headline=headline
    )
    environment.filters.update(number="{:,}".format, words=lambda name: name.replace("_", " "))
    return environment.get_template("reports/qualification.md")


def _is_plain(word: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(word)) and not _COMMIT.search(word)


def _as_code(words: Iterable[str], width: int) -> str:
    text = " ".join(re.sub(r"^`([^`]+)`([,.;:]?)$", r"\1\2", word) for word in words)
    if re.search(r"\w[,.;:]$", text):  # The punctuation belongs to the sentence.
        return code(text[:-1], width) + text[-1]
    return code(text, width)
