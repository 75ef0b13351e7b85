"""Pairs up the changed parts of two outputs, and finds the edits of those that are not code."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import islice

from stackqual.gates.changes.patterns.code_edits import compare_code
from stackqual.gates.changes.patterns.edits import (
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
from stackqual.gates.changes.patterns.instructions import (
    Syntax,
    is_local,
    lines_of,
    without_local_names,
)
from stackqual.gates.changes.programs import Part, PartPair

MOST_EDITS = 200
"""How many edits of one part are told apart."""
_LONGEST_LINE = 2000
_DIGITS = re.compile(
    r"\b(?:0x)?(?=[a-fA-F]{0,64}\d)[0-9a-fA-F]{6,}\b|0x[0-9a-fA-F]+"
    r"|(?:(?<![\w-])-)?\d+(?:\.\d+)*"
)
_FIELD = re.compile(r"[- ]*+(\.[\w.]{1,60}):? ")
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_ORDER_OF_PARTS = Edit("reordered", "Same functions and data in another order")
_NOTHING = Edit("text", "Only comments, directives or layout differ")
_TOO_MANY = Edit("text", f"More than {MOST_EDITS} different changes in one place")
_METADATA = "Metadata differs"
_DATA = "Data added, removed or changed"


def changed_parts(
    pairs: Sequence[PartPair], syntax: Syntax, names: Container[str] | None = None
) -> Iterator[tuple[str, PartPair, Findings]]:
    """The name, the sides and the edits of each changed part, or only of those with some names.

    The outputs are known to differ, so the whole output is such a part if no other is.
    """
    changed = [(old, new) for old, new in pairs if not (old and new and _same(old, new))]
    if not changed:
        offsets = [old.offset for old, _ in pairs if old and old.kind != "metadata"]
        edit = _NOTHING if offsets == sorted(offsets) else _ORDER_OF_PARTS
        yield "", (None, None), Findings({edit: ANYWHERE})
    for old, new in _with_renamed_data(changed):
        part = new or old
        if part and (names is None or part.name in names):
            findings = _compare(old, new, part, syntax)
            if len(findings.edits) > MOST_EDITS:
                best = sorted(findings.edits.items(), key=lambda found: -found[1].evidence)
                rest = _TOO_MANY, best[MOST_EDITS][1]._replace(evidence=0.0)
                findings.edits = dict([*best[:MOST_EDITS], rest])
            yield part.name, (old, new), findings


def _same(old: Part, new: Part) -> bool:
    same = (old.name, old.body) == (new.name, new.body)
    return same and (old.figures == new.figures or not _moved_figures(old, new))


def _moved_figures(old: Part, new: Part) -> list[str]:
    # A figure that only one side has could not be measured on the other.
    return [name for name, value in new.figures.items() if old.figures.get(name, value) != value]


def _compare(old: Part | None, new: Part | None, part: Part, syntax: Syntax) -> Findings:
    if old and new and old.name != new.name and part.kind == "function":
        # The function's own name is in its recursive calls, and in LLVM IR in its first line.
        own = re.compile(rf"(?<![\w.$]){re.escape(old.name)}(?![\w.$])")
        text = own.sub(lambda _: new.name, decoded(old))
        findings = Findings() if text == decoded(new) else compare_code(text, decoded(new), syntax)
        findings.edits[_presence(old, new, part)] = ANYWHERE
        return findings
    if not old or not new or old.name != new.name:
        edits = {_presence(old, new, part): ANYWHERE}
    elif old.body == new.body:
        edits = {
            Edit("data", f"Same code, but {name} differs", "Same code, but figures differ", name): (
                ANYWHERE
            )
            for name in _moved_figures(old, new)
        }
    elif part.kind == "function":
        return compare_code(decoded(old), decoded(new), syntax)
    elif part.kind == "data":
        edits = {_data_edit(old, new): ANYWHERE}
    else:
        edits = _text_edits(decoded(old), decoded(new))
        if part.kind == "metadata":
            edits = dict(_in_metadata(edits, old, new))
    # Equal metadata in two outputs is usual, and does not make one a copy of the other.
    copies = part.kind != "metadata"
    return Findings(edits, hash((old and old.body, new and new.body)) if copies else None)


def _content(part: Part) -> str:
    return without_local_names(decoded(part))


def _with_renamed_data(changed: list[PartPair]) -> Iterator[PartPair]:
    """Pair each removed piece of data with an added one that has the same content."""
    removed: defaultdict[str, list[Part]] = defaultdict(list)
    for old, new in reversed(changed):
        if old and not new and old.kind == "data":
            removed[_content(old)].append(old)
    for old, new in changed:
        if new and not old and new.kind == "data" and (same := removed.get(_content(new))):
            yield same.pop(), new
        elif new or (old and old.kind != "data"):
            yield old, new
    yield from ((old, None) for parts in removed.values() for old in reversed(parts))


def _presence(old: Part | None, new: Part | None, part: Part) -> Edit:
    verb = "renamed" if old and new else "added" if new else "removed"
    if part.kind == "function":
        return Edit("functions", f"Function {verb}")
    if part.kind == "data":
        noun = "Local data" if is_local(part.name) else "Data"
        return Edit("data", f"{noun} {verb}", _DATA, verb)
    if part.kind == "metadata":
        return Edit("data", f"Metadata {verb}", _METADATA, verb)
    return Edit("text", f"Text {verb}")


def _data_edit(old: Part, new: Part) -> Edit:
    if _content(old) == _content(new):
        return Edit("data", "Only the labels in data differ")
    title = "Local data differs" if is_local(new.name) else f"Data of {short(new.name)} differs"
    return Edit("data", title, _DATA, "changed")


def _masked(line: str) -> str:
    return _DIGITS.sub("N", line)


def _in_metadata(edits: Edits, old: Part, new: Part) -> Iterator[tuple[Edit, Sighting]]:
    """Name the edits of a block of metadata after their fields, or else after the block."""
    sides = lines_of(decoded(old)), lines_of(decoded(new))
    for edit, sighting in edits.items():
        marks = zip(sides, (sighting.old, sighting.new), strict=True)
        lines = [side[at] for side, at in marks if isinstance(at, int)]
        field = _FIELD.match(lines[0]) if lines else None
        if not field:
            title = f"Metadata differs in {short(_masked(new.name))}"
            yield Edit("data", title, _METADATA, short(_masked(new.name))), sighting
            continue
        title = edit.title
        if len(lines) == 2 and lines[1].startswith(field[0]):
            before, after = around_difference(lines[0][field.end() :], lines[1][field.end() :], 60)
            title = f"{field[1]} differs"
            sighting = sighting._replace(detail=f"{field[1]} {short(before)} → {short(after)}")
        yield Edit("data", title, _METADATA, field[1]), sighting


def _text_edits(old_text: str, new_text: str) -> Edits:
    """Compare lines, with their numbers masked."""
    old, new = lines_of(old_text), lines_of(new_text)
    edits: Edits = {}
    if old_text.endswith("\n") != new_text.endswith("\n") and old and new:
        ending = Sighting(0.0, len(old) - 1, len(new) - 1)
        edits[Edit("text", "The newline at the end differs")] = ending
    if old != new and sorted(old) == sorted(new):
        return edits | {Edit("reordered", "Same lines in another order"): ANYWHERE}
    for at, other_at in _changed_lines(old, new):
        if at is not None and other_at is not None:
            edit = _line_edit(old[at], new[other_at])
        else:
            verb, line = ("added", new[other_at or 0]) if at is None else ("removed", old[at])
            shown = short(_masked(line[:_LONGEST_LINE]).strip())
            title = f"Line {verb}: {shown}" if shown else f"Blank line {verb}"
            edit = Edit("text", title, f"Various lines {verb}")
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


def _line_edit(old: str, new: str) -> Edit:
    if old.rstrip("\r") == new.rstrip("\r"):
        return Edit("text", "Line endings differ")
    if "".join(old.split()) == "".join(new.split()):
        return Edit("text", "White space differs")
    old, new = (_masked(line).strip() for line in around_difference(old, new, _LONGEST_LINE))
    if old.split() == new.split():
        title = f"Numbers differ in: {short(' '.join(new.split()))}"
        return Edit("text", title, "Numbers differ in various lines")
    olds, news = (
        short("".join(words).strip())
        for words in differing(_TOKEN.findall(old), _TOKEN.findall(new))
    )
    title = (
        f"{olds} → {news}" if olds and news else f"{'Added' if news else 'Removed'}: {olds}{news}"
    )
    return Edit("text", title, "Words differ in various lines")
