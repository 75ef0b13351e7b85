"""Prerequisites that are listed under a heading or a lead-in."""

import re
from collections.abc import Iterator

from stackqual.domain.declarations.markup import Block
from stackqual.domain.declarations.mentions import Mention, mention_at
from stackqual.domain.declarations.phrases import ASIDE, LEAD, TITLE, WITHDRAWN, pattern
from stackqual.domain.declarations.prose import announces_list, unnumbered_work
from stackqual.domain.declarations.references import OTHER, REF, SELF
from stackqual.domain.declarations.runs import run_at

_OPENS_WITH_REFERENCE = pattern(rf"(?:[\W\d]{{0,8}}?|:\w{{1,30}}:~|PR~)(?={REF})")
_TITLED = pattern(rf"(?:[:(|\u2013\u2014-]~?|\b(?:in|from)~)({OTHER})|({OTHER})\W{{0,3}}$")
_SENTENCE = pattern(rf"{REF}\ (?:is|was|will|stays|remains|depends|has|can|should)\b")
_DISOWNED = pattern(r"""\b(?:related|unrelated|follow-?up|for~(?:context|reference)|superseded
    |abandoned|not~(?:needed|required|a~dependency)|no~longer|depends~on~this)\b""")


class Sections:
    """Fed a text's blocks in order, it keeps track of whether they are such a list."""

    def __init__(self) -> None:
        self._depth: int | None = None
        """That of the heading or lead-in whose list is open."""
        self._under_heading = False

    def read(self, block: Block) -> Iterator[Mention]:
        listed = False
        if self._depth is not None and block.depth > self._depth:
            listed = True
            self._under_heading = False
            yield from _entry(block.text.partition("\n")[0])
        elif self._depth == 0 and block.kind == "paragraph":
            yield from _bare_lines(block.text)
        if listed:
            return
        if block.kind == "paragraph":
            yield from _below_title(block.text)
        last_line = block.text.rpartition("\n")[2]
        if block.kind != "row" and (TITLE.fullmatch(last_line) or announces_list(block.text)):
            self._depth, self._under_heading = block.depth, block.kind == "heading"
        elif not (self._under_heading and _is_introduction(block)):
            self._depth, self._under_heading = None, False


def _is_introduction(block: Block) -> bool:
    """A sentence between a heading and its list, as opposed to a title of another list."""
    is_sentence = block.kind == "paragraph" and block.text.count(" ") >= 3
    return is_sentence and not ASIDE.search(block.text) and not LEAD.search(block.text)


def _below_title(text: str) -> Iterator[Mention]:
    """A list without bullets, in the same paragraph as its title."""
    title, _, rest = text.partition("\n")
    if rest and (TITLE.fullmatch(title) or announces_list(title)):
        yield from _bare_lines(rest)


def _bare_lines(text: str) -> Iterator[Mention]:
    for line in text.split("\n"):
        if not _OPENS_WITH_REFERENCE.match(line) or _SENTENCE.search(line):
            return
        yield from _entry(line)


def _entry(line: str) -> Iterator[Mention]:
    if _DISOWNED.search(line):
        return
    if opening := _OPENS_WITH_REFERENCE.match(line):
        offsets = run_at(line, opening.end())[0]
    elif ASIDE.search(re.split(REF, line, maxsplit=1)[0] + SELF) or LEAD.search(line):
        return  # A lead is for the reader of prose, which knows about negation.
    elif titled := _TITLED.search(line):
        at = titled.start(titled.lastindex or 0)
        offsets = [] if WITHDRAWN.match(line, at + 1) else run_at(line, at)[0]
    else:
        offsets = []
        if " " in line and " | " not in line and (certainty := unnumbered_work(line)) is not None:
            yield Mention(None, line[:400], certainty=certainty)
    yield from (mention_at(line, at, line[:400]) for at in offsets if line[at] != SELF)
