"""Gives the parsers access to the tree after a run, and finds each test's source file.

A wrong file could excuse a test that disappeared, so a test gets a file only if that is certain.
"""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from stackqual.gates.files import regular_size
from stackqual.gates.formats.test_reports.cases import (
    MAX_BYTES,
    Case,
    ReportError,
    Results,
    function_of,
)

_HARNESS_LOG = re.compile(r"(?:^|/)(?:meson-logs/|Testing/Temporary/LastTest)[^/]*$")
_COLOUR = re.compile(r"\x1b(?:\[[0-9;]*[A-Za-z]|\(B)")
_CPP_TEST = re.compile(r"test.*\.(?:c|cc|cpp|cxx|cu|hip|mm|h|hh|hpp|inc)$", re.IGNORECASE)
_DEFINITION = re.compile(rb"TEST(?:_[A-Z_]{1,30})?\s*\(\s*(\w+)\s*,\s*(\w+)\s*\)")
_SCRIPT_TEST = re.compile(
    r"(?:test|spec|(?:^|/)t/).*\.(?:c|cc|cpp|t|sh|bats|[cm]?js|ts|py|pl|lua)$"
)
_QUOTED = re.compile(rb"\"([^\"\n]{1,500})\"|'([^'\n]{1,500})'")
_MAX_SOURCE = 16 << 20

_TEST_MODULE = re.compile(r"(?:^|/)test_\w*\.py$|_test\.py$", re.ASCII)
_TEST_FUNCTION = re.compile(r"^[ \t]*(?:async )?def (test\w*)", re.MULTILINE)


@dataclass
class Tree:
    """The tree in which a suite ran."""

    root: Path
    inside: str
    """The path of the root as the suite saw it, inside the sandbox."""
    old_logs: Mapping[str, int] = field(default_factory=dict)
    ask: Callable[[Sequence[str], str], str] = lambda argv, folder: ""
    """Runs a command in a folder, and returns its output."""

    @cached_property
    def paths(self) -> set[str]:
        return set(tree_files(self.root))

    @cached_property
    def new_logs(self) -> list[str]:
        """The harness logs that this run wrote, and not those that were there before it."""
        logs = harness_logs(self.root, self.paths)
        return sorted(path for path, time in logs.items() if self.old_logs.get(path) != time)

    def text(self, path: str) -> str:
        """Returns a file's text.

        The path may come from a suite's output, so it must be in ``paths``.
        """
        return text_of(self.root / path) if path in self.paths else ""

    def relative(self, path: str) -> str | None:
        inside = f"{path}/".startswith(f"{self.inside}/")
        return path[len(self.inside) + 1 :] if inside else None

    def is_compiled(self, program: str) -> bool:
        path = self.relative(program)
        if path not in self.paths or not regular_size(self.root / path):
            return False
        with (self.root / path).open("rb") as file:
            return file.read(4) == b"\x7fELF"

    @cached_property
    def googletest_files(self) -> dict[str, set[str]]:
        """The files that define each ``Suite.Name`` and each ``Suite``."""
        found: dict[str, set[str]] = {}
        for path, source in self._sources(_CPP_TEST):
            for suite, name in _DEFINITION.findall(source):
                for key in (suite, b"%b.%b" % (suite, name)):
                    found.setdefault(key.decode(), set()).add(path)
        return found

    @cached_property
    def quoting_files(self) -> dict[str, set[str]]:
        """The test sources that contain each string literal."""
        found: dict[str, set[str]] = {}
        for path, source in self._sources(_SCRIPT_TEST):
            for double, single in _QUOTED.findall(source):
                found.setdefault((double or single).decode(errors="replace"), set()).add(path)
        return found

    @cached_property
    def _test_sources(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for path in filter(_CPP_TEST.search, self.paths):
            if not PurePosixPath(path).suffix.startswith((".h", ".inc")):
                found.setdefault(PurePosixPath(path).stem, set()).add(path)
        return found

    def hint_for_program(self, command: Sequence[str]) -> tuple[str, ...]:
        """Returns a file hint for a test program: its script, or the source that it is named after.

        A program that is given arguments may be the tool under test, so its source does not count.
        """
        if len(command) == 1 and self.is_compiled(command[0]):
            return self.hint_at(self._test_sources.get(PurePosixPath(command[0]).name, set()))
        script = self.relative(command[-1]) if len(command) in (1, 2) else None
        return (command[-1],) if script and "test" in script.lower() else ()

    def hint_at(self, files: set[str]) -> tuple[str, ...]:
        """Returns a hint if there is exactly one file, and no hint otherwise."""
        return (f"{self.inside}/{min(files)}",) if len(files) == 1 else ()

    def _sources(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, bytes]]:
        for path in filter(pattern.search, self.paths):
            if (
                "node_modules/" not in path
                and 0 < (regular_size(self.root / path) or 0) <= _MAX_SOURCE
            ):
                yield path, (self.root / path).read_bytes()


