"""Lists of a whole stack, in which the pulls on one side of this one are its prerequisites."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stackqual.domain.declarations.markup import Block
from stackqual.domain.declarations.mentions import Certainty, Mention
from stackqual.domain.declarations.phrases import PULLS, pattern
from stackqual.domain.declarations.ranges import tail_at
from stackqual.domain.declarations.references import REF, SELF, Symbols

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


@dataclass(frozen=True)
class _Entry:
    line: str
    symbol: str | None
    depth: int
    marked: bool
    trunk: bool
    tail: str


def in_stack_list(
    items: Sequence[Block], before: str, after: str, symbols: Symbols
) -> list[Mention] | None:
    """What a list or table declares, given the text around it. None if it is not a stack."""
    footer = after if _TOOL_FOOTER.search(after) else ""
    title_first = "spr" in footer.split() or "by spr" in footer or items[0].kind == "row"
    entries = [_entry(item, title_first, symbols) for item in items]
    here = _position(entries)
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
        Mention(entry.symbol, entry.line[:400], in_stack_list=True, tail=entry.tail)
        for entry in below
        if entry.symbol not in (None, SELF)
    ]
    everyone = dict.fromkeys([SELF, *(entry.symbol for entry in entries if entry.symbol)])
    return [*needed, *(Mention(symbol, "", beside=True) for symbol in everyone)]


def in_written_order(text: str, before: str, symbols: Symbols) -> list[Mention]:
    """A stack without bullets: "Merge order: #1 → #2 → this PR", or one pull to a line."""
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


def _is_layer(line: str) -> bool:
    return bool(_OPENING.match(line) or _HERE.search(line) or _TRUNK.fullmatch(line))


def _entry(item: Block, title_first: bool, symbols: Symbols) -> _Entry:
    line = item.text.partition("\n")[0]
    named = re.findall(REF, line)
    # A title may mention other pulls, so the entry's own is at one end.
    opening = None if title_first else _OPENING.match(line)
    symbol = opening[1] if opening else named[-1] if named else None
    marked = bool(_POINTER.search(line) or _HERE.search(line))
    trunk = not named and not marked and bool(_TRUNK.fullmatch(symbols.spell(line[:60])))
    tail = tail_at(line, opening.start(1)) if opening else ""
    return _Entry(line, symbol, item.depth, marked, trunk, tail)


def _position(entries: Sequence[_Entry]) -> int | None:
    for index, entry in enumerate(entries):
        if entry.symbol == SELF:
            return index
    for index, entry in enumerate(entries):
        # A mark on another number shows that the list was copied from that pull.
        if entry.marked and not _OPENING.match(entry.line):
            return index
    return None


def _ancestors(entries: Sequence[_Entry], here: int) -> list[_Entry]:
    found = [entries[here]]
    for entry in reversed(entries[:here]):
        if entry.depth < found[-1].depth:
            found.append(entry)
    return found[:0:-1]


def _oldest_first(
    entries: Sequence[_Entry], here: int, around: str, first: Block, symbols: Symbols
) -> bool | None:
    """The direction of a flat list, from the best evidence there is."""
    if entries[0].trunk != entries[-1].trunk:
        return entries[0].trunk
    if _NEWEST_FIRST.search(around):
        return False
    if _OLDEST_FIRST.search(around):
        return True
    if _NEWEST_FIRST_TOOL.search(around):
        return False
    if entries[here].line.lstrip("_").startswith("->") and "Stacked PRs" in around:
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
