"""Decides how to restore each changed file, and lists what the pull does to the tests."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import pairwise
from posixpath import basename, dirname, join

from stackqual.core.old_tests import Removal, Restored, RestoreRecipe
from stackqual.gates.tests.restore.merging import (
    Part,
    differences,
    merged,
    newly_panicking,
    old_doctests,
    old_rust_examples,
    rust_test_code,
    rust_test_functions,
    rust_test_modules,
    with_old_rust_tests,
)
from stackqual.gates.tests.restore.paths import (
    C_FAMILY,
    PROGRAMS,
    SOURCES,
    Names,
    is_build_file,
    looks_like_test,
    suffix_of,
)
from stackqual.gates.tests.restore.registrations import BuildFileVersions

_PYTHON_TESTS = re.compile(r"^[ \t]*(?:async )?def test", re.MULTILINE)
_RUST_CODE = re.compile(r"\bpub\b|\bimpl\b|\bfn main\b|cfg\(test\)")
_SETS_UP = re.compile(r"conftest\.py|\.?pytest\.\w+|lit\..*cfg.*")
"""Adding one of these files changes how the existing tests are run."""
_C_PART = re.compile(
    r"(^(?:\w{0,40}TEST\w{0,40}|SCENARIO)\s*\("
    r"(?:[^\n]*\}[ \t\r]*\n|.*?(?:^\}[^\n]*\n?|\Z)))|[^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)

_SLASH_COMMENT = re.compile(
    r"(\"(?:[^\"\\\n]|\\.)*+\"?)|//[^\n]*|/\*.*?(?:\*/|\Z)"
    r"|^[ \t]*#[ \t]*if 0\b.*?(?:^[ \t]*#[ \t]*e(?:ndif|lse)|\Z)",
    re.DOTALL | re.MULTILINE,
)
_HASH_COMMENT = re.compile(r"(\"(?:[^\"\\\n]|\\.)*+\"?)|(?:^|(?<=\s))#[^\n]*", re.MULTILINE)
_DEFINITION = re.compile(
    r"[ \t]*(?:(?:pub )?(?:async )?(?:def|class|mod|fn|func|function) (?P<named>\w+)"
    r"|(?P<macro>(?:\w*TEST(?:_F|_P|_CASE\w*)?|SCENARIO|it|test|describe)\((?:[^()\n]|\(\))*+)"
    r"|(?:(?:static|public) )?(?:void|int|bool|TEST) (?P<typed>\w+) ?\("
    r"|(?P<shell>\w+) ?\((?:void)?\) ?(?:\{|$))"
)
_WITHOUT_ARGUMENTS = re.compile(r"\((?:void)?\)")
_DECORATOR = re.compile(r"[ \t]*(?:@|#\[)")
_IMPORT = re.compile(r"[ \t]*(?:import |from \S+ import |#[ \t]*include\b|use )")
_ASSERTION = re.compile(r"[ \t]*(?:self\.)?(?i:assert|expect|check|require|test_assert|test\()")
_TEST_NAME = re.compile(r"(?i:tests?_|check_).+|[Tt]est[A-Z\d].*|.+_(?i:tests?)")
_RUN = re.compile(
    r"\b(test_\w+)\(\)|\b(?:RUN_?(?:TEST|SUITE)\w*|\w*run_test|cmocka_unit_test\w*)\((\w+)"
)
"""How a C program's ``main`` runs a test, which may be defined in another file."""
_NAME = re.compile(r"\w+")
_CALLED = re.compile(r"\b[^\W\d]\w*+(?=[(.]|::)")
_PATH = re.compile(r"[\w./-]+")
_SKIP = re.compile(
    r"\b(?:XFAIL|UNSUPPORTED|REQUIRES):|#\[ignore|\bDISABLED_|\b(?:\w{1,20}_)?SKIP\w{0,20}\s*\(|\bTEST_IGNORE"
    r"|\.(?:skip\w*|xfail|todo|expectedFailure|Skip\w*)\b|@(?:Disabled|Ignore|skip)"
    r"|^[ \t]*(?:exit (?:0|77)|return 77;|skip\b)",
    re.MULTILINE,
)
_XFAIL = re.compile(r"\bXFAIL:.*|\[!shouldfail\]|\b(?:it|test)\.(?:failing|fails)\b|should_fail\(")


