"""Groups the changed functions of a corpus by what happened to them.

Each changed function has a set of edits. Edits that always occur together make one pattern. If that
leaves too many patterns to read, the less common ones are folded into families, such as moves or
branches. An edit that is an exception is never folded, and the exceptions are ranked by how much
they look like a mistake.
"""

import hashlib
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

from stackqual.core.changes import FIRST_PATTERNS, PatternKind
from stackqual.core.sources import printable
from stackqual.gates.changes.patterns.edits import (
    ANYWHERE,
    GAINS,
    LOSES,
    Edit,
    Findings,
    Gain,
    Sighting,
)
from stackqual.gates.changes.patterns.excerpts import excerpt
from stackqual.gates.changes.patterns.instructions import Syntax, syntax_of
from stackqual.gates.changes.patterns.part_edits import changed_parts
from stackqual.gates.changes.patterns.suspects import Suspects, weight_of
from stackqual.gates.changes.programs import Language, PartPair, Program, paired

MOST_DIFFS = 100
"""How many of the common patterns get a diff, and how many of the rare ones."""
MOST_RARE = 2000
"""How many exceptions are kept out of their families."""
MOST_DISTINCT_EDITS = 100_000
"""After this many, an edit that was not seen before is counted with its family."""
_FEWEST_EXACT = 5
"""How many of the commonest groups are never folded."""
_FEWEST_FOR_SUSPECTS = 10
"""A reviewer can read fewer functions than this without being pointed to the weaker signs."""
_FIRST_RARE = 10
_TITLE_LENGTH = 100
_CLAUSES = (GAINS, ""), (LOSES, ""), ("Operands of ", " differ")
"""The start and the end of the titles that can share one list of opcodes."""


@dataclass
class FoundPattern:
    id: str
    title: str
    kind: PatternKind
    rare: bool
    edits: tuple[str, ...]
    members: list[int]
    """Indexes into ``Grouping.functions``. The first is the example, which is the smallest."""
    diff: str


@dataclass
class Grouping:
    functions: list[tuple[int, str]]
    """The item's number and the name of each changed part. Each is in at least one pattern."""
    patterns: list[FoundPattern]
    """The common patterns, the commonest first, and then the rare ones, the most suspect first."""
    explained: int
    """How many of ``functions`` are in none but the first ``FIRST_PATTERNS`` patterns."""


@dataclass(slots=True)
class _Tally:
    """The changes that have an edit."""

    changes: "array[int]"
    detail: str
    evidence: float = 0.0
    """The best evidence."""
    weight: float = 0.0
    """The sum over all sightings."""


@dataclass(slots=True)
class _Group:
    """The edits of one pattern."""

    edits: list[Edit]
    changes: Sequence[int]
    functions: int
    bodies: int
    """How many of the functions are not copies of each other."""
    family: str = ""
    """The title of the family, if the edits are together only because they belong to it."""
    evidence: float = 0.0
    """That of the first edit."""
    surprise: float = 0.0
    gain: Gain | None = None
    """The new instruction, if the group is a deviation."""


