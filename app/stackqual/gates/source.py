"""The ``source`` kind: checks whitespace and patterns in a pull's own change.

It reads the files from git, so nothing is checked out or built.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, StrictBool, model_validator

from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.observations import Observation, Status, Transition
from stackqual.core.patterns import MULTILINE, Searcher, check_path, path_matcher
from stackqual.core.policy import POLICY_FILE, Gate, Stage
from stackqual.core.policy_fields import Globs, Regex, Table, Word
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import ItemCounts, ItemReport
from stackqual.core.sources import FileEdit, Sources, printable
from stackqual.core.text import counted, listed
from stackqual.gates.confirmation import pending_result
from stackqual.gates.kind import GateKind, KindDescription
from stackqual.gates.task import TaskContext

# With these constructs, a regex may match a single line but not the text that contains it.
_SEES_PAST_A_LINE = re.compile(r"\\[AZ]|\(\?(<?!|>|\w*-)|[*+?}]\+")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_WIDE = {
    codecs.BOM_UTF32_LE: "utf-32",  # This comes first because it starts with UTF-16's mark.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_MOST_LISTED, _WIDTH = 100, 160
_FOR_COMMANDS = (
    *("build", "fingerprint", "infrastructure", "memory"),
    *("disk", "network", "output_limit", "processes", "sanitizers", "timeout"),
)


def _one_line(pattern: str) -> str:
    if re.search(r"\n|\\n", re.sub(r"\\[^n]|\[.*?\]", "", pattern)):
        raise ValueError("contains a line break, but is matched against one line at a time")
    return pattern


def _relative_to_root(path: str) -> str:
    return check_path(path).removeprefix("./").removeprefix("/")


_LineRegex = Annotated[Regex, AfterValidator(_one_line)]


class Pattern(Table):
    """A rule for the lines that a pull adds."""

    never: _LineRegex | None = None
    """A regex that no added line may match."""
    once: _LineRegex | None = None
    """A regex that may match in only one file. A pull fails if it raises the number of matching
    files above one.
    """
    file: Annotated[Word, AfterValidator(_relative_to_root)] | None = None
    """With `once`: the file in which the regex may match. To rename that file, change the target's
    policy first.
    """
    paths: Globs | None = None
    """The files to search, in place of the gate's `paths`. If no file matches, the gate is
    `no_evidence`.
    """
    reason: Word | None = None
    """Advice that is shown as the next step when the rule is broken."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.never is None) == (self.once is None):
            raise ValueError("needs either never = 'regex' or once = 'regex'")
        if self.file and self.never:
            raise ValueError("has file, which goes with once; limit never with paths")
        return self

    @property
    def title(self) -> str:
        return f"never '{self.never}'" if self.never else f"once '{self.once}'"


@dataclass(frozen=True, slots=True)
class _PatternViolation:
    path: str
    line: int
    text: bytes
    what: str


