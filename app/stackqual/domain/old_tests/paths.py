"""Which of a pull's files are tests, and which hold or register tests beside other things.

Taking code for a test would undo the pull's defect, and so let the old tests pass. A doubtful file
therefore stays as the pull has it.
"""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from posixpath import basename, dirname, splitext

from stackqual.domain.stack import Change, every_file

C_FAMILY = frozenset({".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".m", ".mm", ".h", ".hh", ".hpp"})
_HOSTS = C_FAMILY | {".py", ".rs", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx"}
"""Their languages let tests stand in the file that they test."""
SOURCES = _HOSTS | {".go", ".java", ".kt", ".scala", ".cs", ".rb", ".swift", ".zig", ".inc"}
PROGRAMS = SOURCES | {".sh", ".bash", ".pl", ".pm", ".lua", ".php", ".f90", ".f", ".s", ".td"}

_FOLDER = re.compile(
    r"(?:[\w.]+[-_])?(?:unit|self|regression|integration)?(?:tests|testsuite|testcases)(?:[-_]\w+)?"
    r"|(?:unit|self)?test|test[-_]?(?:data|suite|cases|files|inputs|vectors)"
    r"|__(?:tests|snapshots|mocks|fixtures)__",
    re.IGNORECASE,
)
_DOUBTFUL_FOLDER = re.compile(r"t|testing|specs?|e2e|regress(?:ions?)?|fixtures|goldens?", re.I)
"""Products have such folders too, as NumPy has ``numpy/testing``."""
_NAME = re.compile(
    r"(?i:(?:run[-_]?|unit[-_]?|self[-_]?)?tests?(?:[-_.\d].*)?|.*[-_.](?:unit)?tests?(?:\..*)?"
    r"|.*[._]spec\.\w+|.*\.(?:snap|bats)|.*\.t|conftest\.py|\.?pytest\.(?:ini|toml)|lit\..*cfg.*"
    r"|(?:jest|vitest)\.config\.\w+|nextest\.toml|test(?:utils?|helpers?|lib)\.\w+)"
    r"|\w*[a-z\d]Tests?\.\w+|[Tt]est[A-Z]\w*\.\w+"
)
_RUNNER = re.compile(r"(?:run[-_]?)?(?:checks?|verify|suite|harness|smoke|qa)(?:\.\w+)?", re.I)
"""A script of such a name holds tests, if the gate's command runs it."""
_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|.*\.cmake|meson\.build|(?:GNU)?[Mm]akefile(?:\.\w+)?|.*\.(?:mk|am)"
    r"|Cargo\.toml|pyproject\.toml|setup\.cfg|tox\.ini"
)
_FOREIGN = re.compile(r"(?:^|/)(?:third[-_]?party|3rdparty|vendor|node_modules|\.github)/", re.I)


def suffix_of(path: str) -> str:
    return splitext(path)[1].lower()


def is_build_file(path: str) -> bool:
    return bool(_BUILD_FILE.fullmatch(basename(path)))


def looks_like_test(path: str) -> bool:
    """By its name and folders alone."""
    *folders, name = path.split("/")
    return bool(
        _NAME.fullmatch(name)
        or any(map(_FOLDER.fullmatch, folders))
        or (folders and _DOUBTFUL_FOLDER.fullmatch(folders[0]))
    )


class Names:
    """What the words of a build file or a script stand for."""

    def __init__(self, tests: Iterable[str], code: Iterable[str], moved: Iterable[str]) -> None:
        """``moved`` are the files of the product that the pull adds or deletes."""
        self.tests = _names(tests) - _names(code) - {"", "main", "Makefile", "meson.build"}
        self._moved = _names(path for path in moved if suffix_of(path) in SOURCES)

    def is_test(self, word: str) -> bool:
        """A test's file, or something that is named after one and after no file of the product."""
        path = word.removeprefix("./").lstrip("/")
        return basename(path) in self.tests or ("/" in path and looks_like_test(path))

    def is_moved_code(self, word: str) -> bool:
        stem, dot, _ = basename(word).partition(".")
        return bool(dot) and stem in self._moved and not self.is_test(word)


def _names(paths: Iterable[str]) -> set[str]:
    return {form for name in map(basename, paths) for form in (name, name.partition(".")[0])}


@dataclass(frozen=True)
class Sorted:
    tests: tuple[str, ...]
    mixed: tuple[str, ...]
    command: str = ""


def sort_changes(changes: Iterable[Change], reported: Set[str], scripts: Set[str]) -> Sorted:
    """``reported`` are the files of the suite's tests, and ``scripts`` what its command names."""
    changes = list(changes)
    near = {folder for change in every_file(changes) for folder in _folders(change.path)}
    places = {path.rpartition("/")[0] for path in reported}
    holders = {folder for place in places for folder in _folders(f"{place}/")}
    # A folder of tests that are no programs, as lit's are, holds their data too.
    of_data = {
        dirname(path)
        for path in reported
        if path.rpartition("/")[0] in near
        and suffix_of(path) not in _HOSTS
        and not _NAME.fullmatch(basename(path))
    }
    has_modules = any(path.endswith(".py") for path in reported)

    def is_test(path: str) -> bool:
        if _NAME.fullmatch(basename(path)) or (path in reported and suffix_of(path) not in _HOSTS):
            return True
        if path in scripts and _RUNNER.fullmatch(basename(path)):
            return True
        for folder in _folders(path):
            name, is_top = basename(folder), "/" not in folder
            # A package may offer helpers to its users' tests, as Django does in django/test.
            is_offered = name == "test" and has_modules and path.endswith(".py")
            if _DOUBTFUL_FOLDER.fullmatch(name) or is_offered:
                if is_top or folder in holders:
                    return True
            elif _FOLDER.fullmatch(name):
                return True
        is_data = suffix_of(path) not in PROGRAMS and not is_build_file(path)
        return is_data and not of_data.isdisjoint(_folders(path))

    tests, mixed = [], []
    for change in changes:
        for one in (change, *change.inside):
            # Another project's tests are not this suite's, and must stay with their own code.
            is_foreign = _FOREIGN.search(one.path) or (
                one is not change and not is_test(f"{change.path}/")
            )
            if is_foreign and dirname(one.path) not in holders:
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
    return Sorted(tuple(tests), tuple(mixed))


def _folders(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