@dataclass(frozen=True)
class FileVersions:
    """The baseline's and the candidate's text of a file.

    A text is None if that side has no such file, and empty if the file is too large or is a link.
    """

    old: str | None
    new: str | None
    is_text: bool = True


@dataclass
class Restoration:
    """The edits that turn the candidate's tree into one with the old tests.

    The constructor works them out, and leaves them in ``put_back`` and ``written``.
    """

    recipe: RestoreRecipe
    files: Mapping[str, FileVersions]
    """Every changed file. Only Rust files and those that the recipe names need their text."""
    renamed: Mapping[str, str]
    """Maps the old path of each moved file to its new path."""
    paths: Iterable[str]
    """All files of the baseline."""
    wired: Set[str] = frozenset()
    """The files of either side, changed or not, that a build file runs as tests."""

    put_back: set[str] = field(default_factory=set)
    """The paths to reset to the baseline's version. A file that the pull adds is deleted."""
    written: dict[str, str] = field(default_factory=dict)
    """The merged text of each file that has both tests and code."""
    _edited: list[str] = field(default_factory=list)
    _removals: list[Removal] = field(default_factory=list)
    _inverted: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._paths = set(self.paths)
        self.files = {path: _without_bom(path, file) for path, file in self.files.items()}
        mixed = [path for path in self.recipe.mixed if path in self.files]
        self._tests = {path for path in self.recipe.tests if path in self.files}
        self._tests |= {path for path in mixed if self._is_all_tests(path)}
        self._tests |= self._rust_modules(mixed) | (self.files.keys() & self.wired)
        self._names = self._classified_names()
        for path in sorted(self._tests):
            self._restore_test_file(path)
        for path in mixed:
            if path not in self._tests and self.files[path].is_text:
                self._restore_mixed_file(path)

    def summary(self) -> Restored:
        return Restored(
            edited=tuple(self._edited),
            removals=tuple(self._removals),
            inverted=tuple(dict.fromkeys(self._inverted)),
            renames=tuple(self._renames(with_calls=False)),
            reworded=tuple(self._renames(with_calls=True)),
            moved=self._moved(),
        )

    def _is_all_tests(self, path: str) -> bool:
        """Whether a mixed file contains only tests, although its name does not show that."""
        old = self.files[path].old or self.files[path].new or ""
        if path.endswith(".py"):
            return bool(_PYTHON_TESTS.search(old)) and ">>>" not in old
        if path.endswith(".rs"):
            # Cargo.toml may put a test program anywhere. It exports nothing, and is outside src.
            is_apart = "src" not in path.split("/") and not _RUST_CODE.search(old)
            return is_apart and "#[test]" in old
        return suffix_of(path) in C_FAMILY and "RUN:" in old

    def _rust_modules(self, mixed: Iterable[str]) -> set[str]:
        """Returns the changed files that are Rust modules compiled only for tests."""
        found = set()
        for path in (path for path in mixed if path.endswith(".rs")):
            is_root = basename(path) in ("lib.rs", "main.rs", "mod.rs")
            folder = dirname(path) if is_root else path.removesuffix(".rs")
            for name in rust_test_modules(self.files[path].old or ""):
                found |= {join(folder, f"{name}.rs"), join(folder, name, "mod.rs")}
        return found & self.files.keys()

    def _classified_names(self) -> Names:
        unchanged = self._paths - self.files.keys()
        tests = self._tests.union(self.wired, filter(looks_like_test, unchanged))
        moved = (path for path, file in self.files.items() if file.old is None or file.new is None)
        return Names(tests, self._paths - tests, (path for path in moved if path not in tests))

    def _has_folder(self, folder: str) -> bool:
        return not folder or any(path.startswith(f"{folder}/") for path in self._paths)

    def _is_selected(self, path: str) -> bool:
        return self.recipe.only is None or path in self.recipe.only or is_build_file(path)

    def _restore_test_file(self, path: str) -> None:
        versions = self.files[path]
        old, new = versions.old, versions.new
        if old is None:
            if self.recipe.only is None or path in self.renamed.values():
                self.put_back.add(path)
            if _SETS_UP.fullmatch(basename(path)) and self._has_folder(dirname(path)):
                self._edited.append(path)
            return
        if new is not None and versions.is_text and is_build_file(path):
            self._restore_build_file(BuildFileVersions.of(path, old, new, self._names, whole=True))
            return
        if new is None or self._is_selected(path):
            self.put_back.add(path)
        if new is None:
            self._edited.append(path)
            self._removals.append(Removal(kind="file", file=path))
        elif not versions.is_text:
            self._edited.append(path)
        else:
            self._note_edit(path, old, new)

    def _restore_mixed_file(self, path: str) -> None:
        old, new = self.files[path].old, self.files[path].new
        if old is None:
            return
        if path.endswith(".rs"):
            self._restore_rust(path, old)
        elif new is None:
            return
        elif path.endswith(".py"):
            if doctests := old_doctests(old, new):
                self._write(path, new + doctests)
                self._edited.append(path)
        elif suffix_of(path) in C_FAMILY:
            before, after = (
                [Part(found[0], bool(found[1]), found[0]) for found in _C_PART.finditer(text)]
                for text in (old, new)
            )
            self._write(path, restored := merged(before, after))
            self._note_edit(path, restored, new)
        elif is_build_file(path) or suffix_of(path) in ("", ".sh", ".bash"):
            self._restore_build_file(BuildFileVersions.of(path, old, new, self._names, whole=False))

    def _restore_rust(self, path: str, old: str) -> None:
        place = self.renamed.get(path, path)
        new = self.files[place].new if place in self.files else None
        examples = old_rust_examples(old, new or "")
        if new is not None and self._is_selected(path):
            self._write(place, with_old_rust_tests(old, new) + examples, asked=path)
        before, after = rust_test_code(old), rust_test_code(new or "")
        self._note_edit(path, before, after)
        if old.count("```") > (new or "").count("```") and examples:
            self._removals.append(Removal(kind="mark", file=path))
        if (examples or (before and place != path)) and path not in self._edited:
            self._edited.append(path)

    def _write(self, path: str, text: str, asked: str | None = None) -> None:
        is_other = text.rstrip() != (self.files[path].new or "").rstrip()
        if is_other and self._is_selected(asked or path):
            self.written[path] = text

    def _restore_build_file(self, build_file: BuildFileVersions) -> None:
        self._write(build_file.path, build_file.restored())
        if not build_file.only_adds():
            self._edited.append(build_file.path)
            self._removals += build_file.removals()
            self._inverted += build_file.inverted()

    def _note_edit(self, path: str, old: str, new: str) -> None:
        if only_adds(path, old, new):
            return
        self._edited.append(path)
        if suffix_of(path) in {"", *PROGRAMS} or "RUN:" in old or "list" in basename(path):
            self._removals += _removals_in(path, old, new, self._names.tests)
        if _expects_failure(old, new):
            self._inverted.append(path)
        if path.endswith(".rs"):
            self._inverted += newly_panicking(old, new)

    def _renames(self, *, with_calls: bool) -> Iterator[tuple[str, str]]:
        for path in self._edited:
            old, new = self.files[path].old, self.files[self.renamed.get(path, path)].new
            if old and path in self.renamed and old == new:
                yield path, self.renamed[path]
            elif old and new and path not in self.renamed:
                for name, other in _renames_in(path, old, new, with_calls=with_calls).items():
                    yield f"{path}::{name}", other

    def _moved(self) -> tuple[str, ...]:
        """Returns the Rust tests that moved to another file word for word.

        Such a test needs no second run, and it may not compile in its old place.
        """
        left, arrived = set[tuple[str, ...]](), set[tuple[str, ...]]()
        for path in (*self.recipe.tests, *self.recipe.mixed):
            if path.endswith(".rs") and path in self.files:
                old, new = (
                    {item.tokens for item in rust_test_functions(text or "")}
                    for text in (self.files[path].old, self.files[path].new)
                )
                left, arrived = left | (old - new), arrived | (new - old)
        return tuple(
            sorted({test[0] for test in left & arrived} - {test[0] for test in left - arrived})
        )


