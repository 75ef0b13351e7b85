"""Restores the statements that register tests in a build file, and lists the removed ones.

It reads the files of Make, CMake, Meson, Cargo and Python, and shell scripts.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from posixpath import basename
from typing import NamedTuple

from stackqual.core.old_tests import Removal
from stackqual.gates.tests.restore.merging import Part, merged, tests_in
from stackqual.gates.tests.restore.paths import SOURCES, Names, suffix_of

_WORD = re.compile(r"[\w./%*$@+-]+|\|\||[;!]")
_SPACED_WORD = re.compile(r"((?:\s|\\\r?\n)*+(?:(#[^\n]*|(?:\$\(\w+\)|[^\s()\\;:=])++|\S)|\Z))")
_CONFIGURES = re.compile(
    r"(?i)(?:project|test_big_endian|check_\w+|try_\w+) ?\(|include ?\((?-i:Test)[a-z]{2,}\)"
)
"""CMake commands that test the compiler and not the product."""
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TESTS = re.compile(r"(?:c|g|py|doc|auto|unit|self|run)?test(?:s|ing|suite|cases?)?|xfail")
_LEXEME = re.compile(
    r"#\[(=*)\[.*?(?:\]\1\]|\Z)|#[^\n]*|'''.*?(?:'''|\Z)|\"(?:[^\"\\]|\\.)*+\"|'[^'\n]*'|\\.|[()\[\]{}\n]",
    re.DOTALL,
)
_LOGICAL_LINE = re.compile(r"(?:[^\n\\]|\\\r\n|\\.)*+\\?\n?", re.DOTALL)
_COMMENT = re.compile(r"(?:^|(?<=[\s@]))#.*")
_RULE = re.compile(r"([^\t:=#][^:=#]*)::?(?![:=])(.*)", re.DOTALL)
_SETTING = re.compile(r"\s*(?:override |export )?([\w.-]+)\s*[:+?!]{0,2}=")
_CALL = re.compile(r"\s*(\w+)\s*\(\s*['\"]?([^\s,()'\"]*)")
_SECTION = re.compile(r"\[+([^\]\n]*)\]")
_OPENS = re.compile(r"\s*(?:if(?:n?eq|n?def)?|foreach|while|function|macro|define)\b", re.I)
_CONTINUES = re.compile(r"\s*(?:else|elseif|elif)\b", re.I)
_CLOSES = re.compile(r"\s*end(?:if|foreach|while|function|macro|ef)\b", re.I)
_BUILDS = re.compile(r"\$[({](?:CC|CXX|LD|AR|MAKE)[)}]|\b(?:g?cc|[gc]\+\+|clang|cargo build)\b")
_SWITCHES_OFF = re.compile(
    r"(?i)\|\||filter-out|\.IGNORE|.*(?:will_fail|should_fail|xfail|skip|disable|exclude|ignore).*"
    r"|exit|return|ifn?eq|ifn?def|true|false|off|!|@?-@?[.$/].*"
)
_INVERTS = re.compile(r"\bWILL_FAIL\b|\bLIT_XFAIL\b|--xfail\b")


class MakeLine(NamedTuple):
    """A logical line of a Makefile. It is at most one of a recipe line, a setting and a rule."""

    text: str
    key: str
    """The text without comments."""
    is_recipe: bool
    setting: re.Match[str] | None
    """Matches up to the ``=``, with the variable's name as its group."""
    rule: re.Match[str] | None
    """Has the targets and the prerequisites as its two groups."""


@dataclass
class _Block:
    lines: list[int]
    """The numbers of the statements that open the block and its other branches."""
    is_named: bool
    contents: set[bool] = field(default_factory=set)
    """The ``is_test`` values of the statements in the block."""


