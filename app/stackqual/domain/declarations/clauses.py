"""Whether a phrase is said of this pull, and is meant: its subject, negation and mood."""

import re

from stackqual.domain.declarations.phrases import PULLS, THIS, pattern
from stackqual.domain.declarations.references import OTHER, REF

_REACH = 160
# A line that starts in lower case goes on with the sentence, unless a reference ended the last.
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


def is_asserted(text: str, start: int) -> bool:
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
        # "#5 adds the view and depends on #4": the subject was given earlier.
        for clause in reversed(earlier):
            if _DANGLING_NOT.search(clause) and not subject:
                return False
            if re.match(rf"\s*{THIS}", clause, re.I):
                break
            if _LED_BY_THIRD_PARTY.match(clause):
                return False
    return True


def has_plain_subject(text: str, start: int) -> bool:
    """Whether the subject is "this" or left out, as opposed to "run time" or "the result"."""
    clause = _BREAK.split(_sentence_before(text, start))[-1]
    return _ONLY_THIS.fullmatch(_subject(clause)) is not None


def opens_clause(text: str, start: int) -> bool:
    return not _subject(_BREAK.split(_sentence_before(text, start))[-1])


def _sentence_before(text: str, start: int) -> str:
    # The phrase's first letter tells whether a line break before it ends the sentence.
    return _SENTENCE_END.split(text[max(0, start - _REACH) : start + 1])[-1][:-1]


def _subject(clause: str) -> str:
    return " ".join(_FILLER.sub(" ", clause).split())
