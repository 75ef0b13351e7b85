"""Several references in a row: "#1 (the parser), #2 and the fix in #3"."""

import itertools

from stackqual.domain.declarations.phrases import ASIDE, PULLS, WITHDRAWN, WORD, pattern
from stackqual.domain.declarations.ranges import tail_at
from stackqual.domain.declarations.references import REF

_SMALL = rf"(?:(?:on|by|both|all~of|also|the|{PULLS}|open|draft|upstream|merging|merge~of)~)"
_DIRECT = pattern(rf"[^\w.!?;){REF[1:-1]}\U00100000-\U0010fffd]{{0,8}}{_SMALL}{{0,4}}({REF})")
_NO_NOUN = r"(?!(?:and|or|to|for|after|before|when|if|so|because|since|as|is|are|will|than)\b)"
_DESCRIBED = pattern(rf"""[:\s]{{0,3}}(?:on~)?
    (?P<words>(?:{_NO_NOUN}{WORD}\ ){{0,7}}?{WORD})
    (?: ~(?:in|from|of|by|at|via)~(?:the~)? | ~\( | :~ | ~[\u2013\u2014-]~
      | (?:(?<=PR)|(?<=patch)|(?<=change)|(?<=branch)|(?<=fix)|(?<=refactor)),?~ )
    ({REF})""")
_DEFINITE = pattern(r"(?:the|my|our|@?[\w-]+'s|changes|work|code|commits|fix(?:es)?)\b|\W")
_REMARK = pattern(r"""(?: ~?\([^()]{0,200}\) | 's(?:~\w{1,20}){1,2}?(?=,|~and)
    | ~(?:(?:being|to~be)~merged|landing|to~land)(?=,?~and) )?""")
_POSSESSED = pattern(r"'s(?:~\w{1,20}){1,2}")
JOINER = pattern(r"""[\]"']{0,2}
    (?: (?:~?(?:[,;&+/\u2013-]|and\b|plus\b|as~well~as\b|then\b|through\b)){1,3}~? | \ )""")
_NEW_CLAUSE = pattern(r"""\ (?:is|are|was|will|has|have|can|should|must|would|stays|remains|follows
    |depends|builds|needs|requires|adds|fixes|covers|tracks|does|comes|isn't|doesn't)\b""")
# In "until #1 and #2 are merged" the verb belongs to the whole run.
_MERGED = pattern(r"\ (?:is|are|has|have)~(?:both~|all~|been~)?(?:merged|landed|in\b(?!~\w))")
_BARE_LINE = pattern(rf"\n(?={REF}(?:\n|$|\ ?[(,:\u2013\u2014-]))")


def run_at(text: str, position: int, loose: bool = False) -> tuple[list[int], int]:
    """The offsets of the references that start at a position, and where they end."""
    found: list[int] = []
    end = position
    for count in itertools.count():
        if (at := _next_reference(text, position, loose or count > 0)) is None:
            break
        after = at + 1 + len(tail_at(text, at))
        after += text[at - 1 : at] + text[after : after + 1] == "()"
        if count and _NEW_CLAUSE.match(text, after) and not _MERGED.match(text, after):
            break
        if (possessed := _POSSESSED.match(text, after)) and ASIDE.search(possessed[0]):
            break  # "#1's discussion"
        if not WITHDRAWN.match(text, after):
            found.append(at)
        end = remark.end() if (remark := _REMARK.match(text, after)) else after
        if not (joiner := JOINER.match(text, end) or _BARE_LINE.match(text, end)):
            break
        position = joiner.end()
    return found, end


def _next_reference(text: str, position: int, loose: bool) -> int | None:
    if direct := _DIRECT.match(text, position):
        return direct.end() - 1
    described = _DESCRIBED.match(text, position)
    if not described or ASIDE.search(described[0]):
        return None
    return described.end() - 1 if not loose or _DEFINITE.match(described["words"]) else None
