"""One text, a description or a comment, through all the readers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from stackqual.domain.declarations.markup import Block, blocks
from stackqual.domain.declarations.mentions import LONGEST_QUOTE, Certainty, Mention
from stackqual.domain.declarations.prose import in_prose
from stackqual.domain.declarations.ranges import other_end
from stackqual.domain.declarations.references import REF, Reference, Symbols
from stackqual.domain.declarations.sections import Sections
from stackqual.domain.declarations.stack_lists import in_stack_list, in_written_order
from stackqual.domain.pulls import MOST_PULLS, pull_name, split_name
from stackqual.domain.wording import cut


@dataclass(frozen=True)
class Statement:
    reference: Reference | None
    """None when no pull is named."""
    quote: str
    in_stack_list: bool
    certainty: Certainty = Certainty.CERTAIN
    """It matters only when no pull is named."""
    in_range: bool = False
    """It is not written out, but lies between the ends of a range."""
    too_many: bool = False
    """It is a range of more pulls than a stack may hold."""
    beside: bool = False
    """See ``Mention``."""


@lru_cache(maxsize=512)
def read(repo: str, number: int, markdown: str) -> tuple[Statement, ...]:
    symbols = Symbols(repo, number)
    found: list[Statement] = []
    seen: set[tuple[str, str, Certainty]] = set()
    room = MOST_PULLS  # For all its ranges together, or many short ones would add up.
    for mention in _mentions(list(blocks(markdown, symbols)), symbols):
        if mention.beside:
            if member := symbols.get(mention.symbol or ""):
                found.append(Statement(member, "", in_stack_list=True, beside=True))
            continue
        if (key := (mention.symbol or mention.line, mention.tail, mention.certainty)) in seen:
            continue
        seen.add(key)
        quote = cut(" ".join(symbols.spell(mention.line)[:1000].split()), LONGEST_QUOTE)
        named = [first := symbols.get(mention.symbol or "")]
        between = range(0)
        if first and mention.tail and (last := other_end(first, mention.tail, symbols)):
            between = _between(first, last)
            if len(between) > room:
                found.append(Statement(None, quote, mention.in_stack_list, too_many=True))
                continue
            room -= len(between)
            of = split_name(first.pull)[0]
            named += [Reference(pull_name(of, n), n) for n in between]
            # A range that is pasted into each of its pulls does not make one need itself.
            named = [one for one in (*named, last) if one and one.pull != pull_name(repo, number)]
        elif re.search(REF, mention.tail):  # One end is on another forge.
            named.append(symbols.get(mention.tail[-1]))
        for one in named:
            in_range = one is not None and one.number in between
            found.append(Statement(one, quote, mention.in_stack_list, mention.certainty, in_range))
    return tuple(found)


def _between(first: Reference, last: Reference) -> range:
    if split_name(first.pull)[0].lower() != split_name(last.pull)[0].lower():
        return range(0)
    step = 1 if first.number < last.number else -1
    return range(first.number + step, last.number, step)


def _mentions(all_blocks: Sequence[Block], symbols: Symbols) -> Iterator[Mention]:
    sections = Sections()
    end = 0
    for group, members in groupby(all_blocks, key=lambda block: block.group):
        run = list(members)
        start, end = end, end + len(run)
        if group:
            before, after = _before(all_blocks, start), _after(all_blocks, end)
            if (listed := in_stack_list(run, before, after, symbols)) is not None:
                # Its entries are other pulls' titles, and say nothing about this one.
                yield from listed
                sections = Sections()
                continue
        for index, block in enumerate(run, start):
            yield from sections.read(block)
            yield from in_written_order(block.text, _before(all_blocks, index), symbols)
            yield from in_prose(block.text)


def _before(all_blocks: Sequence[Block], index: int) -> str:
    """The lead-in, with the heading that is right above it."""
    near = all_blocks[max(0, index - 2) : index]
    if len(near) == 2 and (near[0].kind != "heading" or near[1].text.count(" ") < 3):
        near = near[1:]
    return "\n".join(block.text[-200:] for block in near if not block.group)


def _after(all_blocks: Sequence[Block], index: int) -> str:
    following = [block for block in all_blocks[index : index + 2] if block.kind != "rule"]
    return following[0].text[:200] if following else ""
