"""Pairs up the changed parts of two outputs, and finds the edits of those that are not code."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import islice

from stackqual.core.changes import PatternKind
from stackqual.gates.changes.code_edits import compare_code
from stackqual.gates.changes.edits import (
    ANYWHERE,
    Edit,
    Edits,
    Findings,
    Sighting,
    around_difference,
    decoded,
    differing,
    gaps,
    matching_blocks,
    short,
)
from stackqual.gates.changes.instructions import Syntax, is_local, lines_of, without_local_names
from stackqual.gates.changes.programs import Part, PartPair

MOST_EDITS = 200
"""How many edits of one part are told apart."""
_LONGEST_LINE = 2000
_DIGITS = re.compile(r"\b(?:0x)?(?=[a-fA-F]{0,64}\d)[0-9a-fA-F]{6,}\b|0x[0-9a-fA-F]+|\d+(?:\.\d+)*")
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_ORDER_OF_PARTS = Edit("reordered", "Same functions and data in another order")
_NOTHING = Edit("text", "Only comments, directives or white space differ")
_NOTHING_READ = Edit("data", "Bytes differ outside the code, data and metadata")
_TOO_MANY = Edit("text", f"More than {MOST_EDITS} different changes in one place")
_DATA = "Data added, removed or changed"


def changed_parts(
    pairs: Sequence[PartPair], syntax: Syntax, names: Container[str] | None = None
) -> Iterator[tuple[str, PartPair, Findings]]:
    """The name, the sides and the edits of each changed part, or only of those with some names.

    The outputs are known to differ, so the whole output is such a part if no other is.
    """
    changed = [(old, new) for old, new in pairs if not (old and new and old.body == new.body)]
    if not changed:
        offsets = [old.offset for old, _ in pairs if old and old.kind != "metadata"]
        is_text = any(old.offset or old.kind == "text" for old, _ in pairs if old)
        edit = _NOTHING if is_text else _NOTHING_READ
        yield (
            "",
            (None, None),
            Findings({edit if offsets == sorted(offsets) else _ORDER_OF_PARTS: ANYWHERE}),
        )
    for old, new in _with_renames(changed):
        part = new or old
        if part and (names is None or part.name in names):
            findings = _compare(old, new, part, syntax)
            if len(findings.edits) > MOST_EDITS:
                best = sorted(findings.edits.items(), key=lambda found: -found[1].evidence)
                rest = _TOO_MANY, best[MOST_EDITS][1]._replace(evidence=0.0)
                findings.edits = dict([*best[:MOST_EDITS], rest])
            yield part.name, (old, new), findings


def _compare(old: Part | None, new: Part | None, part: Part, syntax: Syntax) -> Findings:
    if not old or not new or old.name != new.name:
        edits = {_presence(old, new, part): ANYWHERE}
    elif part.kind == "function":
        return compare_code(decoded(old), decoded(new), syntax)
    elif part.kind == "data":
        edits = {_data_edit(old, new): ANYWHERE}
    else:
        edits = _text_edits(decoded(old), decoded(new), part.kind == "metadata")
    # Equal metadata in two outputs is usual, and does not make one a copy of the other.
    copies = part.kind != "metadata"
    return Findings(edits, hash((old and old.body, new and new.body)) if copies else None)


def _content(part: Part) -> str:
    return without_local_names(decoded(part))


def _with_renames(changed: list[PartPair]) -> Iterator[PartPair]:
    """Pair each removed part with an added one that has the same content."""
    removed: defaultdict[tuple[str, str], list[Part]] = defaultdict(list)
    for old, new in reversed(changed):
        if old and not new:
            removed[old.kind, _content(old).replace(old.name, "")].append(old)
    for old, new in changed:
        if new and not old and removed:
            same = removed.get((new.kind, _content(new).replace(new.name, "")))
            yield same.pop() if same else None, new
        elif new:
            yield old, new
    yield from ((old, None) for parts in removed.values() for old in reversed(parts))


def _presence(old: Part | None, new: Part | None, part: Part) -> Edit:
    verb = "renamed" if old and new else "added" if new else "removed"
    if part.kind == "function":
        return Edit("functions", f"Function {verb}")
    if part.kind == "data":
        noun = "Local data" if is_local(part.name) else "Data"
        return Edit("data", f"{noun} {verb}", _DATA, verb)
    return Edit("data", f"{part.kind.capitalize()} {verb}")


def _data_edit(old: Part, new: Part) -> Edit:
    if _content(old) == _content(new):
        return Edit("data", "Only the labels in data differ")
    title = "Local data differs" if is_local(new.name) else f"Data of {short(new.name)} differs"
    return Edit("data", title, _DATA, "changed")


def _masked(line: str) -> str:
    return _DIGITS.sub("N", line)


def _text_edits(old_text: str, new_text: str, metadata: bool) -> Edits:
    """Compare lines, with their numbers masked."""
    kind: PatternKind = "data" if metadata else "text"
    noun = "Metadata lines" if metadata else "Lines"
    old, new = lines_of(old_text), lines_of(new_text)
    edits: Edits = {}
    if old_text.endswith("\n") != new_text.endswith("\n") and old and new:
        ending = Sighting(0.0, len(old) - 1, len(new) - 1)
        edits[Edit(kind, "The newline at the end differs")] = ending
    if old != new and sorted(old) == sorted(new):
        return edits | {Edit("reordered", f"Same {noun.lower()} in another order"): ANYWHERE}
    for at, other_at in _changed_lines(old, new):
        if at is not None and other_at is not None:
            edit = _line_edit(old[at], new[other_at], kind, noun)
        else:
            sign, line = ("+", new[other_at or 0]) if at is None else ("-", old[at])
            verb = "added" if at is None else "removed"
            title = f"{sign} {short(_masked(line[:_LONGEST_LINE]).strip()) or '(a blank line)'}"
            edit = Edit(kind, title, f"{noun} {verb}")
        edits.setdefault(edit, Sighting(0.0, at, other_at))
        if len(edits) > MOST_EDITS:
            break
    return edits


def _changed_lines(old: list[str], new: list[str]) -> Iterator[tuple[int | None, int | None]]:
    """Pair each changed line with the line that it became, or with None."""
    for olds, news in gaps(matching_blocks(old, new)):
        spans = [(range(len(olds)), range(len(news)))]
        if olds and news and len(olds) != len(news):
            keys = (
                [" ".join(_masked(side[at][:_LONGEST_LINE]).split()) for at in span]
                for side, span in ((old, olds), (new, news))
            )
            blocks = matching_blocks(*keys)
            spans = [(range(a, a + n), range(b, b + n)) for a, b, n in blocks] + [*gaps(blocks)]
        for some_old, some_new in spans:
            both = min(len(some_old), len(some_new))
            yield from ((olds[a], news[b]) for a, b in zip(some_old, some_new, strict=False))
            yield from ((olds[a], None) for a in islice(some_old, both, None))
            yield from ((None, news[b]) for b in islice(some_new, both, None))


def _line_edit(old: str, new: str, kind: PatternKind, noun: str) -> Edit:
    if old.rstrip("\r") == new.rstrip("\r"):
        return Edit(kind, "Line endings differ")
    if "".join(old.split()) == "".join(new.split()):
        return Edit(kind, "White space differs")
    old, new = (_masked(line).strip() for line in around_difference(old, new, _LONGEST_LINE))
    if old.split() == new.split():
        line = short(" ".join(new.split()))
        label = line.removesuffix(" N").removesuffix(":") if kind == "data" else ""
        return Edit(kind, f"Numbers differ in: {line}", f"Numbers differ in {noun.lower()}", label)
    olds, news = (
        short("".join(words).strip())
        for words in differing(_TOKEN.findall(old), _TOKEN.findall(new))
    )
    title = (
        f"{olds} → {news}" if olds and news else f"{'Added' if news else 'Removed'}: {olds}{news}"
    )
    return Edit(kind, title, f"Words differ in {noun.lower()}")