def only_adds(path: str, old: str, new: str) -> bool:
    """Whether an edit is sure to leave every existing test as it was.

    If that is unclear, the answer is False, which only costs a run of the old tests.
    """
    if old == new:
        return True
    if suffix_of(path) not in SOURCES or "RUN:" in old:
        return False
    before, after = (
        [line.rstrip() for line in _code(path, text).splitlines() if line.strip()]
        for text in (old, new)
    )
    known = set(_NAME.findall(old))
    added = {name for name, _ in _definitions(after)} - {name for name, _ in _definitions(before)}
    for tag, a, b, c, d in differences(before, after):
        if tag == "equal":
            continue
        if a < b:
            # The only lines that may change are imports, and only to import more.
            had, has = (set(_NAME.findall(" ".join(lines))) for lines in (before[a:b], after[c:d]))
            if not all(map(_IMPORT.match, [*before[a:b], *after[c:d]])) or had - has:
                return False
        # If an insertion starts and ends with the same lines, the diff may have placed it wrongly.
        elif not any(
            _are_additions(after, start, start + d - c, added, added - known)
            for start in _starts(after, c, d)
        ):
            return False
    return True


def _without_bom(path: str, file: FileVersions) -> FileVersions:
    """Strips the byte order mark from source and build files, where it hides the first statement.

    Data files keep theirs, because the mark may be what a test is about.
    """
    if suffix_of(path) not in PROGRAMS and not is_build_file(path):
        return file
    old, new = (text and text.removeprefix("\ufeff") for text in (file.old, file.new))
    return FileVersions(old, new, file.is_text)


