"""Sorts a pull's files, by their paths, into tests, mixed files and product code."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from posixpath import basename, dirname, splitext

from stackqual.core.stack import Change, every_file

C_FAMILY = frozenset({".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".m", ".mm", ".h", ".hh", ".hpp"})
_INLINE_TESTS = C_FAMILY | {".py", ".rs", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx"}
"""The suffixes of the languages that allow tests in the file that they test."""
SOURCES = _INLINE_TESTS | {".go", ".java", ".kt", ".scala", ".cs", ".rb", ".swift", ".zig", ".inc"}
PROGRAMS = SOURCES | {".sh", ".bash", ".pl", ".pm", ".lua", ".php", ".f90", ".f", ".s", ".td"}

_FOLDER = re.compile(
    r"(?:[\w.]+[-_])?(?:unit|self|regression|integration)?(?:tests|testsuite|testcases)(?:[-_]\w+)?"
    r"|(?:unit|self)?test|test[-_]?(?:data|suite|cases|files|inputs|vectors)"
    r"|__(?:tests|snapshots|mocks|fixtures)__",
    re.IGNORECASE,
)
_AMBIGUOUS_FOLDER = re.compile(r"t|testing|specs?|e2e|regress(?:ions?)?|fixtures|goldens?", re.I)
"""Folder names that products also use, as NumPy does with ``numpy/testing``."""
_NAME = re.compile(
    r"(?i:(?:run[-_]?|unit[-_]?|self[-_]?)?tests?(?:[-_.\d].*)?|.*[-_.](?:unit)?tests?(?:\..*)?"
    r"|.*[._]spec\.\w+|.*\.(?:snap|bats)|.*\.t|conftest\.py|\.?pytest\.(?:ini|toml)|lit\..*cfg.*"
    r"|(?:jest|vitest)\.config\.\w+|nextest\.toml|test(?:utils?|helpers?|lib)\.\w+)"
    r"|\w*[a-z\d]Tests?\.\w+|[Tt]est[A-Z]\w*\.\w+"
)
_RUNNER = re.compile(r"(?:run[-_]?)?(?:checks?|verify|suite|harness|smoke|qa)(?:\.\w+)?", re.I)
"""A script with such a name contains tests, if the gate's command runs it."""
_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|.*\.cmake|meson\.build|(?:GNU)?[Mm]akefile(?:\.\w+)?|.*\.(?:mk|am)"
    r"|Cargo\.toml|pyproject\.toml|setup\.cfg|tox\.ini"
)
_FOREIGN = re.compile(r"(?:^|/)(?:third[-_]?party|3rdparty|vendor|node_modules|\.github)/", re.I)

OLD = "stackqual_old_"
"""The prefix under which the old version of a documentation example runs beside the new one."""
_MARK = re.compile(rf"(?:__test__\.)?{OLD}\d+_")


@dataclass(frozen=True)
class SortedChanges:
    """The changed files that matter to the old tests, as the fields of a ``RestoreRecipe``."""

    tests: tuple[str, ...]
    mixed: tuple[str, ...]
    command: str = ""


class Names:
    """Recognises the words of a build file or a script that name tests or product files."""

    def __init__(self, tests: Iterable[str], code: Iterable[str], moved: Iterable[str]) -> None:
        """``moved`` are the product's files that the pull adds or deletes."""
        self.tests = _names(tests) - _names(code) - {"", "main", "Makefile", "meson.build"}
        self._moved = _names(path for path in moved if suffix_of(path) in SOURCES)

    def is_test(self, word: str) -> bool:
        """Whether a word is a test's file, or is named after one and after no product file."""
        path = word.removeprefix("./").lstrip("/")
        return basename(path) in self.tests or ("/" in path and looks_like_test(path))

    def is_moved_code(self, word: str) -> bool:
        stem, dot, _ = basename(word).partition(".")
        return bool(dot) and stem in self._moved and not self.is_test(word)


def sort_changes(changes: Iterable[Change], reported: Set[str], scripts: Set[str]) -> SortedChanges:
    """Sorts the changed files.

    ``reported`` are the files of the suite's tests, and ``scripts`` the paths in the gate's
    command.
    """
    changes = list(changes)
    near = {folder for change in every_file(changes) for folder in _folders(change.path)}
    places = {path.rpartition("/")[0] for path in reported}
    test_folders = {folder for place in places for folder in _folders(f"{place}/")}
    # A folder of tests that are not programs, such as lit's tests, also contains their data.
    of_data = {
        dirname(path)
        for path in reported
        if path.rpartition("/")[0] in near
        and suffix_of(path) not in _INLINE_TESTS
        and not _NAME.fullmatch(basename(path))
    }
    has_modules = any(path.endswith(".py") for path in reported)

    def is_test(path: str) -> bool:
        if _NAME.fullmatch(basename(path)) or (
            path in reported and suffix_of(path) not in _INLINE_TESTS
        ):
            return True
        if path in scripts and _RUNNER.fullmatch(basename(path)):
            return True
        for folder in _folders(path):
            name, is_top = basename(folder), "/" not in folder
            # A package may offer helpers for its users' tests, as Django does in django/test.
            is_offered = name == "test" and has_modules and path.endswith(".py")
            if _AMBIGUOUS_FOLDER.fullmatch(name) or is_offered:
                if is_top or folder in test_folders:
                    return True
            elif _FOLDER.fullmatch(name):
                return True
        is_data = suffix_of(path) not in PROGRAMS and not is_build_file(path)
        return is_data and not of_data.isdisjoint(_folders(path))

    tests, mixed = [], []
    for change in changes:
        for one in (change, *change.inside):
            # A vendored project's tests are not part of this suite, and must match their own code.
            is_foreign = _FOREIGN.search(one.path) or (
                one is not change and not is_test(f"{change.path}/")
            )
            if is_foreign and dirname(one.path) not in test_folders:
                continue
            if is_test(one.path):
                tests.append(one.path)
            elif (
                is_build_file(one.path)
                or one.path.endswith(".rs")
                or one.path in reported
                or (one.path in scripts and suffix_of(one.path) in ("", ".sh", ".bash"))
            ):
                mixed.append(one.path)
    return SortedChanges(tuple(tests), tuple(mixed))


def suffix_of(path: str) -> str:
    return splitext(path)[1].lower()


def is_build_file(path: str) -> bool:
    return bool(_BUILD_FILE.fullmatch(basename(path)))


def looks_like_test(path: str) -> bool:
    """Whether a file is a test, going only by its name and its folders."""
    *folders, name = path.split("/")
    return bool(
        _NAME.fullmatch(name)
        or any(map(_FOLDER.fullmatch, folders))
        or (folders and _AMBIGUOUS_FOLDER.fullmatch(folders[0]))
    )


def unmarked(name: str) -> str:
    """Returns the name that a restored example had in the baseline's report."""
    return re.sub(r"(?:::| - |\.)(?=$| - |\t)", "", _MARK.sub("", name))


def _names(paths: Iterable[str]) -> set[str]:
    return {form for name in map(basename, paths) for form in (name, name.partition(".")[0])}


def _folders(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
