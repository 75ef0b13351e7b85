"""One text, a description or a comment, through all the readers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from stackqual.domain.declarations.markup import Block, blocks
from stackqual.domain.declarations.mentions import LONGEST_QUOTE, Mention
from stackqual.domain.declarations.prose import in_prose
from stackqual.domain.declarations.references import Reference, Symbols
from stackqual.domain.declarations.sections import Sections
from stackqual.domain.declarations.stack_lists import in_stack_list, in_written_order
from stackqual.domain.wording import cut


@dataclass(frozen=True)
class Statement:
    reference: Reference | None
    """None when no pull is named."""
    quote: str
    in_stack_list: bool


@lru_cache(maxsize=512)
def read(repo: str, number: int, markdown: str) -> tuple[Statement, ...]:
    symbols = Symbols(repo, number)
    found: dict[str, Statement] = {}
    for mention in _mentions(list(blocks(markdown, symbols)), symbols):
        if (key := mention.symbol or mention.line) not in found:
            reference = symbols[mention.symbol] if mention.symbol else None
            quote = cut(" ".join(symbols.spell(mention.line)[:1000].split()), LONGEST_QUOTE)
            found[key] = Statement(reference, quote, mention.in_stack_list)
    return tuple(found.values())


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
