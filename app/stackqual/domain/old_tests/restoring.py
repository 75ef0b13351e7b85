"""Works out, from the two versions of each changed file, the candidate with the old tests."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from posixpath import basename, dirname, join

from stackqual.domain.old_tests import edits, rust
from stackqual.domain.old_tests.build_files import Listing
from stackqual.domain.old_tests.examples import old_doctests
from stackqual.domain.old_tests.merging import Part, merged
from stackqual.domain.old_tests.paths import (
    C_FAMILY,
    PROGRAMS,
    Names,
    is_build_file,
    looks_like_test,
    suffix_of,
)
from stackqual.domain.old_tests.records import Removal, Restored, RestoreRecipe

_PYTHON_TESTS = re.compile(r"^[ \t]*(?:async )?def test", re.MULTILINE)
_RUST_CODE = re.compile(r"\bpub\b|\bimpl\b|\bfn main\b|cfg\(test\)")
_SETS_UP = re.compile(r"conftest\.py|\.?pytest\.\w+|lit\..*cfg.*")
"""A new one changes how the tests that were there are run."""
_C_PART = re.compile(
    r"(^(?:\w{0,40}TEST\w{0,40}|SCENARIO)\s*\("
    r"(?:[^\n]*\}[ \t\r]*\n|.*?(?:^\}[^\n]*\n?|\Z)))|[^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Versions:
    """None where there is no such file, and empty where it is too large to read or is a link."""

    old: str | None
    new: str | None
    is_text: bool = True


def _without_mark(path: str, file: Versions) -> Versions:
    """A byte order mark would hide the first statement. In a test's data, it may be the point."""
    if suffix_of(path) not in PROGRAMS and not is_build_file(path):
        return file
    old, new = (text and text.removeprefix("\ufeff") for text in (file.old, file.new))
    return Versions(old, new, file.is_text)


