"""Groups failures that have one cause, though their messages name other files and addresses."""

import re
from collections import defaultdict
from collections.abc import Iterable
from posixpath import basename, splitext

from stackqual.domain.reports import Group, ItemReport
from stackqual.domain.transitions import Transition

MOST_GROUPS = 50
_EXAMPLES = 3
_HARMLESS = (Transition.FIXED, Transition.CHANGED, Transition.SAME)
_PART = r"[\w{}.+@~=-]"
_VARYING = re.compile(
    r"(?P<kept>\(?\bexit \d+\)?$)"
    # The place of an assertion in the tool's own source is what tells causes apart.
    rf"|(?<!{_PART})(?:{_PART}*+/)*+(?P<site>[\w.+-]+\.(?:c|cc|cpp|cxx|h|hpp|inc|py|rs|go):\d+)"
    rf"|(?P<path>(?<!{_PART})(?:{_PART}*+/)++{_PART}++)"
    r"|(?P<address>\b0x[0-9a-f]++\b|\b(?=[a-f]*+\d)[0-9a-f]{8,}+\b)"
    r"|(?P<symbol>\b_Z\w++)"
    r"|(?P<n>(?<![\w.])-?\d++(?:[.,]\d++)*+(?:e[-+]?\d++)?+(?!\w))",
    re.I,
)


def signature(message: str, path: str) -> str:
    """The message without what belongs to one item or one run."""
    name = basename(path)
    text = message[:600]
    for own in (name, splitext(name)[0]):
        # A short name, such as "a", may be a word of the message.
        if own in text and (len(own) > 3 or "." in own):
            text = re.sub(rf"(?<![\w.-]){re.escape(own)}(?![\w-])", "{item}", text)
    return _VARYING.sub(_general, text)


def _general(match: re.Match[str]) -> str:
    if match["path"] and match["path"].endswith("/{item}"):
        return "{item}"
    return match["kept"] or match["site"] or f"{{{match.lastgroup}}}"


def groups(items: Iterable[ItemReport]) -> tuple[Group, ...]:
    """The gravest first, and of those the largest."""
    members: dict[tuple[Transition, str], list[str]] = defaultdict(list)
    for item in items:
        if item.transition not in _HARMLESS:
            members[item.transition, item.signature or signature(item.message, "")].append(
                item.path
            )
    order = list(Transition)
    ranked = sorted(members.items(), key=lambda group: (order.index(group[0][0]), -len(group[1])))
    return tuple(
        Group(
            transition=kind,
            signature=text,
            count=len(paths),
            paths=tuple(dict.fromkeys(paths))[:_EXAMPLES],
        )
        for (kind, text), paths in ranked[:MOST_GROUPS]
    )
