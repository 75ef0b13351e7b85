"""Groups failures that have one cause, even if their messages name different files or addresses."""

import re
from collections import defaultdict
from collections.abc import Iterable
from posixpath import basename, splitext

from stackqual.core.observations import Observation, Transition
from stackqual.core.reports import FailureGroup, ItemReport

_MOST_GROUPS = 50
_EXAMPLES = 3
_HARMLESS = (Transition.NOISY, Transition.FIXED, Transition.CHANGED, Transition.SAME)
_PART = r"[\w{}.+@~=-]"
_VARYING = re.compile(
    r"(?P<kept>\(?\bexit \d+\)?$|\bexited 0\b)"
    # The place of an assertion in the tool's own source is what tells causes apart.
    rf"|(?<!{_PART})(?:{_PART}*+/)*+(?P<site>[\w.+-]+\.(?:c|cc|cpp|cxx|h|hpp|inc|py|rs|go):\d+)"
    rf"|(?P<path>(?<!{_PART})(?:{_PART}*+/)++{_PART}++)"
    r"|(?P<address>\b0x[0-9a-f]++\b|\b(?=[a-f]*+\d)[0-9a-f]{8,}+\b)"
    r"|(?P<symbol>\b_Z\w++)"
    r"|(?P<n>(?<![\w.])-?\d++(?:[.,]\d++)*+(?:e[-+]?\d++)?+(?!\w))",
    re.I,
)
_STAGED = re.compile(r"\{scratch\}/(?:input|output|rewritten)/[^/]+|.*/\{item\}")
_ELF_NAMES = re.compile(r"(?:: |(?<=describes) ).*", re.DOTALL)


def signature_of(run: Observation, path: str) -> str:
    """What a run's checks found, without the symbols, operands and values that they found it in."""
    parts = {
        check: signature(_ELF_NAMES.sub("", found[0]) if check == "elf" else found[0], path)
        for check, found in run.detail.get("problems", {}).items()
    }
    for violation in run.detail.get("violations", ()):
        parts.setdefault(violation["check"], f"an instruction {violation['what']}")
    if (difference := run.detail.get("difference")) and not difference["problem"]:
        how = "by a NaN or an infinity" if difference["non_finite"] else "beyond the tolerance"
        return f"elements differ {how}"
    found = "; ".join(f"{check}: {what}" for check, what in parts.items())
    return found or signature(run.message, path)


def signature(message: str, path: str) -> str:
    """The message, with placeholders for whatever is specific to one item or one run."""
    name = basename(path)
    text = message[:600]
    for own in (name, splitext(name)[0]):
        # A short name, such as "a", may be a word of the message.
        if own in text and (len(own) > 3 or "." in own):
            text = re.sub(rf"(?<![\w.-]){re.escape(own)}(?![\w-])", "{item}", text)
    return _VARYING.sub(_placeholder, text)


def failure_groups(items: Iterable[ItemReport]) -> tuple[FailureGroup, ...]:
    """Group the failing items by signature, most serious first and then largest first."""
    members: dict[tuple[Transition, str], list[str]] = defaultdict(list)
    for item in items:
        if item.transition not in _HARMLESS:
            members[item.transition, item.signature or signature(item.message, "")].append(
                item.path
            )
    order = list(Transition)
    ranked = sorted(members.items(), key=lambda group: (order.index(group[0][0]), -len(group[1])))
    return tuple(
        FailureGroup(
            transition=kind,
            signature=text,
            count=len(paths),
            paths=tuple(dict.fromkeys(paths))[:_EXAMPLES],
        )
        for (kind, text), paths in ranked[:_MOST_GROUPS]
    )


def _placeholder(match: re.Match[str]) -> str:
    if match["path"] and _STAGED.fullmatch(match["path"]):
        return "{item}"
    return match["kept"] or match["site"] or f"{{{match.lastgroup}}}"
