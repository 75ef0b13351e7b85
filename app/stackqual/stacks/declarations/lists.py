"""Finds the prerequisites in lists.

There are two kinds. A section lists only prerequisites, under a heading or a lead-in such as
"Depends on:". A stack list shows the whole stack, and the prerequisites are the pulls on one side
of this one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stackqual.core.markup import OTHER, REF, SELF, Block, Symbols
from stackqual.stacks.declarations.mentions import (
    ASIDE,
    LEAD,
    PULLS,
    TITLE,
    WITHDRAWN,
    Certainty,
    Mention,
    mention_at,
    pattern,
    range_tail_at,
    references_at,
)
from stackqual.stacks.declarations.prose import announces_list, unnumbered_work

_OPENS_WITH_REFERENCE = pattern(rf"(?:[\W\d]{{0,8}}?|:\w{{1,30}}:~|PR~)(?={REF})")
_TITLED = pattern(rf"(?:[:(|\u2013\u2014-]~?|\b(?:in|from)~)({OTHER})|({OTHER})\W{{0,3}}$")
_SENTENCE = pattern(rf"{REF}\ (?:is|was|will|stays|remains|depends|has|can|should)\b")
_NOT_A_PREREQUISITE = pattern(r"""\b(?:related|unrelated|follow-?up|for~(?:context|reference)
    |superseded|abandoned|not~(?:needed|required|a~dependency)|no~longer|depends~on~this)\b""")


_POINTER = pattern(r"""^[_*\s]{0,4}(?:->|=>|→|➡|👉|▶|:point_right:|:arrow_right:)
    | 👈|⬅|◀|:point_left:|:arrow_left: | (?:←|<-{1,2})\W{0,3}(?:$|this|you|current|here)""")
_HERE = pattern(rf"""(?:^|[(\[:|\u2013\u2014-]~?)
    (?:this(?:~(?:one|{PULLS}))?|current(?:~PR)?|(?:you|we)~are~here)~?(?:$|[.,:()\]|\u2013\u2014-])
    | ^this~PR\b""")
_TRUNK = pattern(r"\W{0,4}(?:origin/)?(?:main|master|trunk|develop|dev)(?:~\(\w{1,9}\))?\W{0,6}")
_OPENING = pattern(rf"[\W\d_]{{0,12}}?({REF})")
_ORDER = r"(?:(?:merg\w*|land\w*|review)~(?:order|sequence)|in~(?:this|the~following)~order|^order)"
_ABOUT_A_STACK = pattern(rf"\b(?:(?:gh)?stack(?:ed|s)?(?!~trace)|series|chain|{_ORDER})\b")
_UNORDERED = pattern(r"\b(?:any|no(?:~particular)?)~order|independent|\brelated\b")
_NEWEST_FIRST = pattern(r"""(?:oldest|base|first)~(?:is~)?(?:at|on)~(?:the~)?bottom
    | (?:newest|latest|top(?:most)?|tip)~(?:first|(?:at|on)~(?:the~)?top) | last~to~first
    | (?:merge|land)\w*~(?:from~)?(?:the~)?bottom[\s-](?:up|to) | newest~to~oldest""")
_OLDEST_FIRST = pattern(rf"""(?:oldest|base|bottom)~(?:first|(?:at|on)~(?:the~)?top)|first~to~last
    | oldest~to~newest | {_ORDER} | mergify""")
_NEWEST_FIRST_TOOL = pattern(r"\b(?:ghstack|sapling|graphite|jj-ryu|(?:by|with)~spr)\b")
_TOOL_FOOTER = pattern(r"\bstack\b[^\n]{0,40}\b(?:created|managed|generated)|created~with~jj")
_STEP = pattern(r"→|➡|⟶|←|-{1,2}>|=>|<-{1,2}|~[<>]~|,?~(?:and~)?then~|,~")


class SectionReader:
    """Reads a text's blocks in order, tracking whether they are in a section of prerequisites."""

    def __init__(self) -> None:
        self._depth: int | None = None
        """The depth of the heading or lead-in whose list is being read. None outside a section."""
        self._under_heading = False

    def read(self, block: Block) -> Iterator[Mention]:
        listed = False
        if self._depth is not None and block.depth > self._depth:
            listed = True
            self._under_heading = False
            yield from _section_entry(block.text.partition("\n")[0])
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


@dataclass(frozen=True)
class _StackEntry:
    """One line of a stack list."""

    line: str
    symbol: str | None
    depth: int
    marked: bool
    """Whether an arrow or words such as "this PR" point at the line."""
    trunk: bool
    """Whether the line names the trunk branch, and not a pull."""
    range_tail: str


def in_stack_list(
    items: Sequence[Block], before: str, after: str, symbols: Symbols
) -> list[Mention] | None:
    """The mentions in a list or table, given the text around it. None if it is not a stack list."""
    footer = after if _TOOL_FOOTER.search(after) else ""
    title_first = "spr" in footer.split() or "by spr" in footer or items[0].kind == "row"
    entries = [_parse_stack_entry(item, title_first, symbols) for item in items]
    here = _own_position(entries)
    if here is None:
        return None
    rooted = entries[0].trunk or entries[-1].trunk
    if not (rooted or footer or _ABOUT_A_STACK.search(before)):
        if not _POINTER.search(entries[here].line) or _UNORDERED.search(before):
            return None
    elif not (rooted or footer) and _UNORDERED.search(before):
        return []

    if len({entry.depth for entry in entries if entry.symbol or entry.marked or entry.trunk}) > 1:
        below = _ancestors(entries, here)
    else:
        oldest_first = _oldest_first(entries, here, f"{before}\n{footer}", items[0], symbols)
        if oldest_first is None:
            line = f"{before} {entries[here].line}"[-400:]
            return [Mention(None, line, certainty=Certainty.LIKELY)]
        below = entries[:here] if oldest_first else entries[here + 1 :]
    needed = [
        Mention(entry.symbol, entry.line[:400], in_stack_list=True, range_tail=entry.range_tail)
        for entry in below
        if entry.symbol not in (None, SELF)
    ]
    everyone = dict.fromkeys([SELF, *(entry.symbol for entry in entries if entry.symbol)])
    return [*needed, *(Mention(symbol, "", is_member_only=True) for symbol in everyone)]


def in_written_order(text: str, before: str, symbols: Symbols) -> list[Mention]:
    """Read a stack without bullets: "Merge order: #1 → #2 → this PR", or one pull on each line."""
    found: list[Mention] = []
    lines = text.split("\n")
    for line in lines:
        title, _, rest = line.partition(":") if ":" in line else (before, "", line)
        if _ABOUT_A_STACK.search(title := title[-200:]) and len(steps := _STEP.split(rest)) > 1:
            items = [Block("item", step.strip(" .")) for step in steps]
            if all(len(item.text) <= 60 for item in items):
                listed = in_stack_list(items, title, "", symbols) or ()
                found += [replace(each, line=line[:400]) for each in listed]
    if not re.search(REF, lines[0]) and not _TRUNK.fullmatch(lines[0]):
        before, lines = lines[0][-200:], lines[1:]
    items = [Block("item", line) for line in lines]
    if len(items) > 1 and _ABOUT_A_STACK.search(before) and all(map(_is_layer, lines)):
        found += in_stack_list(items, before, "", symbols) or ()
    return found


def _is_introduction(block: Block) -> bool:
    """Whether the block is a sentence between a heading and its list, and not a new title."""
    is_sentence = block.kind == "paragraph" and block.text.count(" ") >= 3
    return is_sentence and not ASIDE.search(block.text) and not LEAD.search(block.text)


def _below_title(text: str) -> Iterator[Mention]:
    """Read a list without bullets that is in the same paragraph as its title."""
    title, _, rest = text.partition("\n")
    if rest and (TITLE.fullmatch(title) or announces_list(title)):
        yield from _bare_lines(rest)


def _bare_lines(text: str) -> Iterator[Mention]:
    for line in text.split("\n"):
        if not _OPENS_WITH_REFERENCE.match(line) or _SENTENCE.search(line):
            return
        yield from _section_entry(line)


def _section_entry(line: str) -> Iterator[Mention]:
    if _NOT_A_PREREQUISITE.search(line):
        return
    if opening := _OPENS_WITH_REFERENCE.match(line):
        offsets = references_at(line, opening.end())[0]
    elif ASIDE.search(re.split(REF, line, maxsplit=1)[0] + SELF) or LEAD.search(line):
        return  # Leave these to the prose reader, which understands negation.
    elif titled := _TITLED.search(line):
        at = titled.start(titled.lastindex or 0)
        offsets = [] if WITHDRAWN.match(line, at + 1) else references_at(line, at)[0]
    else:
        offsets = []
        if " " in line and " | " not in line and (certainty := unnumbered_work(line)) is not None:
            yield Mention(None, line[:400], certainty=certainty)
    yield from (mention_at(line, at, line[:400]) for at in offsets if line[at] != SELF)


def _is_layer(line: str) -> bool:
    return bool(_OPENING.match(line) or _HERE.search(line) or _TRUNK.fullmatch(line))


def _parse_stack_entry(item: Block, title_first: bool, symbols: Symbols) -> _StackEntry:
    line = item.text.partition("\n")[0]
    named = re.findall(REF, line)
    # A title may mention other pulls, so take the reference at the start or the end of the line.
    opening = None if title_first else _OPENING.match(line)
    symbol = opening[1] if opening else named[-1] if named else None
    marked = bool(_POINTER.search(line) or _HERE.search(line))
    trunk = not named and not marked and bool(_TRUNK.fullmatch(symbols.spell(line[:60])))
    range_tail = range_tail_at(line, opening.start(1)) if opening else ""
    return _StackEntry(line, symbol, item.depth, marked, trunk, range_tail)


def _own_position(entries: Sequence[_StackEntry]) -> int | None:
    """The index of the entry for the pull whose text this is."""
    for index, entry in enumerate(entries):
        if entry.symbol == SELF:
            return index
    for index, entry in enumerate(entries):
        # A mark on another number shows that the list was copied from that pull.
        if entry.marked and not _OPENING.match(entry.line):
            return index
    return None


def _ancestors(entries: Sequence[_StackEntry], here: int) -> list[_StackEntry]:
    """The entries that a nested list places above this pull's entry, outermost first."""
    found = [entries[here]]
    for entry in reversed(entries[:here]):
        if entry.depth < found[-1].depth:
            found.append(entry)
    return found[:0:-1]


def _oldest_first(
    entries: Sequence[_StackEntry], here: int, context_text: str, first: Block, symbols: Symbols
) -> bool | None:
    """Whether a flat list starts at the bottom of the stack.

    None if nothing shows its direction.
    """
    if entries[0].trunk != entries[-1].trunk:
        return entries[0].trunk
    if _NEWEST_FIRST.search(context_text):
        return False
    if _OLDEST_FIRST.search(context_text):
        return True
    if _NEWEST_FIRST_TOOL.search(context_text):
        return False
    if entries[here].line.lstrip("_").startswith("->") and "Stacked PRs" in context_text:
        return False  # stack-pr does not sign its list.
    numbers = [
        named.number
        for index, entry in enumerate(entries)
        if (named := symbols.get(SELF if index == here else entry.symbol or ""))
    ]
    falling = numbers == sorted(numbers, reverse=True)
    if first.numbered:
        return not (falling and len(numbers) > 2)
    if numbers == sorted(numbers):
        return True
    return False if falling else None
