"""Finds the dependencies that are stated in sentences and trailers.

A phrase counts only if it is asserted about this pull, so its subject, negation and mood are
checked too.
"""

import re
from collections.abc import Iterator

from stackqual.core.markup import CODE, LINK, OTHER, REF
from stackqual.stacks.declarations.mentions import (
    ASIDE,
    FIRST,
    JOINER,
    LEAD,
    PULLS,
    RANGE_TAIL,
    THEN_THIS,
    THIS,
    TRAIL,
    WORD,
    Certainty,
    Mention,
    line_around,
    mention_at,
    pattern,
    references_at,
)

_JOINED = rf"{OTHER}{RANGE_TAIL}?\)?(?:~\([^()]{{0,80}}\))?"
_SUBJECTS = pattern(rf"{_JOINED}(?:(?:,?~(?:and|&)|,)~{_JOINED})*+")
_PATCH = r"(?:PRs?|pull~requests?|MRs?|patch(?:es|set)?|branch)"
_WORK = rf"(?:{_PATCH}|changes?|fix|refactor\w*|rewrite|rework|work|series|migration|cleanup|bump)"
_NAMED = rf"""(?:(?!(?:this|main|master|default|target|base|which|what|how|whether|no|none|nothing
    |to|of|for|in|on|latest)\b){WORD}~){{0,5}}?"""
_UNNAMED = pattern(rf":?~{_NAMED}(?:{_WORK}\b|to~(?:land|be~merged)|lands|is~merged)")
_UNNAMED_PATCH = pattern(rf":?~(?:the|my|our|another|@?[\w-]{{1,40}}'s)~{_NAMED}{_PATCH}\b")
_UNNAMED_SUBJECT = pattern(rf"\b(?:the|my|our|another)~{_NAMED}{_WORK}\b")
# Matches "the scheduler patch", but not "the upstream branch" or "the patch version".
_A_REVIEW = pattern(rf""":?\s?(?:the|my|our|@?[\w-]{{1,40}}'s)~{_NAMED}
    (?:PRs?|pull~requests?|MRs?|(?<!the~)patch(?:es|set|~series)?)\b
    (?! [/-] | \ (?!(?:and|being|from|to|that|which|for|in|by|first|is|lands?|must|has)\b)\w )""")
_ORIGIN = pattern(r"(?:re)?based|buil|branch|fork|rel[iy]|commit")
"""Leads that are also used to give credit, or to say what the code uses."""
_WITHOUT = pattern(r"\b(?:without|unless)$")
_TRAILER_VALUE = pattern(rf"""(?<=depends-on):\ ?[^\w\n{CODE[1:-1]}]{{0,8}}+
    (?!none|nothing|n/?a\b|no\b)(?:\w|{CODE})""")
_LINKED = pattern(rf"""[:\s\["']{{0,4}}{LINK}""")
_CHANGE_ID = re.compile(r"""[:\s\["']{0,4}(?:I[0-9a-f]{7,40}|D\d{4,9})\b""")
"""The id of a change in Gerrit or Phabricator."""
_SUBJECT = pattern(rf"\([^()]*\)|({OTHER}){RANGE_TAIL}?")
_AND = pattern(r",?~and(?:~on)?")
_POINTS_TO_LIST = pattern(rf"""(?:~(?:both|all|the|these|those|following|two|three|four|other|open
    |of|{PULLS}|below|to|be|being|land(?:ing)?|merged?|first|in~(?:this~)?order)\b){{0,8}},?
    (?:~\([^()]{{0,60}}\))?[\s:.?]{{0,3}}\Z""")
_LIST_FIRST = pattern(rf"""\W{{0,4}}(?:please~)?
    (?: (?:merge|land)~(?:these|the~following)(?:~{PULLS})?~(?:first|before~this(?:~\w+)?)
      | (?:the~following|these)(?:~{PULLS})?(?={TRAIL.pattern}) [^\n]{{0,80}} )\W{{0,3}}\Z""")
_NEGATED_SUBJECT = pattern(r"\b(?:neither|nor|not|think|whether|if|after|than)~$")
_OBJECT_OF = pattern(r"\b(?:fix(?:es)?|closes|resolves|see|supersedes|replaces|reverts):?\ $")
_ABOUT_MERGING = pattern(r"merge|land|go(?:es)?~in|pre-?req")


_LOOK_BEHIND = 160
# A line that starts in lower case continues the sentence, unless the line before ends in a
# reference.
_SENTENCE_END = re.compile(rf"(?<!e\.g)(?<!i\.e)[.!?]\s|\n(?![a-z])|(?<={REF})\n(?!and|which)")
_BREAK = pattern(rf"""[,;:|\[\]\u2013\u2014] | \((?!{REF}\)) | ~--?~
    | \b(?:and|but|so|because|since|as|although|though|while|however|hence)\b
    | \b(?=which\b)""")
