"""Reads the ``Expect:`` lines of a description or a commit message."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from stackqual.core.markup import Symbols, blocks
from stackqual.core.stack import Expectation

MOST_CLAIMS = 50
_HINT = re.compile(r"expect\W{0,8}:", re.I)
_LINE = re.compile(r"expect ?: ?(.*?)[.;]?", re.I)
_TRAILING_TEXT = r"(?:[,;:.] .*| [-(\u2013\u2014].*)?"
_PLAIN = re.compile(rf"(no[-_ \u2010-\u2013]?changes?|improvements?){_TRAILING_TEXT}", re.I)
_SPEEDUP = re.compile(
    rf"speed[- ]?up (.+?) (\d{{1,9}}(?:\.\d{{1,9}})?) ?[x×]{_TRAILING_TEXT}", re.I
)
_BREAKS_WORD = re.compile(r"\bbreaks\b", re.I)
_BREAKS = re.compile(r"breaks?:? (.+)", re.I)
AFTER_PATTERN = r"(?:[;.]|(?<!:):) | [-(\u2013\u2014]| because "
"""Matches the start of a comment after a pattern, but not the ` :: ` in lit's test names."""
_QUOTES = re.compile(r"""["'\u2018\u201c\u201d]""")
_COSTLY = re.compile(r"(?:\*++[^ *]++){5}|(?:\{[^ {]*+){3}|\{[^ ]*\.\.|(?:,[^ ,]*+){16}")
"""Matches a glob with so many stars or alternatives that matching it would take too long."""
_LOOKS_LIKE_CLAIM = re.compile(r"\bno\W?chan|unchanged|\bimpro|\bspeed|\d ?[x×](?!\w)", re.I)
_KEYWORDS = ("no-change", "improvement", "speedup")
_NEXT_CLAIM = re.compile(
    r"(?:[,;.] (?:and )?| and )"
    r"(?:expect ?: ?|(?=speed[- ]?up |breaks |"
    r"(?:no[-_ ]?changes?|improvements?)(?:$|[,;.]| and )))",
    re.I,
)
"""Matches the start of another claim on the same line, which must not be read as a comment."""


def expectations_in(texts: Iterable[str]) -> tuple[Expectation, ...]:
    """The distinct claims in the texts.

    Code blocks, quotes, comments and struck-out text are ignored.
    """
    found: dict[tuple[object, ...], Expectation] = {}
    for text in filter(_HINT.search, texts):
        for line in _lines(text):
            parts = _NEXT_CLAIM.split(match[1]) if (match := _LINE.fullmatch(line)) else []
            for claim in filter(None, (_claim(part, line[:200]) for part in parts)):
                key = claim.claim, claim.words or claim.name, claim.factor
                found.setdefault(key if claim.claim != "unreadable" else (line,), claim)
    claims = list(found.values())
    if len(claims) > MOST_CLAIMS:
        claims[MOST_CLAIMS:] = [
            Expectation(claim="unreadable", quote=f"more than {MOST_CLAIMS} claims")
        ]
    return tuple(claims)


def pattern_in(words: str) -> str:
    """The glob in ``words``, without quotes or a comment after it.

    The result is empty if the glob would take too long to match.
    """
    pattern = _QUOTES.sub("", re.split(AFTER_PATTERN, words, maxsplit=1, flags=re.I)[0]).strip()
    return "" if _COSTLY.search(pattern) else pattern


def _lines(text: str) -> Iterator[str]:
    symbols = Symbols("", 0)
    for block in blocks(text.removeprefix("\ufeff"), symbols, _BREAKS_WORD):
        for line in block.text.split("\n"):
            yield symbols.spell(line[:1000]).replace("`", "")


def _claim(words: str, quote: str) -> Expectation | None:
    if plain := _PLAIN.fullmatch(words):
        unchanged = plain[1].lower().startswith("no")
        return Expectation(claim="no-change" if unchanged else "improvement", quote=quote)
    if (speedup := _SPEEDUP.fullmatch(words)) and (factor := float(speedup[2])):
        return Expectation(claim="speedup", quote=quote, name=speedup[1], factor=factor)
    if breaks := _BREAKS.fullmatch(words):
        if pattern := pattern_in(breaks[1]):
            more = breaks[1] if breaks[1] != pattern else None
            return Expectation(claim="breaks", quote=quote, name=pattern, words=more)
        return Expectation(claim="unreadable", quote=quote)
    # "Expect: 4, got 5" is a bug report and is ignored, but a mistyped claim must be reported.
    first, second, *_ = *words.lower().split(), "", ""
    mistyped = _LOOKS_LIKE_CLAIM.search(words) or any(
        get_close_matches(start, _KEYWORDS, 1, 0.8) for start in (first, f"{first}-{second}")
    )
    return Expectation(claim="unreadable", quote=quote) if mistyped else None
