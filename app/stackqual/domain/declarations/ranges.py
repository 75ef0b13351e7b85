"""A range of pulls, such as "#11-#14", which stands for each number from one end to the other."""

import re

from stackqual.domain.declarations.phrases import pattern
from stackqual.domain.declarations.references import REF, Reference, Symbols
from stackqual.domain.pulls import pull_name, split_name

_DASH = r"(?:[-\u2010-\u2015\u2212]{1,2}|\.{2,3}=?|[\u2026\x7e\u301c\uff5e])"
_WORDS = r"(?:(?:up\ )?(?:to|through|thru|until|till)(?:\ and\ including)?)"
_NUMBER = r"[1-9]\d{0,17}+(?![\w%-]|[.,]\d)"
# A number without its sign may count something, as in "#11 - 20 commits".
_UNCOUNTED = r"(?!\ (?!and\b|inclusive\b|must\b|first\b|are\b|for\b)\w)"
# In "#11 - #40 tracks the rest" the dash parts two clauses.
_NO_VERB = r"(?!\ (?:is|was|has|does|adds|covers|fixes|follows|tracks)\b)"
TAIL = rf"""(?: (?:\ ?{_DASH}\ ?|\ {_WORDS}\ ) {REF} (?!\ ?{_DASH}\ ?{REF}) {_NO_VERB}
    | {_DASH}{_NUMBER}
    | \ (?:{_DASH}|{_WORDS})\ {_NUMBER}{_UNCOUNTED} )"""
"""What follows the first pull of a range. Three pulls with dashes between them are a list."""

_TAIL = pattern(TAIL)
_IN_A_LIST = pattern(rf"{REF}\ ?{_DASH}\ ?$")


def tail_at(text: str, at: int) -> str:
    """The rest of the range that the reference at this offset opens, if it opens one."""
    found = _TAIL.match(text, at + 1)
    return found[0] if found and not _IN_A_LIST.search(text[max(0, at - 7) : at]) else ""


def other_end(first: Reference, tail: str, symbols: Symbols) -> Reference | None:
    """None if the tail turns out to name no pull."""
    repo = split_name(first.pull)[0]
    if digits := re.search(r"[0-9]+$", tail):
        # Page numbers are shortened in this way too: "#112-14".
        number = int(str(first.number)[: -len(digits[0])] + digits[0])
        return Reference(pull_name(repo, number), number) if number > first.number else None
    last = symbols.get(tail[-1])
    if last and symbols.spell(tail[-1]).startswith("#"):  # "acme/gears#3-#5"
        return Reference(pull_name(repo, last.number), last.number, last.commit)
    return last