class PatternFinder:
    """Collects the changes of one item after another, without holding on to their code."""

    def __init__(self) -> None:
        self._syntax: Callable[[Language], Syntax] = cache(syntax_of)
        self._functions: list[tuple[int, str]] = []
        self._tallies: dict[Edit, _Tally] = {}
        self._suspects = Suspects()
        self._described: dict[Edit, str] = {}
        # A change is one changed part of one pair of outputs. These have an entry for each.
        self._starts = array("I", [0])
        self._sizes = array("Q")
        self._identities = array("q")

    def add(self, items: Sequence[int], language: Language, pairs: Sequence[PartPair]) -> None:
        """Add a pair of outputs that differ. ``items`` are all the items that have this pair."""
        syntax = self._syntax(language)
        for name, pair, findings in changed_parts(pairs, syntax):
            for edit, sighting in findings.edits.items():
                self._count(edit, sighting)
            self._suspects.add(len(self._sizes), findings, syntax)
            size = sum(len(part.body) for part in pair if part)
            self._add_change(items, name, size, findings.identity)

    def add_described(self, items: Sequence[int], kind: PatternKind, title: str, diff: str) -> None:
        """Add a pair of outputs that have no parts. Those with one title form one pattern."""
        edit = Edit(kind, title)
        self._described.setdefault(edit, diff)
        self._count(edit, ANYWHERE)
        self._add_change(items, "", 0, None)

    def _count(self, edit: Edit, sighting: Sighting) -> None:
        tally = self._tallies.get(edit)
        if not tally:
            if len(self._tallies) >= MOST_DISTINCT_EDITS:
                title = edit.family or "More kinds of change than can be told apart"
                edit, sighting = Edit(edit.kind, title, edit.family), ANYWHERE
            tally = self._tallies.setdefault(edit, _Tally(array("I"), sighting.detail))
            if tally.changes and tally.changes[-1] == len(self._sizes):
                return
        tally.changes.append(len(self._sizes))
        tally.weight += weight_of(sighting.evidence)
        if sighting.evidence > tally.evidence:
            tally.evidence = sighting.evidence
        if sighting.detail != tally.detail:
            tally.detail = ""

    def _add_change(self, items: Sequence[int], name: str, size: int, identity: int | None) -> None:
        self._functions += [(item, name) for item in items]
        self._starts.append(len(self._functions))
        self._sizes.append(size)
        self._identities.append(len(self._sizes) if identity is None else identity)

    def finish(self, load: Callable[[int], tuple[Program, Program]], fold: bool = True) -> Grouping:
        """``load`` reads both outputs of an item again, for the diff of an example.

        Without ``fold`` there are no families, which shows how much they explain.
        """
        bodies = len(set(self._identities))
        few = max(5, bodies // 10_000)
        groups = self._joined()
        ranking = _Ranking(groups, self._tallies, self._suspects, few)
        for group in groups:
            ranking.rank(group, [self._tallies[edit].evidence for edit in group.edits])
        if fold:
            groups = self._folded(groups, few, bodies)
        groups.sort(key=_commonest_first)
        most_bodies = max((group.bodies for group in groups), default=0)
        common = groups[:1]
        rare: list[_Group] = []
        for group in groups[1:]:
            outnumbered = most_bodies >= 4 * group.bodies or (
                groups[0].functions >= 4 * group.functions
            )
            is_rare = group.bodies <= few and outnumbered and not group.family
            (rare if is_rare else common).append(group)
        if most_bodies >= _FEWEST_FOR_SUSPECTS:
            rare += self._suspect_groups(ranking, rare)
        rare.sort(key=_most_suspect_first)

        patterns = [self._pattern(group, False) for group in common]
        patterns += [self._pattern(group, True) for group in rare]
        listed = list(zip(patterns, common + rare, strict=True))
        with_diffs = listed[: min(len(common), MOST_DIFFS)] + listed[len(common) :][:MOST_DIFFS]
        self._add_diffs(with_diffs, load)
        unexplained = {at for pattern in patterns[FIRST_PATTERNS:] for at in pattern.members}
        return Grouping(self._functions, patterns, len(self._functions) - len(unexplained))

    def _group(self, edits: list[Edit], changes: Sequence[int], family: str = "") -> _Group:
        starts = self._starts
        functions = sum(starts[at + 1] - starts[at] for at in changes)
        bodies = len(set(map(self._identities.__getitem__, changes)))
        return _Group(edits, changes, functions, bodies, family)

    def _joined(self) -> list[_Group]:
        """Join the edits that always occur together."""
        together = defaultdict(list)
        for edit, tally in self._tallies.items():
            together[tally.changes.tobytes()].append(edit)
        return [self._group(edits, self._tallies[edits[0]].changes) for edits in together.values()]

    def _suspect_groups(self, ranking: "_Ranking", rare: list[_Group]) -> list[_Group]:
        """The hints and deviations that belong among the first rare patterns."""
        suspects = []
        for edit, change, evidence, gain in self._suspects:
            if edit not in self._tallies:
                group = self._group([edit], [change])
                group.gain = gain
                ranking.rank(group, [evidence], counted=False)
                suspects.append(group)
        listed: set[int] = set()
        first: list[_Group] = []
        for group in sorted(rare + suspects, key=_most_suspect_first):
            known = group.edits[0] in self._tallies
            # A function that is listed already will be looked at anyway.
            if known or (
                group.changes[0] not in listed and all(group.edits != g.edits for g in first)
            ):
                first.append(group)
                listed.update(group.changes)
            if len(first) == _FIRST_RARE:
                break
        return [group for group in first if group.edits[0] not in self._tallies]

    def _folded(self, groups: list[_Group], few: int, bodies: int) -> list[_Group]:
        """Fold as few groups into their families as it takes to fit the rest on one screen."""
        exceptions: list[_Group] = []
        ordinary: list[_Group] = []
        for group in groups:
            exceptional = group.bodies == 1 or (group.bodies <= few and group.evidence > 0)
            (exceptions if exceptional else ordinary).append(group)
        # If each function has a constant or a callee of its own, then none is an exception.
        sorts = Counter(sort for group in exceptions for sort in set(map(_sort, group.edits)))
        norms = {sort for sort, count in sorts.items() if sort[0] and count >= max(8, bodies / 20)}
        exceptions.sort(key=_most_suspect_first)
        kept: list[_Group] = []
        folded: list[_Group] = []
        for group in exceptions:
            normal = all(_sort(edit) in norms for edit in group.edits)
            fold = normal or (len(kept) >= MOST_RARE and _has_families(group))
            (folded if fold else kept).append(group)

        ordinary.sort(key=_commonest_first)
        kept += [group for group in ordinary if not _has_families(group)]
        foldable = [group for group in ordinary if _has_families(group)]
        # What happened to the code says more than the counts in the metadata that follow from it.
        foldable.sort(key=lambda group: group.edits[0].kind == "data")
        exact = len(foldable)
        if len(ordinary) > FIRST_PATTERNS:
            exact = self._room(foldable, kept, folded)
        families = defaultdict(list)
        for group in folded + foldable[exact:]:
            for edit in group.edits:
                families[edit.family].append(edit)
        for family, edits in families.items():
            changes = set(chain.from_iterable(self._tallies[edit].changes for edit in edits))
            kept.append(self._group(edits, sorted(changes), family if len(edits) > 1 else ""))
        return kept + foldable[:exact]

    def _room(self, foldable: list[_Group], kept: list[_Group], folded: list[_Group]) -> int:
        """How many of the commonest groups fit beside the families of the others."""
        notable = len(self._functions) / 100
        fixed = sum(group.functions >= notable and group.bodies > 1 for group in kept)
        sizes: Counter[str] = Counter()
        for group in chain(folded, foldable[FIRST_PATTERNS:]):
            sizes.update(dict.fromkeys((edit.family for edit in group.edits), group.functions))
        exact = min(len(foldable), FIRST_PATTERNS)
        while exact > _FEWEST_EXACT:
            if fixed + exact + sum(size >= notable for size in sizes.values()) <= FIRST_PATTERNS:
                break
            exact -= 1
            group = foldable[exact]
            sizes.update(dict.fromkeys((edit.family for edit in group.edits), group.functions))
        return exact

    def _pattern(self, group: _Group, rare: bool) -> FoundPattern:
        starts = self._starts
        changes = sorted(group.changes, key=self._sizes.__getitem__)
        members = [at for change in changes for at in range(starts[change], starts[change + 1])]
        edits = tuple(sorted(_digest(*edit) for edit in group.edits))
        if group.family:
            labels: Counter[str] = Counter()
            for edit in sorted(group.edits):
                labels[edit.label] += len(self._tallies[edit].changes)
            named = _listed(label for label, _ in labels.most_common() if label)
            name, title = _digest(group.family), f"{group.family}: {named}".removesuffix(": ")
        else:
            tallies = map(self._tallies.get, group.edits)
            exact = [
                edit._replace(title=tally.detail) if tally and tally.detail else edit
                for edit, tally in zip(group.edits, tallies, strict=True)
            ]
            name, title = _digest(*edits), _joint_title(exact)
        return FoundPattern(name, printable(title), group.edits[0].kind, rare, edits, members, "")

    def _add_diffs(
        self,
        listed: list[tuple[FoundPattern, _Group]],
        load: Callable[[int], tuple[Program, Program]],
    ) -> None:
        by_item = defaultdict(list)
        for pattern, group in listed:
            if group.edits[0] in self._described:
                pattern.diff = self._described[group.edits[0]]
            else:
                item, name = self._functions[pattern.members[0]]
                by_item[item].append((pattern, group, name))
        for item, wanted in by_item.items():
            old, new = load(item)
            names = {name for _, _, name in wanted}
            syntax = self._syntax(new.language)
            changes = list(changed_parts(list(paired(old, new)), syntax, names))
            for pattern, group, name in wanted:
                for found, pair, findings in changes:
                    if found == name and (
                        (places := _sightings(group, findings)) or not pattern.diff
                    ):
                        pattern.diff = excerpt(pair, places, syntax)


class _Ranking:
    """Works out how much a group looks like a mistake.

    A mistake is an edit that is rare, and of a rare sort, in code that otherwise matches, in a
    function to which little else that is uncommon happened.
    """

    def __init__(
        self, groups: list[_Group], tallies: dict[Edit, _Tally], suspects: Suspects, few: int
    ) -> None:
        self._tallies = tallies
        self._share_of = suspects.share_of
        self._hinted = dict(suspects.weights())
        self._uncommon: Counter[int] = Counter()
        self._sorts: defaultdict[tuple[str, str], float] = defaultdict(float)
        usual = max(few, max((group.bodies for group in groups), default=0) // 50)
        for group in groups:
            if group.bodies <= usual:
                self._uncommon.update(list(group.changes) * len(group.edits))
                for edit in group.edits:
                    self._sorts[_sort(edit)] += weight_of(tallies[edit].evidence)
        for edit, weight in self._hinted.items():
            self._sorts[_sort(edit)] += weight
        self._total = sum(self._sorts.values())

    def rank(self, group: _Group, evidence: list[float], counted: bool = True) -> None:
        """Set the group's surprise, and put its most surprising edit first.

        A hint or a deviation is not ``counted`` among the edits of its function.
        """
        others = min(map(self._uncommon.__getitem__, group.changes)) - counted
        ranked = []
        for edit, best in zip(group.edits, evidence, strict=True):
            # Other sightings count by how their evidence compares with this one's.
            weight = weight_of(max(best, 5.0))
            seen = self._hinted.get(edit, 0.0) / weight
            if counted:
                tally = self._tallies[edit]
                seen += group.bodies * tally.weight / len(tally.changes) / weight_of(best)
            similar = self._sorts[_sort(edit)] / weight if any(_sort(edit)) else 0.0
            # Mistakes strike all instructions alike, but a compiler's rewrites favour some opcodes.
            fair = self._share_of(edit.label) * self._total / weight if best and edit.label else 1.0
            surprise = (
                best
                - math.log2(max(seen, 1.0))
                - 0.5 * math.log2((max(similar, 1.0) + 0.3) / (fair + 0.3))
                - 0.3 * math.log2(1 + max(others, 0))
            )
            ranked.append((-surprise, -len(edit.title), edit, best))
        ranked.sort()
        group.edits = [edit for _, _, edit, _ in ranked]
        group.surprise, group.evidence = -ranked[0][0], ranked[0][3]


def _sightings(group: _Group, findings: Findings) -> list[Sighting]:
    if group.gain in findings.gained:
        return [Sighting(new=findings.gained[group.gain])]
    known = findings.hints | findings.edits
    return [known[edit] for edit in group.edits if edit in known]


def _most_suspect_first(group: _Group) -> tuple[float, Edit]:
    return -group.surprise, group.edits[0]


def _commonest_first(group: _Group) -> tuple[int, bool, int, Edit]:
    """At equal counts code comes first, since changes of data and metadata often follow from it."""
    return -group.functions, group.edits[0].kind == "data", -group.bodies, group.edits[0]


def _sort(edit: Edit) -> tuple[str, str]:
    return edit.family, edit.label


def _has_families(group: _Group) -> bool:
    return all(edit.family for edit in group.edits)


def _digest(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode(errors="surrogateescape")).hexdigest()[:12]


def _joint_title(edits: list[Edit]) -> str:
    """As in `Gains leave, pushq; loses addq`. The first edit is named first."""
    clauses: dict[tuple[str, str], list[str]] = {}
    for edit in edits:
        for start, end in _CLAUSES if edit.kind == "instructions" else ():
            if edit.title.startswith(start) and edit.title.endswith(end):
                name = edit.title.removeprefix(start).removesuffix(end)
                clauses.setdefault((start, end), []).append(name)
                break
        else:
            clauses[edit.title, ""] = []
    titles = (
        (start.lower() if at and names else start) + _listed(names) + end
        for at, ((start, end), names) in enumerate(clauses.items())
    )
    return _listed(titles, "; ")


def _listed(titles: Iterable[str], separator: str = ", ") -> str:
    """As many of the titles as fit on a line."""
    shown = list(titles)
    length = 0
    for count, title in enumerate(shown):
        length += len(title) + len(separator)
        if count and (length > _TITLE_LENGTH or count >= 5):
            return separator.join([*shown[:count], f"+{len(shown) - count:,} more"])
    return separator.join(shown)
