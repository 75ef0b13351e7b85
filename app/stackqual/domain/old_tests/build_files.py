"""The statements that register tests, in files of Make, CMake, Meson, Cargo, Python or a shell."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from posixpath import basename

from stackqual.domain.old_tests.merging import Part, merged, tests_in
from stackqual.domain.old_tests.paths import SOURCES, Names, suffix_of
from stackqual.domain.old_tests.records import Removal

_WORD = re.compile(r"[\w./%*$@+-]+|\|\||[;!]")
_SPACED_WORD = re.compile(r"((?:\s|\\\r?\n)*+(?:(#[^\n]*|(?:\$\(\w+\)|[^\s()\\;:=])++|\S)|\Z))")
_CONFIGURES = re.compile(
    r"(?i)(?:project|test_big_endian|check_\w+|try_\w+) ?\(|include ?\((?-i:Test)[a-z]{2,}\)"
)
"""These try the compiler, and not the product."""
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TESTS = re.compile(r"(?:c|g|py|doc|auto|unit|self|run)?test(?:s|ing|suite|cases?)?|xfail")
_LEXEME = re.compile(
    r"#\[(=*)\[.*?(?:\]\1\]|\Z)|#[^\n]*|'''.*?(?:'''|\Z)|\"(?:[^\"\\]|\\.)*+\"|'[^'\n]*'|\\.|[()\[\]{}\n]",
    re.DOTALL,
)
_LOGICAL_LINE = re.compile(r"(?:[^\n\\]|\\\r\n|\\.)*+\\?\n?", re.DOTALL)
_COMMENT = re.compile(r"(?:^|(?<=[\s@]))#.*")
RULE = re.compile(r"([^\t:=#][^:=#]*)::?(?![:=])(.*)", re.DOTALL)
SETTING = re.compile(r"\s*(?:override |export )?([\w.-]+)\s*[:+?!]{0,2}=")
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


def names_tests(word: str, *, or_check: bool = False) -> bool:
    pieces = [piece.lower() for piece in _PIECE.findall(word)]
    return any(map(_TESTS.fullmatch, pieces)) or (or_check and pieces[:1] == ["check"])


@dataclass(frozen=True)
class Listing:
    """The two versions of a build file."""

    path: str
    old: Sequence[Part]
    new: Sequence[Part]
    names: Names

    @classmethod
    def of(cls, path: str, old: str, new: str, names: Names, *, whole: bool) -> "Listing":
        """``whole`` says that all of it is about tests, as in a folder of tests."""
        sides = [_parts(path, text.removesuffix("\n") + "\n", names.is_test) for text in (old, new)]
        if whole:
            sides = [[Part(part.text, True, part.key) for part in side] for side in sides]
        return cls(path, sides[0], sides[1], names)

    def restored(self) -> str:
        """An old test is built with the sources that the product has now."""
        known, kept = ({part.key for part in side} for side in (self.old, self.new))
        edited = [part for part in self.new if part.is_test and part.key not in known]

        def with_new_code(part: Part) -> Part:
            twin = self._twin(part, edited) if part.is_test and part.key not in kept else None
            if twin is None:
                return part
            text = _by_words(part, twin, lambda word: not self.names.is_moved_code(word))
            return Part(text, True, part.key)

        def with_old_tests(replaced: Sequence[Part], part: Part) -> str:
            """A list such as ``SUBDIRS = src tests`` names tests among other things."""
            twin = self._twin(part, replaced)
            return _by_words(twin, part, self._is_listed) if twin else part.text

        return merged(list(map(with_new_code, self.old)), self.new, with_old_tests)

    def only_adds(self) -> bool:
        old, new = self._words()
        gained = new - old
        if old - new or any(map(_SWITCHES_OFF.fullmatch, gained)):
            return False
        # A statement that gains words but no test has changed how an old test is run.
        kept = {part.key for part in self.new}
        changed = [part for part in tests_in(self.old) if part.key not in kept]
        return not any("REGULAR_EXPRESSION" in word for word in gained) and (
            not changed or all(map(self._is_entry, gained))
        )

    def removals(self) -> Iterator[Removal]:
        """Too many do no harm: the old tests then run and pass."""
        old, new = self._words()
        lost, gained = old - new, new - old
        # A target of the product counts only if the tests no longer need it at all.
        targets = {
            word
            for part in self.old
            if (rule := RULE.match(part.key))
            for word in rule[1].split()
            # The shell has a command called `test`, too.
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
        """The words of the statements that newly expect a test to fail. ``*`` is any test."""
        known = {part.key for part in self.old}
        for part in self.new:
            if part.key not in known and _INVERTS.search(part.key):
                subject = part.key.partition("PROPERT")[0]
                yield from ["*"] if "$" in subject else re.findall(r"[^\s()\"';=]+", subject)

    def _words(self) -> tuple[Counter[str], Counter[str]]:
        """Those of the tests' statements, and the tests that other statements list."""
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
        """A single test, unlike the words of the language or a variable."""
        bare = word.lstrip("-@+")
        is_own = not re.fullmatch(r"[A-Z_]+|tests?|check|(?:add|set|enable|gtest)_test.*", bare)
        return is_own and (self.names.is_test(bare) or names_tests(bare, or_check=True))

    def _is_listed(self, word: str) -> bool:
        """In a statement of the code, a flag such as ``-DTESTING`` is no test."""
        return not word.startswith("-") and (
            word in ("test", "tests") or self.names.is_test(word.lstrip("@"))
        )

    def _twin(self, part: Part, others: Sequence[Part]) -> Part | None:
        """The same statement in the other version. Only lists that spaces divide can be merged."""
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