def plain(text: str) -> str:
    """Removes colour codes and carriage returns."""
    return _COLOUR.sub("", text).replace("\r\n", "\n")


def text_of(path: Path) -> str:
    """Returns a file's text without colours, or an empty string if it is not a regular file."""
    size = regular_size(path) or 0
    if size > MAX_BYTES:
        raise ReportError(f"{path.name} holds more than {MAX_BYTES >> 20} MiB; split the gate")
    return plain(path.read_bytes().decode("utf-8-sig", "replace")) if size else ""


def harness_logs(root: Path, paths: Iterable[str]) -> dict[str, int]:
    """Maps the logs of CTest and Meson to their modification times."""
    return {path: (root / path).lstat().st_mtime_ns for path in filter(_HARNESS_LOG.search, paths)}


def tree_files(tree: Path) -> list[str]:
    """Lists a tree's files. It does not follow links to folders, which may lead out of the tree."""
    start = len(str(tree)) + 1
    return [f"{folder}/{name}"[start:] for folder, _, names in os.walk(tree) for name in names]


def dormant(results: Results, paths: Iterable[str], tree: Path) -> set[str]:
    """Returns the Python tests that were deselected or not collected, which reports omit."""
    reported = {file for file in results.files.values() if file.endswith(".py")}
    defined = {
        f"{path}::{function}"
        for path in reported.union(filter(_TEST_MODULE.search, paths))
        if 0 < (regular_size(tree / path) or 0) <= _MAX_SOURCE
        for function in _TEST_FUNCTION.findall((tree / path).read_text("utf-8-sig", "replace"))
    }
    return defined - {function_of(name, file) for name, file in results.files.items()}


def files_of(cases: Sequence[Case], paths: Iterable[str], tree: str) -> list[str | None]:
    """Returns the source file of each case, or None where it is not known.

    Reports give paths relative to a suite's root. That root is taken to be the folder that contains
    the most of those paths.
    """
    endings: dict[str, list[str]] = defaultdict(list)
    keys = {(case.suite, case.hints) for case in cases}
    hinted = {hint: posixpath.normpath(hint) for _, hints in keys for hint in hints}
    hinted_paths = set(hinted.values())
    for path in paths:
        parts = path.split("/")
        for ending in (f"{tree}/{path}", *("/".join(parts[n:]) for n in range(len(parts)))):
            if ending in hinted_paths:
                endings[ending].append(path)

    def places(hints: tuple[str, ...]) -> dict[str, str]:
        """Maps each root that the hints could imply to the matching file."""
        for ending in map(hinted.__getitem__, hints):
            if ending in endings:
                return {path[: -len(ending)]: path for path in endings[ending]}
        return {}

    found = {key: places(key[1]) for key in keys}
    votes = Counter((suite, root) for (suite, _), roots in found.items() for root in roots)
    most: dict[str, int] = defaultdict(int)
    for (suite, _), number in votes.items():
        most[suite] = max(most[suite], number)

    def choose(suite: str, roots: dict[str, str]) -> str | None:
        best = [path for root, path in roots.items() if votes[suite, root] == most[suite]]
        return best[0] if len(best) == 1 else None

    chosen = {key: choose(key[0], roots) for key, roots in found.items()}
    return [chosen[case.suite, case.hints] for case in cases]
