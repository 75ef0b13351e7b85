"""The words of one finding in a comment: its severity, its title and its place in the code."""

import re

from stackqual.domain.findings import LONGEST_TITLE
from stackqual.domain.remarks import Point
from stackqual.domain.wording import cut

LONGEST_LINE = 4000
_TAGS = r"</?(?:b|i|em|strong|sub|sup|summary|details|li|code|h[1-6])>"
_DRESS = rf"(?:[*_`\s\u2190-\u2bff\ufe0f\U0001f300-\U0001faff]|:[a-z_]{{2,30}}:|{_TAGS}){{0,24}}+"
_DASH = r"[:\uff1a—\u2013|·]|-{1,2}>?(?=\s)"
_LEADING = re.compile(
    rf"{_DRESS}(?:(?i:severity|priority){_DRESS}:?{_DRESS})?"
    r"(?:!\[(?P<badge>P[0-3])[^\]]{0,20}\]\([^)]{0,300}\)"
    rf"|\\?[\[(]{_DRESS}(?P<boxed>[Pp][0-3])(?![^\W_]|/P\d)[^\])]{{0,40}}[\])]"
    r"|(?P<bare>P[0-3]|p[0-3](?=\W{0,3}:))(?:[-.]\d{1,2}|\s?#\d{1,2}|[a-z](?=\W{0,3}:))?"
    r"(?![^\W_]|[-/_'\u2019][^\W_]))"
    rf"(?P<closed>{_DRESS})"
    r"(?:[(\[](?P<where>[^()\[\]]{1,300})[)\]](?!\()"
    r"|(?:in |at )?`?(?P<path>[\w./+-]{1,300}:\d{1,7}(?:-\d{1,7})?)`?)?"
    rf"{_DRESS.replace('`', '')}(?P<dash>{_DASH}|[.,)](?=[\s*]|$))?"
)
_TRAILING = re.compile(r"(?:[\[(][*_`]{0,2}(P[0-3])[*_`]{0,2}[\])]|[—\u2013-] \**(P[0-3]))[*_.]*$")
_PROSE = re.compile(
    r"(?:is|isn't|was|wasn't|are|were|has|have|had|and|or|but|from|above|below|looks?|seems?|"
    r"remains?|still|should|will|would|can|means|of|for|to|findings?|issues?|items?|comments?)\b"
)
_GROUP = re.compile(
    r"(?:(?:blocking|blockers?|critical|high|major|medium|minor|low|priority|findings?|issues?|"
    r"items?|nits?|must|should|fix|non|before|merge|merging|\d+)\b\W*)+",
    re.I,
)
_SETTLED = re.compile(
    r"\W*(?:(?:now|is|all|looks|confirmed) )?(?:fixed|resolved|addressed|done|verified|lgtm|"
    r"none(?: found| left| remaining)?|nothing|n/a|no(?: \w+)? (?:findings|issues|blockers))"
    r"(?: now| (?:in|by|at|with) `?[0-9a-f]{7,40}`?| in the (?:latest|last|new) \w+)?"
    r"\W*(?:thanks|thank you|lgtm)?\W*|[\W\d]*",
    re.I,
)
_PATH = r"(?:[\w.+@-]+/)*+(?:[\w.+@-]*\.[A-Za-z][\w+]*|Makefile|Dockerfile)"
_PLACE = re.compile(
    rf"(?<![\w./:+@-])(?P<file>{_PATH})`?(?::L?|#L|,? \(?lines? )(?P<line>\d{{1,7}})(?!\d)"
)
_BLOB = re.compile(r"/blob/[0-9a-f]{7,40}/(?P<file>[^\s#?)]{1,500})#L(?P<line>\d{1,7})")


def leading(text: str, marked: bool) -> tuple[str, str, str] | None:
    """The severity that a line starts with, the rest, and what stands between in brackets."""
    if text.startswith("~~") or not (found := _LEADING.match(text)):
        return None
    rest = text[found.end() :]
    if not found["dash"] and not found["where"] and not found["path"]:
        # A title that starts with code keeps its backtick.
        rest = "`" * (found["closed"].endswith("`") and rest.count("`") % 2) + rest
    words = plain(rest)
    if words and not found["dash"] and not _GROUP.fullmatch(words):
        dressed = not found["bare"] or found["closed"].strip() or found["where"] or found["path"]
        if _PROSE.match(words) or not (dressed or marked or words[0].isupper()):
            return None
    if found["dash"] == "," and (not marked or re.match(r"P\d", words)):
        return None
    severity = found["badge"] or found["boxed"] or found["bare"]
    return severity.upper(), rest if words else "", found["where"] or found["path"] or ""


def trailing(text: str) -> tuple[str, str, str] | None:
    found = _TRAILING.search(text, max(0, len(text) - 30))
    if not found or re.match(r"~~|\W*(?:fixed|resolved|addressed) ", text, re.I):
        return None
    return found[1] or found[2], text[: found.start()], ""


def severity_alone(cell: str) -> str | None:
    found = leading(cell, marked=False)
    return found[0] if found and (not found[1] or is_bare(found[1])) else None


def is_bare(text: str) -> bool:
    """Whether it only names a group, as in "P1: must fix"."""
    return bool(_GROUP.fullmatch(words := plain(text)[:80])) and not words.isdigit()


def plain(text: str) -> str:
    text = re.sub(r"\[([^\[\]]{1,300})\]\([^()\s]{1,1000}\)", r"\1", text)
    text = re.sub(rf"\*\*|(?<![\w`])__(?!\w+__)|{_TAGS}", "", text)
    return " ".join(text.split()).strip("* ").removesuffix("__")


def point_of(severity: str, text: str, where: str, detail: str) -> Point | None:
    """None if the words say that there is no such finding, or no longer."""
    words = plain(text)
    if _SETTLED.fullmatch(words[:200]) or words.startswith("~~"):
        return None
    title, text = _title(text), text.strip().removeprefix("** ")
    said = "" if words.rstrip(".:") == title else "**" * (text.count("**") % 2) + text
    file, line = _place(where, text, detail)
    body = "\n\n".join(filter(None, [said, detail]))
    return Point(severity=severity, title=title, body=body, file=file, line=line)


def _title(text: str) -> str:
    """What is set in bold at the start, or else the first sentence."""
    bold, mark, _ = text.strip().removeprefix("**").partition("**")
    is_bold = mark and (text.strip().startswith("**") or text.count("**") % 2)
    words = plain(bold if is_bold and bold[:1].strip() and not _PLACE.search(bold) else text)
    return shortened(re.split(r"(?<=[\w`)]{2}[.?!]) (?=[A-Z`])", words, maxsplit=1)[0])


def shortened(words: str) -> str:
    return cut(words.rstrip(".:") or words, LONGEST_TITLE)


def _place(where: str, *texts: str) -> tuple[str | None, int | None]:
    for text in (where, *texts):
        short = re.sub(r"\S{600,}", " ", text[:LONGEST_LINE])
        if found := _PLACE.search(short) or _BLOB.search(short):
            return found["file"].removeprefix("./"), int(found["line"]) or None
        if text is where and re.fullmatch(_PATH, file := plain(short).strip("`")):
            return file, None
    return None, None