@dataclass(frozen=True)
class BuildFileVersions:
    """The baseline's and the candidate's version of a build file, split into statements."""

    path: str
    old: Sequence[Part]
    new: Sequence[Part]
    names: Names

    @classmethod
    def of(cls, path: str, old: str, new: str, names: Names, *, whole: bool) -> "BuildFileVersions":
        """Splits both texts. ``whole`` marks all statements as tests, as in a test folder."""
        sides = [_split(path, text.removesuffix("\n") + "\n", names.is_test) for text in (old, new)]
        if whole:
            sides = [[Part(part.text, True, part.key) for part in side] for side in sides]
        return cls(path, sides[0], sides[1], names)

    def restored(self) -> str:
        """Returns the candidate's file with the baseline's test statements.

        Those statements are updated to name the product's source files as the candidate has them.
        """
        old_keys, new_keys = ({part.key for part in side} for side in (self.old, self.new))
        edited = [part for part in self.new if part.is_test and part.key not in old_keys]

        def with_new_code(part: Part) -> Part:
            other = (
                self._counterpart(part, edited)
                if part.is_test and part.key not in new_keys
                else None
            )
            if other is None:
                return part
            text = _merge_words(part, other, lambda word: not self.names.is_moved_code(word))
            return Part(text, True, part.key)

        def with_old_tests(replaced: Sequence[Part], part: Part) -> str:
            """Restores the tests in a mixed list, such as ``SUBDIRS = src tests``."""
            other = self._counterpart(part, replaced)
            return _merge_words(other, part, self._is_listed) if other else part.text

        return merged(list(map(with_new_code, self.old)), self.new, with_old_tests)

    def only_adds(self) -> bool:
        """Whether the edit only adds tests, and leaves the existing ones as they were."""
        old, new = self._words()
        gained = new - old
        if old - new or any(map(_SWITCHES_OFF.fullmatch, gained)):
            return False
        # A statement that gains words other than new tests has changed how an existing test is run.
        new_keys = {part.key for part in self.new}
        changed = [part for part in tests_in(self.old) if part.key not in new_keys]
        return not any("REGULAR_EXPRESSION" in word for word in gained) and (
            not changed or all(map(self._is_entry, gained))
        )

    def removals(self) -> Iterator[Removal]:
        """Yields the tests that the edit may remove or disable.

        A false alarm does no harm, because the old tests then run and pass.
        """
        old, new = self._words()
        lost, gained = old - new, new - old
        # A target of the product counts as removed only if the tests no longer need it at all.
        targets = {
            word
            for part in self.old
            if (rule := _RULE.match(part.key))
            for word in rule[1].split()
            # The word `test` may also be the shell's command.
            if (part.is_test and word != "test") or word not in new
        }
        names = [word for word in lost if self._is_entry(word) or word in targets]
        switches = set(filter(_SWITCHES_OFF.fullmatch, gained))
        known = {part.key for part in self.old}
        for part in tests_in(self.new) if switches else ():
            if part.key not in known and not switches.isdisjoint(words := _WORD.findall(part.key)):
                bare = (word.lstrip("-@+") for word in words)
                names += [word for word in bare if word in old and self._is_entry(word)] or [""]
        has_fewer = len(tests_in(self.new)) < len(tests_in(self.old))
        if lost and not names and (has_fewer or not gained):
            names.append("")
        for name in dict.fromkeys(re.sub(r"^[-@+]*(?:\./)?", "", name) for name in names):
            yield Removal(kind="listing", file=self.path, name=name)

    def inverted(self) -> Iterator[str]:
        """Yields the words of the statements that newly expect a failure. ``*`` means any test."""
        known = {part.key for part in self.old}
        for part in self.new:
            if part.key not in known and _INVERTS.search(part.key):
                subject = part.key.partition("PROPERT")[0]
                yield from ["*"] if "$" in subject else re.findall(r"[^\s()\"';=]+", subject)

    def _words(self) -> tuple[Counter[str], Counter[str]]:
        """Counts, for each side, the words of test statements and the tests that others list."""
        old, new = (
            Counter(
                word
                for part in side
                for word in _WORD.findall(part.key)
                if (part.is_test and not self.names.is_moved_code(word)) or self._is_listed(word)
            )
            for side in (self.old, self.new)
        )
        return old, new

    def _is_entry(self, word: str) -> bool:
        """Whether a word names a single test, and is not a keyword or a variable."""
        bare = word.lstrip("-@+")
        is_own = not re.fullmatch(r"[A-Z_]+|tests?|check|(?:add|set|enable|gtest)_test.*", bare)
        return is_own and (self.names.is_test(bare) or names_tests(bare, or_check=True))

    def _is_listed(self, word: str) -> bool:
        """Whether a word in a product statement names tests, unlike the flag ``-DTESTING``."""
        return not word.startswith("-") and (
            word in ("test", "tests") or self.names.is_test(word.lstrip("@"))
        )

    def _counterpart(self, part: Part, others: Sequence[Part]) -> Part | None:
        """Finds the same statement in the other version.

        Returns None for Meson and settings files, because only space-separated lists can be merged.
        """
        if basename(self.path) == "meson.build" or self.path.endswith((".toml", ".cfg", ".ini")):
            return None
        words = _WORD.findall(part.key)
        head = 2 if _CALL.match(part.key) else 1
        alike = (one for one in others[:200] if _WORD.findall(one.key[:500])[:head] == words[:head])
        return max(
            alike if words else (),
            key=lambda one: len(set(words).intersection(_WORD.findall(one.key))),
            default=None,
        )


