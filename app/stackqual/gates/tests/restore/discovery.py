"""Finds tests that follow no naming convention, from what the gate's command and build files run.

Restoring product code would undo the pull's defect. A file therefore counts as code if the
product's build needs it too, or if it is run with input, as the program under test is.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from posixpath import basename, dirname, join, normpath

from stackqual.gates.tests.restore.paths import (
    C_FAMILY,
    PROGRAMS,
    is_build_file,
    looks_like_test,
    suffix_of,
)
from stackqual.gates.tests.restore.registrations import logical_lines, make_lines, names_tests

_Read = Callable[[str], str]
_MAKEFILES = ("GNUmakefile", "Makefile", "makefile")
_WORD = re.compile(r"[\w./*+-]+")
_VARIABLE_IN_PATH = re.compile(r"(?<=/)\$+(?:\w+|[({][^)}\n]{0,80}[)}])")
_RUN = re.compile(
    r"(?P<fed>(?<!\|)\| ?)?(?:(?<![\w.])\./|\b(?:sh|bash|perl|python[\d.]*) (?:\./)?)"
    r"(?P<program>[\w./-]++)(?P<given> (?![;&|>)]|2>))?"
)
_LOOP = re.compile(r"\bfor \w+ in ([^;\n]*+);? ?(?:do\b|$)")
_HAS_MAIN = re.compile(r"\bmain\s*\(|^\w{0,20}TEST\w{0,20}\s*\(", re.MULTILINE)
_RUNS_ITSELF = re.compile(
    r"(?i:add_test)\s*\(\s*(?:NAME\s+)?(\S++)\s+(?:COMMAND\s+)?\1\s*(?:\)|WORKING_DIRECTORY)"
)
_LIST = re.compile(r"\b(?i:foreach|set)\s*\(\s*(\w+)([^()]*)\)")
_INSTALL = re.compile(r"\b(?i:install)\s*\(([^()]*)\)")
_PREPARES = re.compile(r"build|compile|make|config|setup|install|bootstrap|gen\b|generate")
_RESULTS = frozenset({".out", ".ok", ".exp", ".expected", ".golden", ".ref"})
_BUILT = C_FAMILY | {".o", ".a", ".so"}
_SCRIPTS = frozenset({".sh", ".bash"})


@dataclass
class _Usage:
    """The words in one folder's build files, sorted by whether the tests or the product use them.

    Paths among the words are relative to that folder.
    """

    tests: set[str] = field(default_factory=set)
    started: set[str] = field(default_factory=set)
    """The ``tests`` words that are run with no input, or looped over.

    The other words may be files that a linter only reads.
    """
    product: set[str] = field(default_factory=set)
    knows_product: bool = False
    """Whether the product's sources are known. If not, they may be among the ``tests`` words."""

    def add_commands(self, text: str) -> None:
        self.tests |= _words(text)
        self.started |= _words(" ".join(_LOOP.findall(text)))
        for run in _RUN.finditer(text):
            words = self.product if run["fed"] or run["given"] else self.started
            words.add(normpath(run["program"]))

    def add_makefile(self, text: str) -> None:
        lines: dict[str, list[str]] = defaultdict(list)
        goals: list[str] = []
        targets: list[str] = []
        for _, key, is_recipe, setting, rule in make_lines(text):
            if is_recipe:
                for target in targets:
                    lines[target].append(key)
            elif setting:
                lines[setting[1]].append(key[setting.end() :])
            elif rule:
                targets = [one for one in _WORD.findall(rule[1]) if "%" not in rule[1]][:20]
                goals += (target for target in targets if not target.startswith("."))
                for target in targets:
                    lines[target].append(rule[2])
        of_tests = {goal for goal in goals if names_tests(goal, or_check=True)}
        of_product = {*goals[:1], *{"all", "build", "install"}.intersection(goals)} - of_tests
        for key in _reached(of_product, lines, of_tests):
            self.product |= _words(key) - of_tests
        self.product |= of_product
        is_built = not _BUILT.isdisjoint(map(suffix_of, self.product))
        self.tests |= of_tests
        for key in _reached(of_tests, lines, self.product):
            self.add_commands(key)
        # If the tests do follow a convention, any other program that they need is the one under
        # test.
        has_named = any("/" in word and looks_like_test(word) for word in self.tests)
        self.knows_product |= is_built and not has_named
        variables = self.started.difference(goals)
        self.started.update(*map(_words, list(_reached(variables, lines, self.product))))

    def add_script(self, text: str) -> None:
        """Adds the data and scripts that a script runs or loops over.

        Its other words do not count, because the script may also build the product.
        """
        inner = _Usage()
        for _, key in logical_lines(text):
            inner.add_commands(key)
        words = {word for word in inner.started - inner.product if not _PREPARES.search(word)}
        self.tests |= {word for word in words if "*" in word and suffix_of(word) not in C_FAMILY}
        self.tests |= (scripts := {word for word in words if suffix_of(word) in _SCRIPTS})
        self.started |= scripts

    def add_cmake(self, text: str) -> None:
        """Adds the programs that are registered under their own name, with no arguments."""
        lists = defaultdict(list)
        for name, values in _LIST.findall(text):
            lists[name].append(values)
        names = {word for name in _RUNS_ITSELF.findall(text) for word in _words(name)}
        self.tests |= names.union(*map(_words, _reached(names, lists, set())))
        self.product |= _words(" ".join(_INSTALL.findall(text)))
        self.knows_product |= bool(names)


