"""The vocabulary of dependencies, which the readers of prose and of lists share.

It covers the phrases that declare a dependency, ranges of pulls such as "#11-#14", and runs of
references such as "#1 (the parser), #2 and the fix in #3". Every repetition in the patterns is
bounded, which keeps parsing linear.
"""

import itertools
import re
from dataclasses import dataclass
from enum import IntEnum

from stackqual.core.markup import CODE, OTHER, REF, SELF, PullReference, Symbols
from stackqual.core.pulls import pull_name
from stackqual.core.text import split_name

LONGEST_QUOTE = 200


class Certainty(IntEnum):
    """How likely it is that words which name no pull declare a further dependency."""

    POSSIBLE = 0
    """The words are just as often about something else: "Wait for the migration to finish"."""
    LIKELY = 1
    """The words may mean a pull that is already a prerequisite: "Depends on the parser patch"."""
    CERTAIN = 2


@dataclass(frozen=True)
class Mention:
    """A place in a text that refers to a prerequisite."""

    symbol: str | None
    """The character that stands for the pull. None if the text names no pull."""
    line: str
    in_stack_list: bool = False
    range_tail: str = ""
    """The rest of the range, if the symbol is the start of one."""
    certainty: Certainty = Certainty.CERTAIN
    is_member_only: bool = False
    """Whether this only records that a stack list includes the pull, and declares nothing."""


def mention_at(text: str, at: int, line: str, certainty: Certainty = Certainty.CERTAIN) -> Mention:
    return Mention(text[at], line, range_tail=range_tail_at(text, at), certainty=certainty)


def line_around(text: str, start: int, end: int) -> str:
    """The lines that contain a span. A long line is quoted from the start of the span."""
    before = text[max(0, start - 80) : start]
    before = "" if start > 80 and "\n" not in before else before.rpartition("\n")[2]
    end = min(end, start + LONGEST_QUOTE)
    return before + text[start:end] + text[end : end + LONGEST_QUOTE].partition("\n")[0]


def pattern(source: str) -> re.Pattern[str]:
    """Compile a verbose, case-insensitive pattern in which ``~`` is one space or line break."""
    return re.compile(source.replace("~", r"\s"), re.I | re.X)


PULLS = r"(?:PRs?|pull~requests?|pulls?|MRs?|patch(?:es)?|branch(?:es)?|changes?)"
THIS = rf"(?:(?:this(?:~(?:one|{PULLS}))?|it|mine|ours)\b|{SELF})"
WORD = rf"(?:[\w'@/+-]{{1,40}}+(?:\.\w{{1,20}}+){{0,3}}|{CODE})"
_MERGE = r"""(?:merg(?:e[ds]?|ing)|land(?:s|ed|ing)?|go(?:es)?~in|(?:be|get)~in|ship(?:s|ped)?
    |appl(?:y|ied)|submit(?:ted)?)"""
_MUST = r"(?:must|should|shall|(?:needs?|has|have|ought|got|is|are)~to|will~(?:need|have)~to)"
_NOT = r"(?:\b(?:not|cannot|never|dont)|n't)"
_WORK = r"(?:build|compile|work|pass|link|run|(?:be|go|turn)~green|ready|mergeable)"
_ON = r"(?:up)?on(?:~top~of)?"
_FIRST = rf"""(?: (?:first|beforehand)\b(?!~(?:for|before|in)~{OTHER})
    | (?:before|ahead~of|prior~to)~(?:(?:we~|you~)?(?:can~)?{_MERGE}~)?{THIS}
    | before~merg(?:e|ing)(?!~\w|~{OTHER}) )"""

_LABEL = rf"""(?: (?:(?:hard|merge|PR|pull~request|upstream|required|stack|external|cross-repo)~)?
        (?:dependenc(?:y|ies)|dependency\(ies\)|deps?|pre-?req(?:uisite)?s?|blockers?)
        (?:~{PULLS})?
    | (?:parent|base|required|blocking|downstack|underlying)[\s-](?:PRs?|pull~requests?|pulls?)
    | parents? | depends | (?:{PULLS}~)?(?:to~)?(?:merge|land)~(?:these~)?first )(?:\(s\))?"""