@dataclass
class Restoration:
    recipe: RestoreRecipe
    files: Mapping[str, Versions]
    """Every changed file. Only those that the recipe names, and Rust's, need their text."""
    renamed: Mapping[str, str]
    """The new path of each file that was moved, by its old one."""
    paths: Iterable[str]
    """All files of the baseline."""
    wired: Set[str] = frozenset()
    """The files of either side, changed or not, that a build file runs as tests."""

    put_back: set[str] = field(default_factory=set)
    """The paths that become as on the baseline, which for an added file means that it goes."""
    written: dict[str, str] = field(default_factory=dict)
    _edited: list[str] = field(default_factory=list)
    _removals: list[Removal] = field(default_factory=list)
    _inverted: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._paths = set(self.paths)
        self.files = {path: _without_mark(path, file) for path, file in self.files.items()}
        mixed = [path for path in self.recipe.mixed if path in self.files]
        self._tests = {path for path in self.recipe.tests if path in self.files}
        self._tests |= {path for path in mixed if self._is_all_tests(path)}
        self._tests |= self._rust_modules(mixed) | (self.files.keys() & self.wired)
        self._names = self._sorted_names()
        for path in sorted(self._tests):
            self._of_tests(path)
        for path in mixed:
            if path not in self._tests and self.files[path].is_text:
                self._of_mixed(path)

    def findings(self) -> Restored:
        return Restored(
            edited=tuple(self._edited),
            removals=tuple(self._removals),
            inverted=tuple(dict.fromkeys(self._inverted)),
            renames=tuple(self._renames(with_calls=False)),
            reworded=tuple(self._renames(with_calls=True)),
            moved=self._moved(),
        )

    def _is_all_tests(self, path: str) -> bool:
        """A report named it, and no convention says that it is a test."""
        old = self.files[path].old or self.files[path].new or ""
        if path.endswith(".py"):
            return bool(_PYTHON_TESTS.search(old)) and ">>>" not in old
        if path.endswith(".rs"):
            # Cargo.toml may put a program of tests anywhere. It offers nothing, and is in no src.
            is_apart = "src" not in path.split("/") and not _RUST_CODE.search(old)
            return is_apart and "#[test]" in old
        return suffix_of(path) in C_FAMILY and "RUN:" in old

    def _rust_modules(self, mixed: Iterable[str]) -> set[str]:
        found = set()
        for path in (path for path in mixed if path.endswith(".rs")):
            is_root = basename(path) in ("lib.rs", "main.rs", "mod.rs")
            folder = dirname(path) if is_root else path.removesuffix(".rs")
            for name in rust.modules_of_tests(self.files[path].old or ""):
                found |= {join(folder, f"{name}.rs"), join(folder, name, "mod.rs")}
        return found & self.files.keys()

    def _sorted_names(self) -> Names:
        unchanged = self._paths - self.files.keys()
        tests = self._tests.union(self.wired, filter(looks_like_test, unchanged))
        moved = (path for path, file in self.files.items() if file.old is None or file.new is None)
        return Names(tests, self._paths - tests, (path for path in moved if path not in tests))

    def _has_folder(self, folder: str) -> bool:
        return not folder or any(path.startswith(f"{folder}/") for path in self._paths)

    def _is_wanted(self, path: str) -> bool:
        return self.recipe.only is None or path in self.recipe.only or is_build_file(path)

    def _of_tests(self, path: str) -> None:
        versions = self.files[path]
        old, new = versions.old, versions.new
        if old is None:
            if self.recipe.only is None or path in self.renamed.values():
                self.put_back.add(path)
            if _SETS_UP.fullmatch(basename(path)) and self._has_folder(dirname(path)):
                self._edited.append(path)
            return
        if new is not None and versions.is_text and is_build_file(path):
            self._of_listing(Listing.of(path, old, new, self._names, whole=True))
            return
        if new is None or self._is_wanted(path):
            self.put_back.add(path)
        if new is None:
            self._edited.append(path)
            self._removals.append(Removal(kind="file", file=path))
        elif not versions.is_text:
            self._edited.append(path)
        else:
            self._note_edit(path, old, new)

    def _of_mixed(self, path: str) -> None:
        old, new = self.files[path].old, self.files[path].new
        if old is None:
            return
        if path.endswith(".rs"):
            self._of_rust(path, old)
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
            self._of_listing(Listing.of(path, old, new, self._names, whole=False))

    def _of_rust(self, path: str, old: str) -> None:
        place = self.renamed.get(path, path)
        new = self.files[place].new if place in self.files else None
        examples = rust.old_examples(old, new or "")
        if new is not None and self._is_wanted(path):
            self._write(place, rust.with_old_tests(old, new) + examples, asked=path)
        before, after = rust.code_of_tests(old), rust.code_of_tests(new or "")
        self._note_edit(path, before, after)
        if old.count("```") > (new or "").count("```") and examples:
            self._removals.append(Removal(kind="mark", file=path))
        if (examples or (before and place != path)) and path not in self._edited:
            self._edited.append(path)

    def _write(self, path: str, text: str, asked: str | None = None) -> None:
        is_other = text.rstrip() != (self.files[path].new or "").rstrip()
        if is_other and self._is_wanted(asked or path):
            self.written[path] = text

    def _of_listing(self, listing: Listing) -> None:
        self._write(listing.path, listing.restored())
        if not listing.only_adds():
            self._edited.append(listing.path)
            self._removals += listing.removals()
            self._inverted += listing.inverted()

    def _note_edit(self, path: str, old: str, new: str) -> None:
        if edits.only_adds(path, old, new):
            return
        self._edited.append(path)
        if suffix_of(path) in {"", *PROGRAMS} or "RUN:" in old or "list" in basename(path):
            self._removals += edits.removals(path, old, new, self._names.tests)
        if edits.expects_failure(old, new):
            self._inverted.append(path)
        if path.endswith(".rs"):
            self._inverted += rust.newly_panicking(old, new)

    def _renames(self, *, with_calls: bool) -> Iterator[tuple[str, str]]:
        for path in self._edited:
            old, new = self.files[path].old, self.files[self.renamed.get(path, path)].new
            if old and path in self.renamed and old == new:
                yield path, self.renamed[path]
            elif old and new and path not in self.renamed:
                for name, other in edits.renames(path, old, new, with_calls=with_calls).items():
                    yield f"{path}::{name}", other

    def _moved(self) -> tuple[str, ...]:
        """Such a test has no other form, and in its old place it may not compile."""
        left, came = set[tuple[str, ...]](), set[tuple[str, ...]]()
        for path in (*self.recipe.tests, *self.recipe.mixed):
            if path.endswith(".rs") and path in self.files:
                old, new = (
                    {item.wording for item in rust.functions_of_tests(text or "")}
                    for text in (self.files[path].old, self.files[path].new)
                )
                left, came = left | (old - new), came | (new - old)
        return tuple(sorted({test[0] for test in left & came} - {test[0] for test in left - came}))