_DENIAL = pattern(r"""n't\b | \b(?: not(?!~(?:only|just))|cannot|dont|doesnt|never|no|nothing|none
    |neither|nor|without|used~to|previously|originally|formerly|initially|was|were|if|whether|unless
    |would|might|may(?!~(?:only|be))|could|instead~of|rather~than
    |(?:remov|drop|avoid|break|eliminat)\w*(?=~(?:the~|a~|its~)?$) )\b""")
_EXAMPLE = pattern(r"""(?:["\u201c\u2018]|(?<!\w)'|\b(?:e\.g\.?|example|such~as|like)[,:]?~?)$""")
_OTHER_WORK = rf"""(?: (?:next|later|future|another|other|subsequent|following|upcoming|downstream
    |child|separate|that|those|their)~(?:\w{{1,20}}~)?(?:{PULLS}|work|one)
    | (?<!this~)(?<!is~a~)follow-?ups?(?!~(?:to|of|on|from)\b) )\b"""
_THIRD_PARTY = pattern(rf"{OTHER}|\b{_OTHER_WORK}")
_LED_BY_THIRD_PARTY = pattern(rf"\W*(?:(?:the|a|note~that)~)?(?:{OTHER}|{_OTHER_WORK})")
_NOT_A_SUBJECT = pattern(rf"\b(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|for)~{OTHER}")
_FILLER = pattern(r"""\b(?:also|still|now|then|therefore|thus|is|are|be|has|a|does|do|will|must
    |should|can|to|only|please|just|needs?|itself|in~turn|hard|\w{3,12}ly)\b|'s\b|[^\w\s]""")
_ENDS_IN_THIS = pattern(rf"(?<!of~)(?<!on~)\b{THIS}$")
_ONLY_THIS = pattern(rf"(?:{THIS}|we|I|note|edit|update|draft|WIP)?")
_STILL_SO = pattern(r"(?:built|branched)\b(?![^.\n]{0,80}\b(?:but|now|until|before)\b)")
_REASON_FIRST = pattern(rf"^(?:since|because)~[^,]*~(?={THIS}~$)")
_DANGLING_NOT = pattern(r"\b(?:does|do|is|will|should)(?:~not|n't)\s*$")
_QUESTION = re.compile(r"[^.!?;\n(:,]{0,120}\?")


def in_prose(text: str) -> Iterator[Mention]:
    found = [*_after_leads(text), *_before_trails(text)]
    return (mention for _, mention in sorted(found, key=lambda pair: pair[0]))


def announces_list(text: str) -> bool:
    """Whether the text ends where a list of prerequisites would follow: "This is stacked on:"."""
    text = text[-300:]
    return bool(_LIST_FIRST.match(text.rpartition("\n")[2])) or any(
        _POINTS_TO_LIST.match(text, lead.end()) and _lead_is_asserted(text, lead)
        for lead in LEAD.finditer(text)
    )


def unnumbered_work(entry: str) -> Certainty | None:
    """How surely an entry in a list of prerequisites describes a pull without giving its number.

    The result is None if the entry names a pull, or describes no work at all.
    """
    if re.search(REF, entry) or not _UNNAMED.match(" " + entry):
        return None
    return _certainty_of_work(entry, 0)


def _certainty_of_work(text: str, start: int) -> Certainty:
    return Certainty.LIKELY if _A_REVIEW.match(text, start) else Certainty.POSSIBLE


def _lead_is_asserted(text: str, lead: re.Match[str]) -> bool:
    start = lead.start()
    if lead[0].lower().startswith("n't"):  # The "does" of "doesn't" is not part of the subject.
        start -= len(re.split(r"\W", text[max(0, start - 8) : start])[-1])
    if (
        lead["label"]
        and ":" in text[lead.end() : lead.end() + 2]
        and not _opens_clause(text, start)
    ):
        return False  # "Bump dependencies: #1"
    return _is_asserted(text, start)


def _after_leads(text: str) -> Iterator[tuple[int, Mention]]:
    """Find the mentions after words such as "depends on", each with its offset."""
    position = 0
    while lead := LEAD.search(text, position):
        offsets, end = references_at(text, lead.end(), loose=bool(lead["loose"]))
        position = end  # Skip past the references, so that none is read twice.
        unnamed = _unnamed_after(text, lead, end)
        if (not offsets and unnamed is None) or not _lead_is_asserted(text, lead):
            continue
        if lead["order"] and not FIRST.match(text, end):
            continue
        if lead["condition"] and not THEN_THIS.match(text, end):
            continue
        ceiling = Certainty.POSSIBLE if _ORIGIN.match(lead[0]) else Certainty.CERTAIN
        for at in offsets:
            start = lead.start() if at - lead.start() < 100 else at
            yield at, mention_at(text, at, line_around(text, start, at), ceiling)
        if unnamed is not None and _has_plain_subject(text, lead.start()):
            line = line_around(text, lead.start(), end)
            yield end, Mention(None, line, certainty=min(unnamed, ceiling))