LEAD = pattern(rf"""
    # Here the negation belongs to the phrase: "do not merge before", "will not build without".
    (?P<barred> (?: {_NOT}~(?:be~|get~|(?:ready|safe)~(?:to|for)~)?(?:{_MERGE}|{_WORK})
                  | \b(?:DNM|hold(?:~off)?(?:~on)?(?:~merging)?|draft|blocked|wait
                        |(?:CI|tests?|build|checks?|this|it)~(?:(?:will|is|are|be|stay)~){{0,2}}
                         (?:fail(?:s|ing)?|red|broken)) )
                (?:~{THIS})?(?:~(?:yet|in|as~a~draft))?,?
                ~(?:until(?:~after)?|till|without|unless) \b
              | {_NOT}~(?:be~)?{_MERGE}(?:~{THIS})?~(?:before|ahead~of|prior~to)\b )
  | \b(?: (?P<firm> depend(?:s|ing|[ae]nt)?(?:~(?:\w{{3,12}}ly|also))?[\s_-]?{_ON}
                  | (?:dependency|rel(?:y|ies|ying|iant)|contingent|predicated|gated)~{_ON}
                  | blocked[\s-](?:by|on|behind)
                  | (?:stack(?:s|ed)?|layered|chained)[\s-](?:{_ON}|onto|above|over|atop|after)
                  | wait(?:s|ing)?~(?:on|for) | awaiting
                  | (?<!when~)(?<!while~)(?<!by~)(?:{_MERGE}|comes?|goes|review(?:ed)?)
                    (?:~{THIS})?(?:~only)?[\s-](?:after|once|when)
                  | (?:ready|mergeable)(?:~for~review)?~(?:after|once|when) )
        | (?P<loose> requires? | needs? | (?:pre)?(?:assumes|supposes) | pending
                  | (?:(?:re)?based|buil(?:ds?|t|ding)|sits?|sitting)[\s-](?:{_ON}|onto|atop)
                  | (?:based|branch(?:ed|es)|forked|buil(?:ds?|t))(?:~{THIS})?~off(?:~of)?
                  | (?:based|built|stacked)~{THIS}~{_ON} | branched(?:~{THIS})?~from
                  | (?<!tested~)on~top~of | commits?~(?:is|are|comes?)~from
                  | atop | child~of | depends(?=~{REF}) )
        | (?P<label> (?:{_LABEL}|after)(?=~?[:|])
                  | pre-?requisites?~(?:is|are) | pre-?req(?:uisite)?s?(?=~{REF}) )
        | (?P<order> merge | land | get | review ) (?=~{REF})
        | (?P<condition> once | after | when | as~soon~as ) (?=~{REF})
      )(?!\w)
""")
"""The words that come before a prerequisite. The ``loose`` ones often mean something else."""

FIRST = pattern(rf"~(?:in~|merged~)?{_FIRST} | ,?~(?:and~)?then~(?:{_MERGE}~)?{THIS}")
"""The words after "merge #1" that make it a prerequisite, such as "first"."""

THEN_THIS = pattern(rf"""~(?:(?:is|are|has|have|gets?)~)?(?:been~)?(?:{_MERGE}|in),?~(?:then~)?
    (?: {THIS}~(?:can|will|should|is)~(?:be~)?(?:{_MERGE}|ready|good~to)
      | (?:we|I)~(?:can|will)~{_MERGE}~{THIS} )""")
"""The words after "once #1" that make it a prerequisite, such as "lands, this can merge"."""

