"""Dependencies that are stated in sentences and trailers."""

import re
from collections.abc import Iterator

from stackqual.domain.declarations.clauses import has_plain_subject, is_asserted, opens_clause
from stackqual.domain.declarations.mentions import Certainty, Mention, line_around, mention_at
from stackqual.domain.declarations.phrases import (
    ASIDE,
    FIRST,
    LEAD,
    PULLS,
    THEN_THIS,
    TRAIL,
    WORD,
    pattern,
)
from stackqual.domain.declarations.ranges import TAIL
from stackqual.domain.declarations.references import CODE, LINK, OTHER, REF
from stackqual.domain.declarations.runs import JOINER, run_at

_JOINED = rf"{OTHER}{TAIL}?\)?(?:~\([^()]{{0,80}}\))?"
_SUBJECTS = pattern(rf"{_JOINED}(?:(?:,?~(?:and|&)|,)~{_JOINED})*+")
_PATCH = r"(?:PRs?|pull~requests?|MRs?|patch(?:es|set)?|branch)"
_WORK = rf"(?:{_PATCH}|changes?|fix|refactor\w*|rewrite|rework|work|series|migration|cleanup|bump)"
_NAMED = rf"""(?:(?!(?:this|main|master|default|target|base|which|what|how|whether|no|none|nothing
    |to|of|for|in|on|latest)\b){WORD}~){{0,5}}?"""
_UNNAMED = pattern(rf":?~{_NAMED}(?:{_WORK}\b|to~(?:land|be~merged)|lands|is~merged)")
_UNNAMED_PATCH = pattern(rf":?~(?:the|my|our|another|@?[\w-]{{1,40}}'s)~{_NAMED}{_PATCH}\b")
_UNNAMED_SUBJECT = pattern(rf"\b(?:the|my|our|another)~{_NAMED}{_WORK}\b")
# "The scheduler patch", but not "the upstream branch" or "the patch version".
_A_REVIEW = pattern(rf""":?\s?(?:the|my|our|@?[\w-]{{1,40}}'s)~{_NAMED}
    (?:PRs?|pull~requests?|MRs?|(?<!the~)patch(?:es|set|~series)?)\b
    (?! [/-] | \ (?!(?:and|being|from|to|that|which|for|in|by|first|is|lands?|must|has)\b)\w )""")
_ORIGIN = pattern(r"(?:re)?based|buil|branch|fork|rel[iy]|commit")
"""These leads also give credit, or say what the code uses."""
_WITHOUT = pattern(r"\b(?:without|unless)$")
_TRAILER_VALUE = pattern(rf"""(?<=depends-on):\ ?[^\w\n{CODE[1:-1]}]{{0,8}}+
    (?!none|nothing|n/?a\b|no\b)(?:\w|{CODE})""")
_LINKED = pattern(rf"""[:\s\["']{{0,4}}{LINK}""")
_CHANGE_ID = re.compile(r"""[:\s\["']{0,4}(?:I[0-9a-f]{7,40}|D\d{4,9})\b""")
"""Of Gerrit or Phabricator."""
_SUBJECT = pattern(rf"\([^()]*\)|({OTHER}){TAIL}?")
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


def in_prose(text: str) -> Iterator[Mention]:
    found = [*_after_leads(text), *_before_trails(text)]
    return (mention for _, mention in sorted(found, key=lambda pair: pair[0]))


def announces_list(text: str) -> bool:
    """Whether the text breaks off where its prerequisites would follow: "This is stacked on:"."""
    text = text[-300:]
    return bool(_LIST_FIRST.match(text.rpartition("\n")[2])) or any(
        _POINTS_TO_LIST.match(text, lead.end()) and _counts(text, lead)
        for lead in LEAD.finditer(text)
    )


def unnumbered_work(entry: str) -> Certainty | None:
    """For an entry in a list of prerequisites. None if it names a pull, or no work at all."""
    if re.search(REF, entry) or not _UNNAMED.match(" " + entry):
        return None
    return _certainty_of_work(entry, 0)


def _certainty_of_work(text: str, start: int) -> Certainty:
    return Certainty.LIKELY if _A_REVIEW.match(text, start) else Certainty.POSSIBLE


def _counts(text: str, lead: re.Match[str]) -> bool:
    start = lead.start()
    if lead[0].lower().startswith("n't"):  # The rest of "doesn't" is no part of the subject.
        start -= len(re.split(r"\W", text[max(0, start - 8) : start])[-1])
    if lead["label"] and ":" in text[lead.end() : lead.end() + 2] and not opens_clause(text, start):
        return False  # "Bump dependencies: #1"
    return is_asserted(text, start)


def _after_leads(text: str) -> Iterator[tuple[int, Mention]]:
    position = 0
    while lead := LEAD.search(text, position):
        offsets, end = run_at(text, lead.end(), loose=bool(lead["loose"]))
        position = end  # No run is read twice.
        unnamed = _unnamed_after(text, lead, end)
        if (not offsets and unnamed is None) or not _counts(text, lead):
            continue
        if lead["order"] and not FIRST.match(text, end):
            continue
        if lead["condition"] and not THEN_THIS.match(text, end):
            continue
        most = Certainty.POSSIBLE if _ORIGIN.match(lead[0]) else Certainty.CERTAIN
        for at in offsets:
            start = lead.start() if at - lead.start() < 100 else at
            yield at, mention_at(text, at, line_around(text, start, at), most)
        if unnamed is not None and has_plain_subject(text, lead.start()):
            line = line_around(text, lead.start(), end)
            yield end, Mention(None, line, certainty=min(unnamed, most))


def _unnamed_after(text: str, lead: re.Match[str], end: int) -> Certainty | None:
    """Whether the lead declares something besides its pulls, which end at that offset."""
    has_pulls = end > lead.end()
    if not has_pulls and _TRAILER_VALUE.match(text, end):
        return Certainty.CERTAIN
    joiner = JOINER.match(text, end) if has_pulls else None
    start = joiner.end() if joiner else end
    if lead["firm"] and _CHANGE_ID.match(text, start):
        return Certainty.CERTAIN
    if lead["firm"] and _LINKED.match(text, start):
        # In a sentence, a link to something other than a review is mostly to a library.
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
    for subjects in _SUBJECTS.finditer(text):
        start = subjects.start()
        trail = TRAIL.match(text, subjects.end())
        if not trail or not (trail["relative"] or is_asserted(text, start)):
            continue
        if _NEGATED_SUBJECT.search(text[max(0, start - 10) : start]):
            continue
        # "Fixes #1, #2 must land first": the first belongs to the verb before it.
        skipped = bool(_OBJECT_OF.search(text[max(0, start - 12) : start]))
        outside_remarks = _SUBJECT.finditer(subjects[0])
        for match in [match for match in outside_remarks if match[1]][skipped:]:
            at = start + match.start()
            yield at, mention_at(text, at, line_around(text, at, at))
    for subject in _UNNAMED_SUBJECT.finditer(text):
        if "following" in subject[0]:
            continue
        trail = TRAIL.match(text, subject.end())
        if trail and _ABOUT_MERGING.search(trail[0]) and is_asserted(text, subject.start()):
            line = line_around(text, subject.start(), trail.end())
            certainty = _certainty_of_work(text, subject.start())
            yield subject.start(), Mention(None, line, certainty=certainty)
