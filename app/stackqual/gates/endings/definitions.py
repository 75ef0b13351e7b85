"""The tests that a tree's sources define and that a report leaves out.

A command may leave tests out on purpose, so this is asked only of a run that looks cut short.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import Case, State, own_name
from stackqual.gates.files import regular_size

_LANGUAGES = [
    (re.compile(path), re.compile(definition, re.MULTILINE))
    for path, definition in (
        (r"(?:^|/)test\w*\.py$|_tests?\.py$", r"^[ \t]*(?:async )?def (test\w*)"),
        (r"_test\.go$", r"^func (Test(?!Main\b)\w*)\("),
        (
            r"(?i:test|spec).*\.(?:c|cc|cpp|cxx|cu|hip)$",
            r"^[ \t]*(?:(?:TYPED_)?TEST(?:_F)?|(?:\w+_)?TEST_CASE|SCENARIO|RUN_TEST|START_TEST)\s*"
            r"\(\s*(\"[^\"\n]+\"(?!\s*(?:,\s*\"[^\"\n]*\[[.!]|\* doctest::skip))|\w+(?:, *\w+)?)",
        ),
        (
            r"(?i:test|spec).*\.(?:[cm]?[jt]sx?|rb)$",
            r"(?<![\w.])(?:it|test)[ (]\s*(\"[^\"\n#]+\"|'[^'\n]+'|`[^`\n$]+`)\s*(?:,|do\b)",
        ),
        (r"(?:Tests?|IT|TestCase)\.(?:java|kt)$", r"@Test\b[^@{;]{0,200}?(?:void|fun) (\w+)"),
        (r"Test\.php$", r"^\s*public function (test\w*)"),
        (r"\.bats$", r"^@test (\"[^\"\n$]+\"|'[^'\n]+')"),
    )
]
_FOREIGN = re.compile(
    r"(?:^|/)(?:\.[^/]+|node_modules|site-packages|third[-_]?party|vendor|_deps|extern(?:al)?"
    r"|subprojects|testdata|fixtures)/"
)
_NOT_ALWAYS_RUN = re.compile(r"^//go:build|^(?:public )?abstract class|@DisplayName", re.MULTILINE)
_HELPER = re.compile(r"(?i)^[._]|lib|util|common|helper|run|setup|conf|readme|makefile")
_WORD = re.compile(r"\w+")
_MAX_SOURCE = 4 << 20


class Definitions:
    def __init__(
        self, cases: Sequence[Case], files: Sequence[str | None], paths: Sequence[str], tree: Tree
    ) -> None:
        self._cases, self._tree = cases, tree
        self._paths = [path for path in paths if not _FOREIGN.search(path)]
        self._words = {word for case in cases for word in _WORD.findall(case.name)}
        self._by_file = defaultdict(list)
        for case, file in zip(cases, files, strict=True):
            self._by_file[file].append(case)

    def unreported(self, *, anywhere: bool) -> list[str] | None:
        """Those beside the reported tests, or ``anywhere``. None if no reported test is found."""
        left, found = list[str](), False
        for reported, missing in (*self._by_language(), self._scripts()):
            found |= bool(reported)
            top = "" if anywhere else _common_folder(reported)
            left += [n for n in missing if reported and (not top or n.startswith(f"{top}/"))]
        return left if found else None

    def _by_language(self) -> Iterator[tuple[list[str], list[str]]]:
        for is_source, definition in _LANGUAGES:
            paths = sorted(filter(is_source.search, self._paths))
            placed = None not in self._by_file and any(path in self._by_file for path in paths)
            reported, missing = [], []
            for path in paths:
                cases = self._by_file.get(path, [])
                words = {word for case in cases for word in _WORD.findall(case.name)}
                names = self._defined(path, definition)
                known = words if placed else self._words
                left = [name for name in names if not known.issuperset(_WORD.findall(name))]
                if cases or len(left) < len(names):
                    reported.append(path)
                # A module that skips itself is reported as one test.
                if not cases or any(case.state is not State.SKIPPED for case in cases):
                    missing += [f"{path}: {name}" for name in left]
            yield reported, missing

    def _defined(self, path: str, definition: re.Pattern[str]) -> list[str]:
        size = regular_size(self._tree.root / path) or 0
        source = self._tree.text(path) if size <= _MAX_SOURCE else ""
        return [] if _NOT_ALWAYS_RUN.search(source) else definition.findall(source)

    def _scripts(self) -> tuple[list[str], list[str]]:
        """Where each test is a file, the files like them that come later in their folder."""
        names = {own_name(case.name) for case in self._cases}
        kinds = defaultdict(list)
        for path in self._paths:
            folder, base = posixpath.split(path)
            kinds[folder, posixpath.splitext(base)[1]].append(base)
        reported, missing = list[str](), list[str]()
        for (folder, suffix), bases in kinds.items():
            listed = {base for base in bases if {base, base.removesuffix(suffix)} & names}
            if 2 * len(listed) <= len(names):
                continue
            are_tests = all(base.startswith("test") for base in listed)
            last = max(listed)
            reported += [posixpath.join(folder, base) for base in listed]
            missing += [
                posixpath.join(folder, base)
                for base in sorted(bases)
                if base > last
                and (base.startswith("test") if are_tests else folder and not _HELPER.search(base))
            ]
        return reported, missing


def _common_folder(paths: Sequence[str]) -> str:
    return posixpath.commonpath([*map(posixpath.dirname, paths)]) if paths else ""
