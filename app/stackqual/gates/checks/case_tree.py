"""The tree after a suite's run, where its harness left logs and its programs can be asked."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from stackqual.gates.checks.case_files import tree_files
from stackqual.gates.checks.cases import MAX_BYTES, ReportError
from stackqual.gates.files import regular_size

_HARNESS_LOG = re.compile(r"(?:^|/)(?:meson-logs/|Testing/Temporary/LastTest)[^/]*$")
_COLOUR = re.compile(r"\x1b(?:\[[0-9;]*[A-Za-z]|\(B)")
_CPP_TEST = re.compile(r"test.*\.(?:c|cc|cpp|cxx|cu|hip|mm|h|hh|hpp|inc)$", re.IGNORECASE)
_DEFINITION = re.compile(rb"TEST(?:_[A-Z_]{1,30})?\s*\(\s*(\w+)\s*,\s*(\w+)\s*\)")
_SCRIPT_TEST = re.compile(
    r"(?:test|spec|(?:^|/)t/).*\.(?:c|cc|cpp|t|sh|bats|[cm]?js|ts|py|pl|lua)$"
)
_QUOTED = re.compile(rb"\"([^\"\n]{1,500})\"|'([^'\n]{1,500})'")
_MAX_SOURCE = 16 << 20


def plain(text: str) -> str:
    return _COLOUR.sub("", text).replace("\r\n", "\n")


def text_of(path: Path) -> str:
    """Empty unless it is a plain file."""
    size = regular_size(path) or 0
    if size > MAX_BYTES:
        raise ReportError(f"{path.name} holds more than {MAX_BYTES >> 20} MiB; split the gate")
    return plain(path.read_bytes().decode("utf-8-sig", "replace")) if size else ""


def harness_logs(root: Path, paths: Iterable[str]) -> dict[str, int]:
    """The logs of CTest and Meson, each with the time at which it was written."""
    return {path: (root / path).lstat().st_mtime_ns for path in filter(_HARNESS_LOG.search, paths)}


@dataclass
class Tree:
    root: Path
    inside: str
    """The root as the suite saw it."""
    old_logs: Mapping[str, int] = field(default_factory=dict)
    ask: Callable[[Sequence[str], str], str] = lambda argv, folder: ""
    """What a command prints when it is run in a folder."""

    @cached_property
    def paths(self) -> set[str]:
        return set(tree_files(self.root))

    @cached_property
    def new_logs(self) -> list[str]:
        """A log that was committed, or left by the build, tells nothing of this run."""
        logs = harness_logs(self.root, self.paths)
        return sorted(path for path, time in logs.items() if self.old_logs.get(path) != time)

    def text(self, path: str) -> str:
        """The path comes from a suite's output, so only a listed file is opened."""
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
        """The test sources that hold each string literal."""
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
        """Its script, or the source that it is named after.

        A program that is given arguments may be the tool under test, so its source is not taken.
        """
        if len(command) == 1 and self.is_compiled(command[0]):
            return self.hint_at(self._test_sources.get(PurePosixPath(command[0]).name, set()))
        script = self.relative(command[-1]) if len(command) in (1, 2) else None
        return (command[-1],) if script and "test" in script.lower() else ()

    def hint_at(self, files: set[str]) -> tuple[str, ...]:
        """A wrong file would excuse a test that vanished, so there is none if two fit."""
        return (f"{self.inside}/{min(files)}",) if len(files) == 1 else ()

    def _sources(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, bytes]]:
        for path in filter(pattern.search, self.paths):
            if (
                "node_modules/" not in path
                and 0 < (regular_size(self.root / path) or 0) <= _MAX_SOURCE
            ):
                yield path, (self.root / path).read_bytes()