TRAIL = pattern(rf"""
    ,?~(?:which~)?(?:(?:both|all|also|still|really)~)?
    (?: {_MUST}~(?:(?:both|all|also)~)?(?:be~|get~)?(?:reviewed~and~)?(?:{_MERGE}|go|come)~{_FIRST}
      | {_MUST}~(?:be~merged|land|go~in)(?=[.!]|$)
      | (?:is|are|gets?)~(?:merged|landed|in)~{_FIRST}
      | {_MUST}~precede~{THIS}
      | (?:goes|lands|merges|comes)~(?:in~)?{_FIRST}
      | first,?~(?:and~)?then~{THIS}
      | (?:is|are)~(?:(?:a|an|the|both|also)~)?(?:(?:hard|strict|direct)~)?
        (?:pre-?req(?:uisite)?s?|dependenc(?:y|ies)|blockers?|required|needed|parent|base)
        (?:~(?:for|of|by|to|before)~{THIS}|~first|~here|(?=[.,;!\n]|~\(|$))
      | (?P<relative>{THIS})
        ~(?:depends~on|builds~on|needs|requires|is~(?:stacked|based|built)~on)(?=[.,;)]|$)
      | (?:blocks?|(?:is|are)~blocking)~{THIS} )
""")
"""The words that come after a prerequisite, such as "must land first"."""

TITLE = pattern(rf"\W{{0,8}}{_LABEL}(?:~?(?:/|&|and)~?{_LABEL})?(?:~\([^()]{{0,60}}\))?\W{{0,8}}")
"""A heading or a line that announces a list of prerequisites."""

ASIDE = pattern(rf"""\b(?: discussions?|feedback|comments?|ideas?|suggest\w*|issues?|bugs?
    |report\w*|reviews?|approach|design|proposal|analysis|findings|results?|numbers|decision|outcome
    |conversation|thread|follow-?ups?|related|see|cf|track\w*|discussed|described|mentioned|proposed
    |supersede\w*|replaces|reverts|similar|like|unlike|same|instead|except|not|no|none|nothing|but
    |optional\w*|(?:un)?blocks|(?:required|needed)~(?:by|for)|example|copy )\b
    | \b(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?):?~{REF}""")
"""Words that make a nearby reference something other than a prerequisite."""

WITHDRAWN = pattern(rf"""[\s(:,|\u2013\u2014-]{{1,4}}(?:(?:is|was|but|now|it's)~){{0,2}}
    (?: no~longer | (?:not~)?any~?more | optional(?:ly)?(?!~\w) | nice~to~have
      | (?:not|isn't)~(?:\w{{3,12}}ly~)?(?:needed|required|necessary|a~(?:dep|prereq|block))
      | (?:depends~on|builds~on|is~(?:stacked~on|blocked~by)|needs|requires)~{THIS} )""")
"""The words after a reference that take it back, such as "(no longer needed)"."""

HINT = pattern("""depend|requir|need|block|stack|base|buil|top|wait|reli|rely|merg|land|prereq|first
    |://|!\\d""")
"""A text that matches none of these is not searched for dependencies that name no pull."""


_DASH = r"(?:[-\u2010-\u2015\u2212]{1,2}|\.{2,3}=?|[\u2026\x7e\u301c\uff5e])"
_WORDS = r"(?:(?:up\ )?(?:to|through|thru|until|till)(?:\ and\ including)?)"
_NUMBER = r"[1-9]\d{0,17}+(?![\w%-]|[.,]\d)"
# A number without a "#" may be a count, as in "#11 - 20 commits".
_UNCOUNTED = r"(?!\ (?!and\b|inclusive\b|must\b|first\b|are\b|for\b)\w)"
# In "#11 - #40 tracks the rest", the dash separates two clauses.
_NO_VERB = r"(?!\ (?:is|was|has|does|adds|covers|fixes|follows|tracks)\b)"
RANGE_TAIL = rf"""(?: (?:\ ?{_DASH}\ ?|\ {_WORDS}\ ) {REF} (?!\ ?{_DASH}\ ?{REF}) {_NO_VERB}
    | {_DASH}{_NUMBER}
    | \ (?:{_DASH}|{_WORDS})\ {_NUMBER}{_UNCOUNTED} )"""
"""The text after the first pull of a range. Three pulls joined by dashes are a list instead."""

_RANGE_TAIL = pattern(RANGE_TAIL)
_IN_A_LIST = pattern(rf"{REF}\ ?{_DASH}\ ?$")