def names_tests(word: str, *, or_check: bool = False) -> bool:
    """Whether a word such as ``unit_tests`` or ``addTest`` refers to tests."""
    pieces = [piece.lower() for piece in _PIECE.findall(word)]
    return any(map(_TESTS.fullmatch, pieces)) or (or_check and pieces[:1] == ["check"])


def logical_lines(text: str) -> Iterator[tuple[str, str]]:
    """Yields each line with its continuation lines, and the same text without comments."""
    for line in filter(None, _LOGICAL_LINE.findall(text)):
        yield line, " ".join(_COMMENT.sub("", re.sub(r"\\\r?\n", " ", line)).split())


def make_lines(text: str) -> list[MakeLine]:
    """Classifies the lines of a Makefile as it is written, without expanding anything."""
    lines = []
    for line, key in logical_lines(text):
        is_recipe = line.startswith("\t")
        setting = None if is_recipe else _SETTING.match(key)
        rule = None if is_recipe or setting else _RULE.match(key)
        lines.append(MakeLine(line, key, is_recipe, setting, rule))
    return lines


def _merge_words(old: Part, new: Part, is_test: Callable[[str], bool]) -> str:
    """Merges two versions of a statement: the old one's tests with the new one's other words."""
    before, after = (
        [
            Part(text, is_test(word.strip('"')), word)
            for text, word in _SPACED_WORD.findall(one.text)
        ]
        for one in (old, new)
    )
    return merged(before, after)


def _split(path: str, text: str, is_test_name: Callable[[str], bool]) -> list[Part]:
    """Splits a build file into statements, and marks those that are about tests."""

    def runs_tests(key: str) -> bool:
        """Whether a statement names a test's file and no source file of the product."""
        words = [word.lstrip("-@+") for word in _WORD.findall(key)]
        files = [word for word in words if "/" in word or ("." in word and "%" not in word)]
        return any(map(is_test_name, files)) and all(
            is_test_name(file) for file in files if suffix_of(file) in SOURCES
        )

    name = basename(path)
    if name.endswith((".toml", ".cfg", ".ini")):
        return _split_settings(text)
    if name == "meson.build" or name.endswith((".txt", ".cmake")):
        return _mark_blocks(_split_calls(text, runs_tests))
    if "akefile" in name or name.endswith((".mk", ".am")):
        return _mark_blocks(_split_makefile(text, runs_tests, is_test_name))
    return [Part(line, runs_tests(key), key) for line, key in logical_lines(text)]


def _statements(text: str) -> Iterator[tuple[str, str]]:
    """Yields each statement, and the same text without comments.

    A statement ends with the first line on which all its brackets are closed.
    """
    start = copied_to = depth = 0
    pieces_of_key: list[str] = []
    for found in _LEXEME.finditer(text):
        first = found[0][0]
        depth = max(0, depth + (first in "([{") - (first in ")]}"))
        if first == "#":
            pieces_of_key.append(text[copied_to : found.start()])
            copied_to = found.end()
        elif first == "\n" and not depth:
            key = "".join([*pieces_of_key, text[copied_to : found.end()]])
            yield text[start : found.end()], " ".join(key.split())
            start, copied_to, pieces_of_key = found.end(), found.end(), []
    if text[start:]:
        yield text[start:], " ".join(text[start:].split())