def _removals_in(path: str, old: str, new: str, test_files: set[str]) -> Iterator[Removal]:
    """Yields the tests that an edit may remove or disable.

    ``test_files`` are the names of the suite's files, which a script may run one by one.
    """
    if len(_SKIP.findall(new)) > len(_SKIP.findall(old)):
        yield Removal(kind="mark", file=path)
    if "RUN:" in old:
        return
    before, after = _code(path, old), _code(path, new)
    had, has = Counter(_NAME.findall(before)), Counter(_NAME.findall(after))
    remaining = {name for name, _ in _definitions(after.splitlines())}
    # A test that is only renamed, and is run as before, is not removed.
    for name, other in _renames_in(path, old, new).items():
        has[name] = has[other]
        remaining.add(name)
    tests = [called or listed for called, listed in _RUN.findall(before)]
    for name, line in dict(_definitions(before.splitlines())).items():
        if "(" in name and name not in remaining:
            words = ".".join(part.strip(" \"'") for part in name.partition("(")[2].split(","))
            yield Removal(kind="case", file=path, name=words)
        # A helper differs from a test: it takes arguments, and is called more than once.
        elif _TEST_NAME.fullmatch(name) and (_WITHOUT_ARGUMENTS.search(line) or had[name] <= 2):
            tests.append(name)
    if path.endswith(".rs"):
        tests += (item.name for item in rust_test_functions(old))
    for name in dict.fromkeys(tests):
        if has[name] < had[name]:
            yield Removal(kind="case", file=path, name=name)
    if suffix_of(path) not in SOURCES or suffix_of(path) == ".py":
        for word in Counter(_PATH.findall(before)) - Counter(_PATH.findall(after)):
            if word.rpartition("/")[2] in test_files and word not in remaining:
                yield Removal(kind="listing", file=path, name=word.removeprefix("./"))