def range_tail_at(text: str, at: int) -> str:
    """The rest of the range that starts with the reference at this offset, or an empty string."""
    found = _RANGE_TAIL.match(text, at + 1)
    return found[0] if found and not _IN_A_LIST.search(text[max(0, at - 7) : at]) else ""


def range_end(first: PullReference, range_tail: str, symbols: Symbols) -> PullReference | None:
    """The last pull of a range, or None if the tail turns out to name no pull."""
    repo = split_name(first.pull)[0]
    if digits := re.search(r"[0-9]+$", range_tail):
        # The end may be abbreviated as page numbers are: "#112-14".
        number = int(str(first.number)[: -len(digits[0])] + digits[0])
        return PullReference(pull_name(repo, number), number) if number > first.number else None
    last = symbols.get(range_tail[-1])
    if last and symbols.spell(range_tail[-1]).startswith("#"):  # "acme/gears#3-#5"
        return PullReference(pull_name(repo, last.number), last.number, last.commit)
    return last


_FILLER_WORD = rf"(?:(?:on|by|both|all~of|also|the|{PULLS}|open|draft|upstream|merging|merge~of)~)"
_DIRECT = pattern(rf"[^\w.!?;){REF[1:-1]}\U00100000-\U0010fffd]{{0,8}}{_FILLER_WORD}{{0,4}}({REF})")
_NO_NOUN = r"(?!(?:and|or|to|for|after|before|when|if|so|because|since|as|is|are|will|than)\b)"
_DESCRIBED = pattern(rf"""[:\s]{{0,3}}(?:on~)?
    (?P<words>(?:{_NO_NOUN}{WORD}\ ){{0,7}}?{WORD})
    (?: ~(?:in|from|of|by|at|via)~(?:the~)? | ~\( | :~ | ~[\u2013\u2014-]~
      | (?:(?<=PR)|(?<=patch)|(?<=change)|(?<=branch)|(?<=fix)|(?<=refactor)),?~ )
    ({REF})""")
_DEFINITE = pattern(r"(?:the|my|our|@?[\w-]+'s|changes|work|code|commits|fix(?:es)?)\b|\W")
_EXPLANATION = pattern(r"""(?: ~?\([^()]{0,200}\) | 's(?:~\w{1,20}){1,2}?(?=,|~and)
    | ~(?:(?:being|to~be)~merged|landing|to~land)(?=,?~and) )?""")
_POSSESSED = pattern(r"'s(?:~\w{1,20}){1,2}")
JOINER = pattern(r"""[\]"']{0,2}
    (?: (?:~?(?:[,;&+/\u2013-]|and\b|plus\b|as~well~as\b|then\b|through\b)){1,3}~? | \ )""")
_NEW_CLAUSE = pattern(r"""\ (?:is|are|was|will|has|have|can|should|must|would|stays|remains|follows
    |depends|builds|needs|requires|adds|fixes|covers|tracks|does|comes|isn't|doesn't)\b""")
# In "until #1 and #2 are merged" the verb belongs to the whole run.
_MERGED = pattern(r"\ (?:is|are|has|have)~(?:both~|all~|been~)?(?:merged|landed|in\b(?!~\w))")
_BARE_LINE = pattern(rf"\n(?={REF}(?:\n|$|\ ?[(,:\u2013\u2014-]))")


def references_at(text: str, position: int, loose: bool = False) -> tuple[list[int], int]:
    """Read a run of references at a position. Return their offsets, and where the run ends."""
    found: list[int] = []
    end = position
    for count in itertools.count():
        if (at := _next_reference(text, position, loose or count > 0)) is None:
            break
        after = at + 1 + len(range_tail_at(text, at))
        after += text[at - 1 : at] + text[after : after + 1] == "()"
        if count and _NEW_CLAUSE.match(text, after) and not _MERGED.match(text, after):
            break
        if (possessed := _POSSESSED.match(text, after)) and ASIDE.search(possessed[0]):
            break  # "#1's discussion"
        if not WITHDRAWN.match(text, after):
            found.append(at)
        end = explanation.end() if (explanation := _EXPLANATION.match(text, after)) else after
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