class SourceGate(GateKind):
    """Passes when the pull's own change has no whitespace error and follows the `patterns`."""

    about: ClassVar[KindDescription] = KindDescription(
        "Source",
        "The pull's own change breaks none of the gate's source rules.",
        items_are_lines=True,
    )
    unused_keys: ClassVar[frozenset[str]] = frozenset(_FOR_COMMANDS)
    unkeyed: ClassVar[frozenset[str]] = Gate.unkeyed - {"paths"}
    needs_tree: ClassVar[bool] = False

    stage: Stage = "focused"
    whitespace: StrictBool = True
    """Whether to look for the whitespace errors that `git diff --check` finds."""
    patterns: tuple[Pattern, ...] = ()
    """Rules for the lines that a pull adds."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not self.whitespace and not self.patterns:
            raise ValueError("checks nothing; give it patterns, or leave whitespace on")
        return self

    def execute(self, recipe: GateRecipe, task: Task, context: TaskContext) -> Observation:
        return self.inspect(context.sources(), context.folder, **recipe.given)

    def inspect(
        self, sources: Sources, scratch: Path, target: str, baseline: str, candidate: str
    ) -> Observation:
        change, rules = _ChangedText(sources, baseline, candidate), []
        if self.whitespace:
            found = self._whitespace(sources, scratch, target, baseline, candidate)
            rules.append(_rule_detail("whitespace", self.paths, None, found))
        for pattern in self.patterns:
            paths = pattern.paths or self.paths
            covers, search = (
                _path_filter(paths),
                change.forbidden if pattern.never else change.repeated,
            )
            rule = _rule_detail(pattern.title, paths, pattern.reason, search(pattern, covers))
            rules.append(rule | {"covers_nothing": not any(map(covers, sources.paths(candidate)))})
        binary = [printable(path) for path in sorted(change.binary)]
        return Observation(
            Status.WRONG if any(rule["violations_total"] for rule in rules) else Status.OK,
            detail={"rules": rules, "binary": binary[:_MOST_LISTED], "binary_total": len(binary)},
        )

    def _whitespace(
        self, sources: Sources, scratch: Path, target: str, baseline: str, candidate: str
    ) -> Iterator[_PatternViolation]:
        covers = path_matcher(self.paths or ("**",))
        complaints = sources.whitespace(baseline, candidate, target, scratch)
        for path, about_it in groupby(complaints, lambda complaint: complaint.path):
            for _, content in sources.contents(candidate, [path] if covers(path) else []):
                lines = content.split(b"\n")
                for complaint in about_it:
                    text = lines[complaint.line - 1]
                    hint = " (a carriage return)" if text.endswith(b"\r") else ""
                    what = complaint.what.replace("whitespace", f"whitespace{hint}")
                    yield _PatternViolation(path, complaint.line, text, what)

    def assess(self, context: GateContext) -> GateResult:
        """Judge a single run.

        The same trees always give the same violations, so nothing is rerun.
        """
        stack = context.stack
        assert stack.baseline is not None
        assert stack.candidate is not None
        sides = {"baseline": stack.baseline.tree, "candidate": stack.candidate.tree}
        recipe = context.recipe(context.candidate, given={"target": stack.base, **sides})
        runs = context.ledger.gather(recipe)
        if waiting := pending_result(context, runs):
            return waiting
        detail = dict(runs.whole[-1].detail)
        rules = detail["rules"]
        reasons = [reason for rule in rules for reason in _reasons(context, rule)]
        total = sum(rule["violations_total"] for rule in rules)
        summary = f"{counted(total, 'violation') if total else 'No violation'} of "
        summary += f"{counted(len(rules), 'rule')}."
        if detail["binary"]:
            summary += f" Not searched: {counted(detail['binary_total'], 'binary file')}."
        items = [_item(violation) for rule in rules for violation in rule["violations"]]
        counts = ItemCounts(total=total, regressed=total)
        return GateResult(outcome_of(reasons), summary, reasons, counts, items=items, detail=detail)


class LineMatcher:
    """Finds the lines that one pattern matches."""

    def __init__(self, pattern: Pattern) -> None:
        regex = pattern.never or pattern.once or ""
        self._sees_past = bool(_SEES_PAST_A_LINE.search(regex))
        self._searcher = Searcher(regex.encode(), MULTILINE)

    def matches(self, line: bytes) -> bool:
        return self._searcher.search(line) is not None

    def may_match(self, text: bytes) -> bool:
        """Whether any line could match. This is many times faster than trying each line."""
        return self._sees_past or self._searcher.may_match(text)

    def first_in(self, text: bytes | None) -> tuple[int, bytes] | None:
        """The number and the text of the first matching line."""
        if text is None or not self.may_match(text):
            return None
        return next((n for n in enumerate(text.split(b"\n"), 1) if self.matches(n[1])), None)


class _ChangedText:
    """Searches the text of a pull's own change.

    Git attributes are not consulted, so a pull cannot use them to hide a file.
    """

    def __init__(self, sources: Sources, baseline: str, candidate: str) -> None:
        self._sources, self._baseline, self._candidate = sources, baseline, candidate
        self.edits = sources.edits(baseline, candidate)
        self.binary: set[str] = set()
        """The binary files, which were not searched."""

    def forbidden(
        self, pattern: Pattern, covers: Callable[[str | None], bool]
    ) -> Iterator[_PatternViolation]:
        """Yield the added lines that match a ``never`` pattern."""
        what, found = f"'{pattern.never}' is forbidden", LineMatcher(pattern)
        for edit, before, after in self._texts(covers):
            if edit.new is None or after is None or not found.may_match(after):
                continue
            lines = after.split(b"\n")
            # A last line that gains its line break is not new.
            ended = (text.removesuffix(b"\n") + b"\n" for text in (before or b"", after))
            added = self._sources.added_lines(*ended) if before else [range(1, len(lines) + 1)]
            for number in chain.from_iterable(added):
                if found.matches(lines[number - 1]):
                    yield _PatternViolation(edit.new, number, lines[number - 1], what)

    def repeated(
        self, pattern: Pattern, covers: Callable[[str | None], bool]
    ) -> Iterator[_PatternViolation]:
        """Yield the files that newly match a ``once`` pattern.

        A pull is blamed only if it raises the number of offending files.
        """
        matched_before: set[str | None] = set()
        matching: dict[str, tuple[int, bytes]] = {}
        new, found = [], LineMatcher(pattern)
        for edit, before, after in self._texts(covers):
            if edit.old != pattern.file and found.first_in(before):
                matched_before.add(edit.old)
            if edit.new and edit.new != pattern.file and (first := found.first_in(after)):
                matching[edit.new] = first
                new += [] if edit.old in matched_before else [edit.new]
        if len(matching) <= len(matched_before):
            return
        if pattern.file is None:
            changed = {edit.new for edit in self.edits}
            rest = (p for p in self._sources.paths(self._candidate) if p not in changed)
            matching |= self._first_matches(found, filter(covers, rest))
            if len(matching) == 1:
                return
        places = {path: f"{printable(path)}:{line}" for path, (line, _) in matching.items()}
        for path in new:
            others = listed((place for other, place in places.items() if other != path), 3)
            where = f"belongs in {pattern.file}" if pattern.file else f"is also in {others}"
            yield _PatternViolation(path, *matching[path], f"'{pattern.once}' {where}")

    def _first_matches(
        self, found: LineMatcher, paths: Iterable[str]
    ) -> dict[str, tuple[int, bytes]]:
        return {
            path: first
            for path, content in self._sources.contents(self._candidate, paths)
            if not _is_binary(content) and (first := found.first_in(_as_utf8(content)))
        }

    def _texts(
        self, covers: Callable[[str | None], bool]
    ) -> Iterator[tuple[FileEdit, bytes | None, bytes | None]]:
        """Yield each edit with the file's text before and after, where the pattern covers it.

        A file that moves into the pattern's paths has no text before, so all its lines are new.
        """
        for edit in self.edits:
            before = self._read(self._baseline, edit.old) if covers(edit.old) else None
            after = self._read(self._candidate, edit.new) if covers(edit.new) else None
            if before and _is_binary(before):
                before = None
            # A file that was text is still searched, so that adding a NUL cannot hide it.
            if edit.new and after and before is None and _is_binary(after):
                self.binary.add(edit.new)
                after = None
            yield edit, before and _as_utf8(before), after and _as_utf8(after)

    def _read(self, tree: str, path: str | None) -> bytes | None:
        return next(self._sources.contents(tree, [path]))[1] if path else None


def _path_filter(patterns: tuple[str, ...] | None) -> Callable[[str | None], bool]:
    """Return a test of whether a path is to be searched.

    The policy file contains the patterns themselves, so it is searched only if it is named exactly.
    """
    matches = path_matcher(patterns or ("**",))
    left_out = {None, POLICY_FILE}.difference(patterns or ())
    return lambda path: path not in left_out and matches(path or "")


def _is_binary(content: bytes) -> bool:
    """Whether a file is binary.

    Git only looks for a NUL near the start. That is not enough here, because compilers accept a
    stray NUL in a comment.
    """
    start = content[:8000]
    if b"\0" not in start or start.startswith(tuple(_WIDE)):
        return False
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return True
    return len(_CONTROL.findall(start)) > len(start) / 10


def _as_utf8(content: bytes) -> bytes:
    """The text in UTF-8, with LF line endings and no byte order mark."""
    if wide := next((name for mark, name in _WIDE.items() if content.startswith(mark)), None):
        content = content.decode(wide, errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _rule_detail(
    title: str,
    paths: tuple[str, ...] | None,
    reason: str | None,
    found: Iterable[_PatternViolation],
) -> dict[str, Any]:
    violations: list[dict[str, Any]] = []
    total = 0
    for violation in found:
        total += 1
        if total <= _MOST_LISTED:
            text = printable(violation.text[:_WIDTH]) + "..." * (len(violation.text) > _WIDTH)
            place = {"path": printable(violation.path), "line": violation.line}
            violations.append(place | {"what": violation.what, "text": text})
    about = {"name": title, "paths": list(paths or ()), "reason": reason}
    return about | {"covers_nothing": False, "violations_total": total, "violations": violations}


def _place(violation: dict[str, Any]) -> str:
    return f"{violation['path']}:{violation['line']}"


def _item(violation: dict[str, Any]) -> ItemReport:
    message = ": ".join(filter(None, [violation["what"], violation["text"].strip()]))
    return ItemReport(
        path=_place(violation),
        transition=Transition.REGRESSED,
        message=message,
        baseline=(Observation(Status.OK),),
        candidate=(Observation(Status.WRONG, message),),
    )


def _reasons(context: GateContext, rule: dict[str, Any]) -> Iterator[Reason]:
    if rule["covers_nothing"]:
        yield context.reason(
            Code.NO_EVIDENCE,
            f"Gate {context.name} has no file for {rule['name']}: "
            f"nothing matches {listed(rule['paths'] or ['**'], last='or')}.",
            "Correct the pattern's paths in the target's policy.",
        )
    if violations := rule["violations"]:
        others = rule["violations_total"] - 1
        more = f" and {others:,} more" if others else ""
        message = (
            f"Gate {context.name} fails at {_place(violations[0])}{more}: {violations[0]['what']}."
        )
        reason = context.reason(
            Code.GATE_FAILED, message, rule["reason"] or "Fix the lines and push."
        )
        files = tuple(dict.fromkeys(violation["path"] for violation in violations))
        yield reason.model_copy(update={"files": files})