def _by_words(old: Part, new: Part, is_test: Callable[[str], bool]) -> str:
    before, after = (
        [
            Part(text, is_test(word.strip('"')), word)
            for text, word in _SPACED_WORD.findall(one.text)
        ]
        for one in (old, new)
    )
    return merged(before, after)


def _parts(path: str, text: str, is_test_name: Callable[[str], bool]) -> list[Part]:
    def runs_tests(key: str) -> bool:
        """It names a test's file, and no source of the product."""
        words = [word.lstrip("-@+") for word in _WORD.findall(key)]
        files = [word for word in words if "/" in word or ("." in word and "%" not in word)]
        return any(map(is_test_name, files)) and all(
            is_test_name(file) for file in files if suffix_of(file) in SOURCES
        )

    name = basename(path)
    if name.endswith((".toml", ".cfg", ".ini")):
        return _of_settings(text)
    if name == "meson.build" or name.endswith((".txt", ".cmake")):
        return _in_blocks(_of_calls(text, runs_tests))
    if "akefile" in name or name.endswith((".mk", ".am")):
        return _in_blocks(_of_make(text, runs_tests, is_test_name))
    return [Part(line, runs_tests(key), key) for line, key in logical_lines(text)]


def logical_lines(text: str) -> Iterator[tuple[str, str]]:
    """Each with its continuations, and its words without comments."""
    for line in filter(None, _LOGICAL_LINE.findall(text)):
        yield line, " ".join(_COMMENT.sub("", re.sub(r"\\\r?\n", " ", line)).split())


def _statements(text: str) -> Iterator[tuple[str, str]]:
    """Each runs to the end of a line on which all its brackets are closed."""
    start = kept_to = depth = 0
    kept: list[str] = []
    for found in _LEXEME.finditer(text):
        first = found[0][0]
        depth = max(0, depth + (first in "([{") - (first in ")]}"))
        if first == "#":
            kept.append(text[kept_to : found.start()])
            kept_to = found.end()
        elif first == "\n" and not depth:
            key = "".join([*kept, text[kept_to : found.end()]])
            yield text[start : found.end()], " ".join(key.split())
            start, kept_to, kept = found.end(), found.end(), []
    if text[start:]:
        yield text[start:], " ".join(text[start:].split())


def _of_settings(text: str) -> list[Part]:
    parts, section, in_tests = [], "", False
    for statement, key in _statements(text):
        if header := _SECTION.match(statement):
            section = header[1]
            in_tests = names_tests(section)
        setting = SETTING.match(key)
        is_switch = setting and setting[1] in ("test", "doctest", "autotests", "harness")
        is_switch = is_switch and section in ("package", "lib", "bin")
        parts.append(Part(statement, in_tests or bool(is_switch), key))
    return parts


def _of_calls(text: str, runs_tests: Callable[[str], bool]) -> list[Part]:
    parts, defined = [], set[str]()
    for statement, key in _statements(text):
        setting = SETTING.match(key)
        call = _CALL.match(key, setting.end() if setting else 0)
        subjects = [*(setting.groups() if setting else ()), *(call.groups() if call else ())]
        if _OPENS.match(key):
            subjects = _WORD.findall(key)
        # A target of the product may be given the tests' folder, and is no test for that.
        is_about_target = call and call[1].lower().startswith(("target_", "set_target", "install"))
        is_test = (
            any(names_tests(subject) or subject in defined for subject in subjects)
            or (not is_about_target and runs_tests(key))
        ) and not _CONFIGURES.match(key)
        if is_test and (setting or (call and call[1].lower() in ("add_executable", "add_library"))):
            defined.add(subjects[0 if setting else 1])
        parts.append(Part(statement, is_test, key))
    return parts


def _of_make(
    text: str, runs_tests: Callable[[str], bool], is_test_name: Callable[[str], bool]
) -> list[Part]:
    lines = list(logical_lines(text))
    goals = _test_goals(lines)
    parts, in_tests = [], False
    for line, key in lines:
        if line.startswith("\t") or not key or any(r.match(key) for r in (_OPENS, _CONTINUES)):
            is_test = in_tests if line.startswith("\t") else names_tests(key)
        elif setting := SETTING.match(key):
            is_test = names_tests(setting[1], or_check=True) or runs_tests(key)
        elif rule := RULE.match(key):
            targets = rule[1].split()
            in_tests = is_test = all(
                target in goals or names_tests(target, or_check=True) or target == ".IGNORE"
                for target in targets
            ) or (targets != ["all"] and runs_tests(key) and all(map(is_test_name, targets)))
        else:
            is_test = runs_tests(key)
        parts.append(Part(line, is_test, key))
    return parts


def _test_goals(lines: Sequence[tuple[str, str]]) -> set[str]:
    """The targets that ``make test`` needs and that compile nothing, unless it is a test."""
    needs: dict[str, list[str]] = {}
    recipes: dict[str, list[str]] = {}
    recipe: list[str] = []
    for line, key in lines:
        if line.startswith("\t"):
            recipe.append(key)
        elif not SETTING.match(key) and (rule := RULE.match(key)):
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


def _in_blocks(parts: Sequence[Part]) -> list[Part]:
    """A block is the tests' if its condition names them, or if it holds nothing else."""
    flags = [part.is_test for part in parts]
    blocks: list[_Block] = []
    for number, part in enumerate(parts):
        # A recipe's `if` is the shell's.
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
                flags[line] = block.is_named or block.holds == {True}
        if blocks and part.key:
            blocks[-1].holds.add(flags[number])
    return [Part(part.text, flag, part.key) for part, flag in zip(parts, flags, strict=True)]


@dataclass
class _Block:
    lines: list[int]
    """Those that open and divide it."""
    is_named: bool
    holds: set[bool] = field(default_factory=set)
    """Whether each statement in it is about tests."""