class _Mentions:
    """Checks whether some words name a file by its path, its compiled program or a pattern."""

    def __init__(self, words: Set[str]) -> None:
        self.words = words
        self._globs = [word for word in words if 0 < word.count("*") <= 2 and word != "*"][:50]
        self._folders = {dirname(word) for word in self._globs} - {""}

    def of_program(self, path: str) -> bool:
        stem = path.removesuffix(suffix_of(path))
        names = path, stem, f"{stem}.o", basename(stem)
        return not self.words.isdisjoint(names) or self._matches(path)

    def of_data(self, path: str) -> bool:
        """Whether a pattern names the file or its folder.

        A loop over ``cases/*.in`` also reads the expected results beside those files.
        """
        return dirname(path) in self._folders or self._matches(path)

    def _matches(self, path: str) -> bool:
        return any(
            glob.count("/") == path.count("/") and fnmatchcase(path, glob) for glob in self._globs
        )


def discover_tests(
    command: str, paths: Set[str], changed: Set[str], edited: Set[str], read: _Read
) -> set[str]:
    """Returns the tests among one side's ``paths``.

    ``changed`` are the files that the pull changes. ``edited`` are the changed files that exist on
    both sides.
    """
    found = set[str]()
    for folder in {"", *map(dirname, changed), *(dirname(dirname(path)) for path in changed)}:
        usage = _usage_in(folder, command, paths, read)
        tests, started, product = map(_Mentions, (usage.tests, usage.started, usage.product))
        start = f"{folder}/" * bool(folder)
        for path in (path for path in paths if path.startswith(start)) if usage.tests else ():
            name, suffix = path.removeprefix(start), suffix_of(path)
            if suffix in C_FAMILY:
                is_test = tests.of_program(name) and bool(_HAS_MAIN.search(read(path)))
                is_test = is_test and (usage.knows_product or path not in edited)
            elif suffix in PROGRAMS:
                is_script = suffix in _SCRIPTS and usage.knows_product
                is_named = name in started.words or started.of_data(name)
                is_test = started.of_program(name) if is_script else is_named and path not in edited
            else:
                is_result = suffix in _RESULTS and tests.of_program(name)
                is_test = path in changed and (is_result or tests.of_data(name))
                is_test = is_test and not product.of_data(name)
            is_needed = is_test and suffix not in _RESULTS and product.of_program(name)
            if is_test and not is_needed and not is_build_file(path):
                found.add(path)
    return found


def _usage_in(folder: str, command: str, paths: Set[str], read: _Read) -> _Usage:
    def texts(names: Iterable[str]) -> Iterator[str]:
        return (read(path) for name in names if (path := join(folder, name)) in paths)

    usage = _Usage()
    if not folder:
        usage.add_commands(command)
        # The command's own script may also build the product, so it is merged line by line instead.
        usage.started -= _words(_LOOP.sub("", command))
    for text in texts(_MAKEFILES) if "make" in command else ():
        usage.add_makefile(text)
    for text in texts(["CMakeLists.txt"]) if "ctest" in command else ():
        usage.add_cmake(text)
    for text in texts(sorted(word for word in usage.tests if suffix_of(word) in _SCRIPTS)):
        usage.add_script(text)
    return usage


def _words(text: str) -> set[str]:
    return set(map(normpath, _WORD.findall(_VARIABLE_IN_PATH.sub("*", text))))


def _reached(start: Set[str], lines: dict[str, list[str]], barred: Set[str]) -> Iterator[str]:
    """Yields the lines of these targets or variables, and recursively of those that they name."""
    waiting, seen = list(start), {*start, *barred}
    while waiting:
        for line in lines.get(waiting.pop(), ()):
            yield line
            waiting += (fresh := _words(line) - seen)
            seen |= fresh