def _unnamed_after(text: str, lead: re.Match[str], end: int) -> Certainty | None:
    """How surely the lead declares something besides its pulls, which end at offset ``end``."""
    has_pulls = end > lead.end()
    if not has_pulls and _TRAILER_VALUE.match(text, end):
        return Certainty.CERTAIN
    joiner = JOINER.match(text, end) if has_pulls else None
    start = joiner.end() if joiner else end
    if lead["firm"] and _CHANGE_ID.match(text, start):
        return Certainty.CERTAIN
    if lead["firm"] and _LINKED.match(text, start):
        # In a sentence, a link to something other than a review is usually a link to a library.
        return Certainty.CERTAIN if text.startswith(":", lead.end()) else Certainty.POSSIBLE
    if has_pulls:
        if not ((more := _AND.match(text, end)) and _UNNAMED_PATCH.match(text, more.end())):
            return None
        return Certainty.CERTAIN if _A_REVIEW.match(text, more.end()) else Certainty.POSSIBLE
    work = (_UNNAMED_PATCH if lead["loose"] else _UNNAMED).match(text, end)
    if not work or ASIDE.search(work[0]) or _POINTS_TO_LIST.match(text, end):
        return None
    # In "tests fail without the parser patch", the patch is often this very pull.
    return Certainty.POSSIBLE if _WITHOUT.search(lead[0]) else _certainty_of_work(text, end)


def _before_trails(text: str) -> Iterator[tuple[int, Mention]]:
    """Find the mentions before words such as "must land first", each with its offset."""
    for subjects in _SUBJECTS.finditer(text):
        start = subjects.start()
        trail = TRAIL.match(text, subjects.end())
        if not trail or not (trail["relative"] or _is_asserted(text, start)):
            continue
        if _NEGATED_SUBJECT.search(text[max(0, start - 10) : start]):
            continue
        # In "Fixes #1, #2 must land first", #1 belongs to the verb before it.
        skipped = bool(_OBJECT_OF.search(text[max(0, start - 12) : start]))
        outside_parentheses = _SUBJECT.finditer(subjects[0])
        for match in [match for match in outside_parentheses if match[1]][skipped:]:
            at = start + match.start()
            yield at, mention_at(text, at, line_around(text, at, at))
    for subject in _UNNAMED_SUBJECT.finditer(text):
        if "following" in subject[0]:
            continue
        trail = TRAIL.match(text, subject.end())
        if trail and _ABOUT_MERGING.search(trail[0]) and _is_asserted(text, subject.start()):
            line = line_around(text, subject.start(), trail.end())
            certainty = _certainty_of_work(text, subject.start())
            yield subject.start(), Mention(None, line, certainty=certainty)


def _is_asserted(text: str, start: int) -> bool:
    """Whether the phrase that starts here is a plain statement about this pull."""
    sentence = _sentence_before(text, start)
    if _STILL_SO.match(text, start):
        sentence = sentence.removesuffix("was ")
    clauses = _BREAK.split(_REASON_FIRST.sub("", sentence))
    if _DENIAL.search(clauses[-1]) or _EXAMPLE.search(sentence) or _QUESTION.match(text, start):
        return False
    subject = _subject(clauses[-1])
    if subject.lower() != "it" and _ENDS_IN_THIS.search(subject) and "which" not in subject:
        return True
    if _THIRD_PARTY.search(_NOT_A_SUBJECT.sub("", clauses[-1])):
        return False
    earlier = [clause for clause in clauses[:-1] if clause.strip()]
    if subject.lower() == "which":
        return not (earlier and _THIRD_PARTY.search(earlier[-1]))
    if subject.lower() in ("", "it"):
        # The subject may come earlier, as in "#5 adds the view and depends on #4".
        for clause in reversed(earlier):
            if _DANGLING_NOT.search(clause) and not subject:
                return False
            if re.match(rf"\s*{THIS}", clause, re.I):
                break
            if _LED_BY_THIRD_PARTY.match(clause):
                return False
    return True


def _has_plain_subject(text: str, start: int) -> bool:
    """Whether the subject is "this" or left out, as opposed to "run time" or "the result"."""
    clause = _BREAK.split(_sentence_before(text, start))[-1]
    return _ONLY_THIS.fullmatch(_subject(clause)) is not None


def _opens_clause(text: str, start: int) -> bool:
    return not _subject(_BREAK.split(_sentence_before(text, start))[-1])


def _sentence_before(text: str, start: int) -> str:
    # The phrase's first letter tells whether a line break before it ends the sentence.
    return _SENTENCE_END.split(text[max(0, start - _LOOK_BEHIND) : start + 1])[-1][:-1]


def _subject(clause: str) -> str:
    return " ".join(_FILLER.sub(" ", clause).split())