def _renames_in(path: str, old: str, new: str, *, with_calls: bool = False) -> dict[str, str]:
    """Maps the old name of each renamed definition to its new name, if its body is unchanged.

    With ``with_calls``, a call in the body may differ too, provided that only the old file has the
    old name of the called function, and only the new file has the new name.
    """
    old, new = _code(path, old), _code(path, new)
    unshared = set(_NAME.findall(old)) ^ set(_NAME.findall(new)) if with_calls else set()

    def masked(body: str) -> str:
        return _CALLED.sub(lambda name: "\0" if name[0] in unshared else name[0], body)

    before, after = (
        {name: masked(body) for name, body in _bodies(code).items()} for code in (old, new)
    )
    fresh = {body: name for name, body in after.items() if name not in before and body}
    return {
        name: fresh[body] for name, body in before.items() if name not in after and body in fresh
    }


def _expects_failure(old: str, new: str) -> bool:
    """Whether a file gains a mark under which a failure is reported as a pass."""
    return bool(Counter(_XFAIL.findall(new)) - Counter(_XFAIL.findall(old)))


def _starts(lines: list[str], start: int, end: int) -> Iterator[int]:
    """Yields each line at which the insertion of ``lines[start:end]`` can be read as starting."""
    yield start
    for shift in range(1, min(start, 10) + 1):
        if lines[start - shift] != lines[end - shift]:
            break
        yield start - shift
    for shift in range(min(len(lines) - end, 10)):
        if lines[start + shift] != lines[end + shift]:
            break
        yield start + shift + 1


def _are_additions(lines: list[str], at: int, end: int, added: set[str], fresh: set[str]) -> bool:
    """Whether the lines are only imports, assertions, and new definitions and their uses."""
    while at < end:
        first = at
        while at < end - 1 and _DECORATOR.match(lines[at]):
            at = _end_of_block(lines, at)
        if at >= end or "autouse" in "".join(lines[first:at]):
            return False
        line = lines[at]
        is_new = any(name in added for name, _ in _definitions([line]))
        is_plain = at == first and (
            _IMPORT.match(line) or _ASSERTION.match(line) or fresh.intersection(_NAME.findall(line))
        )
        if not (is_new or is_plain):
            return False
        at = _end_of_block(lines, at)
    return at == end


def _end_of_block(lines: list[str], at: int) -> int:
    def indent(line: str) -> int:
        return len(line) - len(line.lstrip())

    depth, at = indent(lines[at]), at + 1
    while at < len(lines) and (
        indent(lines[at]) > depth or (indent(lines[at]) == depth and lines[at][depth] in "{})]")
    ):
        at += 1
    return at


def _definitions(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the name and the line of each function, class or test macro."""
    for line in lines:
        found = _DEFINITION.match(line[:500])
        # `TEST(x == 1);` is an assertion.
        if found and not (
            found["macro"] and "TEST" in found["macro"][:40] and line.rstrip().endswith(";")
        ):
            name = found["named"] or found["macro"] or found["typed"] or found["shell"]
            yield name, line


def _bodies(code: str) -> dict[str, str]:
    """Maps each definition to its body, which ends at the next definition at the latest."""
    lines = [line.rstrip() for line in code.splitlines() if line.strip()]
    starts = {at: name for at, line in enumerate(lines) for name, _ in _definitions([line])}
    bodies = {}
    for at, following in pairwise([*starts, len(lines)]):
        own = lines[at:following]
        bodies[starts[at]] = "\n".join(own[1 : _end_of_block(own, 0)]).strip("{} \t\n")
    return bodies


def _code(path: str, text: str) -> str:
    """Returns the text without its comments."""
    has_slashes = suffix_of(path) in SOURCES - {".py", ".rb"}
    return (_SLASH_COMMENT if has_slashes else _HASH_COMMENT).sub(
        lambda found: found[1] or "", text
    )