def _split_settings(text: str) -> list[Part]:
    parts, section, in_tests = [], "", False
    for statement, key in _statements(text):
        if header := _SECTION.match(statement):
            section = header[1]
            in_tests = names_tests(section)
        setting = _SETTING.match(key)
        is_switch = setting and setting[1] in ("test", "doctest", "autotests", "harness")
        is_switch = is_switch and section in ("package", "lib", "bin")
        parts.append(Part(statement, in_tests or bool(is_switch), key))
    return parts


def _split_calls(text: str, runs_tests: Callable[[str], bool]) -> list[Part]:
    parts, defined = [], set[str]()
    for statement, key in _statements(text):
        setting = _SETTING.match(key)
        call = _CALL.match(key, setting.end() if setting else 0)
        subjects = [*(setting.groups() if setting else ()), *(call.groups() if call else ())]
        if _OPENS.match(key):
            subjects = _WORD.findall(key)
        # A product target is not a test just because it is given the tests' folder.
        is_about_target = call and call[1].lower().startswith(("target_", "set_target", "install"))
        is_test = (
            any(names_tests(subject) or subject in defined for subject in subjects)
            or (not is_about_target and runs_tests(key))
        ) and not _CONFIGURES.match(key)
        if is_test and (setting or (call and call[1].lower() in ("add_executable", "add_library"))):
            defined.add(subjects[0 if setting else 1])
        parts.append(Part(statement, is_test, key))
    return parts


def _split_makefile(
    text: str, runs_tests: Callable[[str], bool], is_test_name: Callable[[str], bool]
) -> list[Part]:
    lines = make_lines(text)
    goals = _test_goals(lines)
    parts, in_tests = [], False
    for line, key, is_recipe, setting, rule in lines:
        if is_recipe:
            is_test = in_tests
        elif not key or _OPENS.match(key) or _CONTINUES.match(key):
            is_test = names_tests(key)
        elif setting:
            is_test = names_tests(setting[1], or_check=True) or runs_tests(key)
        elif rule:
            targets = rule[1].split()
            in_tests = is_test = all(
                target in goals or names_tests(target, or_check=True) or target == ".IGNORE"
                for target in targets
            ) or (targets != ["all"] and runs_tests(key) and all(map(is_test_name, targets)))
        else:
            is_test = runs_tests(key)
        parts.append(Part(line, is_test, key))
    return parts


def _test_goals(lines: Sequence[MakeLine]) -> set[str]:
    """Returns the phony targets that ``make test`` needs and whose recipes compile nothing."""
    needs: dict[str, list[str]] = {}
    recipes: dict[str, list[str]] = {}
    recipe: list[str] = []
    for _, key, is_recipe, _, rule in lines:
        if is_recipe:
            recipe.append(key)
        elif rule:
            recipe = []
            for target in rule[1].split():
                needs.setdefault(target, []).extend(rule[2].split())
                recipes.setdefault(target, recipe)
    phony = set(needs.get(".PHONY", ())) - {"all", "build", "default", "install", "clean"}
    return {
        name
        for goal, names in needs.items()
        if names_tests(goal, or_check=True)
        for name in names
        if name in phony and recipes.get(name) and not any(map(_BUILDS.search, recipes[name]))
    }


def _mark_blocks(parts: Sequence[Part]) -> list[Part]:
    """Marks a whole block as tests if its condition names tests or it contains only tests."""
    flags = [part.is_test for part in parts]
    blocks: list[_Block] = []
    for number, part in enumerate(parts):
        # An `if` in a recipe belongs to the shell.
        key = "" if part.text.startswith("\t") and not _CALL.match(part.key) else part.key
        flags[number] |= bool(blocks) and blocks[-1].is_named
        if _OPENS.match(key):
            blocks.append(_Block([number], flags[number]))
            continue
        if blocks and _CONTINUES.match(key):
            blocks[-1].lines.append(number)
            continue
        if blocks and _CLOSES.match(key):
            block = blocks.pop()
            for line in (*block.lines, number):
                flags[line] = block.is_named or block.contents == {True}
        if blocks and part.key:
            blocks[-1].contents.add(flags[number])
    return [Part(part.text, flag, part.key) for part, flag in zip(parts, flags, strict=True)]
