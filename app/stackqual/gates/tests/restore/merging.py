"""Combines the code of a file's new version with the tests of its old version.

``merged`` does this for any file that is split into parts. The rest of the module handles the tests
that live inside product files: Rust's test items and doc examples, and Python's doctests.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Literal

from stackqual.gates.tests.restore.paths import OLD

_MOST_COMPARED = 4000
"""With more differing parts than this, finding the common ones could take minutes."""
_Opcode = tuple[Literal["replace", "delete", "insert", "equal"], int, int, int, int]


@dataclass(frozen=True)
class Part:
    """A statement, an item or a word of a file, with the white space around it."""

    text: str
    is_test: bool
    key: str
    """The text by which parts are compared."""


def differences(old: Sequence[object], new: Sequence[object]) -> list[_Opcode]:
    """Returns difflib's opcodes, but takes only linear time for the common start and end."""
    start, most = 0, min(len(old), len(new))
    while start < most and old[start] == new[start]:
        start += 1
    end = 0
    while end < most - start and old[-1 - end] == new[-1 - end]:
        end += 1
    left, right = old[start : len(old) - end], new[start : len(new) - end]
    middle: Sequence[_Opcode] = [("replace", 0, len(left), 0, len(right))]
    if not (left and right) or len(left) + len(right) <= _MOST_COMPARED:
        middle = SequenceMatcher(None, left, right).get_opcodes()
    return [
        ("equal", 0, start, 0, start),
        *((tag, a + start, b + start, c + start, d + start) for tag, a, b, c, d in middle),
        ("equal", len(old) - end, len(old), len(new) - end, len(new)),
    ]


def merged(
    old: Sequence[Part],
    new: Sequence[Part],
    code_text: Callable[[Sequence[Part], Part], str] = lambda replaced, part: part.text,
) -> str:
    """Joins the tests of ``old`` with the code of ``new``.

    ``code_text`` returns the text to use for a changed part of the code. It is given the old parts
    that this part may have replaced.
    """
    keys = ([(part.key, part.is_test) for part in side] for side in (old, new))
    texts: list[str] = []
    for tag, a, b, c, d in differences(*keys):
        if tag == "equal":
            texts += (part.text for part in new[c:d])
            continue
        replaced = [part for part in old[a:b] if not part.is_test]
        code = [code_text(replaced, part) for part in reversed(new[c:d]) if not part.is_test]
        left = len(replaced)
        # Each old test keeps its place after the code that it may depend on.
        for part in old[a:b]:
            if part.is_test:
                texts += [*(reversed(code) if not left else ()), part.text]
                code = code if left else []
            else:
                left -= 1
                texts += [code.pop()] if code else []
        texts += reversed(code)
    return "".join(texts)


def tests_in(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.is_test and part.key]


# Rust

_LEXEME = re.compile(
    r"//[^\n]*|/\*|\b[bc]?r(#*)\".*?(?:\"\1|\Z)|\"(?:[^\"\\]|\\.)*+\"?|'(?:[^'\\\n]|\\.[^'\n]{0,8})'"
    r"|#!?\s*\[|[(\[{}\]);]|[^\s\w]|\w+",
    re.DOTALL,
)
_IN_COMMENT = re.compile(r"/\*|\*/")
_TEST = re.compile(r"#\[(?:\w+::)*(?:\w*test|test_case|quickcheck|bench)\b")
_ONLY_IN_TESTS = re.compile(r"#!?\[cfg\((?:all\((?:[^()]*,)?)?(?:doc)?test[,)]")
_TEST_MACRO = re.compile(r"(?:\w+ : : )*(?:proptest|quickcheck) !")
_NAMED = re.compile(
    r"\b(fn|mod|struct|enum|union|trait|type|const|static|macro_rules !) (?!fn )(\w+)"
)
_IMPL = re.compile(r"(?:unsafe )?impl\b")
_GENERICS = re.compile(r"<[^<>]*>")
_DOC = re.compile(r"//[/!](?!/)|/\*[*!](?![*/])")
_EXAMPLE = re.compile(
    r"^[/!* \t]*+(```|~~~).*?(?:^[/!* \t]*+\1|\Z)|^//[/!] {5}[^\n]*", re.MULTILINE | re.DOTALL
)
_MOST_NESTED = 20


@dataclass
class RustItem:
    """A function, module, ``impl`` or other item of a Rust file."""

    text: str = ""
    """The item's source, with the comments and attributes above it."""
    attributes: list[str] = field(default_factory=list)
    docs: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    opens: int | None = None
    """The offset in ``text`` at which the item's body starts."""
    head: str = ""

    @property
    def name(self) -> str:
        if _IMPL.match(self.head):
            head = self.head.partition(" where ")[0].replace("- >", "")
            for _ in range(_MOST_NESTED):
                head = _GENERICS.sub("", head)
            return "".join(re.findall(r"\w+", head)[-1:])
        return found[2] if (found := _NAMED.search(self.head)) else ""

    @property
    def tokens(self) -> tuple[str, ...]:
        """The item's name and then its tokens, without layout and comments."""
        return self.name, *self.attributes, *self.words

    @property
    def is_test_function(self) -> bool:
        return any(map(_TEST.match, self.attributes))

    @property
    def is_test(self) -> bool:
        return (
            self.is_test_function
            or any(map(_ONLY_IN_TESTS.match, self.attributes))
            or bool(_TEST_MACRO.match(self.head))
        )

    @property
    def body(self) -> str | None:
        """The text between the braces of a module, trait or ``impl``, and None for other items."""
        found = _NAMED.search(self.head)
        has_items = _IMPL.match(self.head) or (found and found[1] in ("mod", "trait"))
        return (
            self.text[self.opens : -1]
            if has_items and self.opens and self.text[-1] == "}"
            else None
        )


def rust_items(text: str) -> list[RustItem]:
    """Splits Rust source into its top-level items, whose texts add up to the whole source."""
    items, item, start, at, depth = [], RustItem(), 0, 0, 0
    attribute: list[str] | None = None
    while found := _LEXEME.search(text, at):
        word, at = found[0], found.end()
        if word == "/*":
            at = _end_of_comment(text, at)
            word = text[found.start() : at]
        is_inner = False
        if word.startswith(("//", "/*")):
            if not _DOC.match(word) or depth:
                continue
            item.docs.append(word)
            is_inner = word[2] == "!" and not text[at : at + 200].lstrip().startswith("//!")
        else:
            if word[0] == "#" and word[-1] == "[" and not depth and not item.words:
                attribute = []
            (item.words if attribute is None else attribute).append(word)
            if word == "{" and not depth and item.opens is None:
                item.opens, item.head = at - start, " ".join(item.words[:-1])
            depth += (word[-1] in "([{" and word[0] != '"') - (word in (")", "]", "}"))
            if attribute is not None and not depth:
                item.attributes.append("".join("".join(attribute).split()))
                is_inner, attribute = attribute[0].startswith("#!"), None
        ends = word == ";" or (word == "}" and not text[at : at + 200].lstrip().startswith(";"))
        if depth <= 0 and (ends or is_inner):
            item.text, item.head = text[start:at], item.head or " ".join(item.words)
            items.append(item)
            item, start, depth = RustItem(), at, 0
    item.text = text[start:]
    return [*items, item]


def _end_of_comment(text: str, at: int) -> int:
    depth = 1
    for found in _IN_COMMENT.finditer(text, at):
        if not (depth := depth + (1 if found[0] == "/*" else -1)):
            return found.end()
    return len(text)


def _walk(text: str, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], RustItem]]:
    """Yields every item at any depth, with the names of the items around it."""
    for item in rust_items(text):
        yield path, item
        if len(path) < _MOST_NESTED and (body := item.body):
            yield from _walk(body, (*path, item.name))


def rust_test_code(text: str, depth: int = 0) -> str:
    return "\n".join(
        item.text if item.is_test else rust_test_code(item.body or "", depth + 1)
        for item in (rust_items(text) if text and depth < _MOST_NESTED else ())
        if item.is_test or item.body
    )


def rust_test_functions(text: str) -> list[RustItem]:
    return [item for _, item in _walk(text) if item.is_test_function]


def newly_panicking(old: str, new: str) -> list[str]:
    """Returns the tests that gain ``#[should_panic]`` and nothing else, which is Rust's XFAIL."""

    def panics(item: RustItem) -> bool:
        return any(attribute.startswith("#[should_panic") for attribute in item.attributes)

    without_mark = {tuple(item.words) for item in rust_test_functions(old) if not panics(item)}
    return [
        item.name
        for item in rust_test_functions(new)
        if panics(item) and tuple(item.words) in without_mark
    ]


def rust_test_modules(text: str) -> list[str]:
    """Returns the names of the modules in other files that are compiled only for tests."""
    declared = (item for item in rust_items(text) if item.is_test and item.opens is None)
    return [item.name for item in declared if "mod" in item.words]


def with_old_rust_tests(old: str, new: str, depth: int = 0) -> str:
    """Returns the new Rust source, with the test items of the old source."""
    before, after = rust_items(old), rust_items(new)
    code = {item.head: item for item in reversed(before) if not item.is_test}
    tests = {item.head: item for item in before if item.is_test}
    # A test helper may have become product code, and a test may have lost its attribute.
    promoted = {
        item.head
        for item in after
        if not item.is_test and item.head in tests and item.head not in code
    }
    unmarked = {
        head
        for head in promoted
        if tests[head].is_test_function or rust_test_functions(tests[head].body or "")
    }

    def part(item: RustItem, *, is_test: bool) -> Part:
        return Part(item.text, is_test, item.text.strip() if is_test else item.head)

    def new_part(item: RustItem) -> Part:
        old_item, body = code.get(item.head), item.body
        if item.is_test or item.head in unmarked:
            return part(item, is_test=True)
        if (
            old_item
            and old_item.body
            and body is not None
            and old_item.body != body
            and depth < _MOST_NESTED
        ):
            inside = with_old_rust_tests(old_item.body, body, depth + 1)
            return Part(f"{item.text[: item.opens]}{inside}}}", False, item.head)
        return part(item, is_test=False)

    promoted -= unmarked
    remaining = [one for one in before[:-1] if one.head not in promoted]
    # The last part is the text after the last item, and it may end in a comment.
    parts = [part(item, is_test=item.is_test) for item in remaining]
    return merged(parts, list(map(new_part, after[:-1]))) + after[-1].text


def old_rust_examples(old: str, new: str) -> str:
    """Returns Rust source that runs the old doc comments whose examples changed.

    Each comment goes on an empty module that is named after the item that had it. An example is
    compiled as a user of the crate, so it runs the same wherever it is.
    """
    now = {(path, example) for path, docs in _documented(new) for example in _examples(docs)}
    modules = []
    for number, (path, docs) in enumerate(_documented(old)):
        if any((path, example) not in now for example in _examples(docs)):
            *around, own = (f"{OLD}{number}_{name}" for name in path or ("",))
            opening = "".join(f"mod {name} {{\n" for name in around)
            text = "\n".join(f"{doc[:2]}{doc[1]}{doc[3:]}" for doc in docs)
            modules.append(
                f"\n#[cfg(doctest)]\n{opening}{text}\nmod {own} {{}}{'}' * len(around)}\n"
            )
    return "".join(modules)


def _documented(text: str) -> Iterator[tuple[tuple[str, ...], Sequence[str]]]:
    for path, item in _walk(text) if "```" in text or "~~~" in text or "     " in text else ():
        if item.docs:
            yield (*path, *filter(None, [item.name])), item.docs


def _examples(docs: Sequence[str]) -> list[str]:
    return [found[0] for found in _EXAMPLE.finditer("\n".join(docs))]


# Python

_PYTHON = re.compile(
    r"^(?P<indent>[ \t]*)(?:async def|def|class) (?P<name>\w+)|#[^\n]*"
    r"|(?P<text>[rRuU]?(?P<quote>\"{3}|'{3})(?:[^\\]|\\.)*?(?:(?P=quote)|\Z))"
    r"|\"(?:[^\"\\\n]|\\.)*+\"?|'(?:[^'\\\n]|\\.)*+'?",
    re.MULTILINE | re.DOTALL,
)


def old_doctests(old: str, new: str) -> str:
    """Returns a statement that makes doctest run the old version of each changed docstring.

    The statement is for the end of the new module. It is empty if no doctest changed.
    """
    now = set(_doctests(new))
    entries = [
        f"    {f'{OLD}{number}_{name}'!r}: {text},\n"
        for number, (name, text) in enumerate(_doctests(old))
        if (name, text) not in now
    ]
    return f"\n__test__ = {{\n{''.join(entries)}}}\n" if entries else ""


def _doctests(module: str) -> Iterator[tuple[str, str]]:
    scopes: list[tuple[int, str]] = []
    for found in _PYTHON.finditer(module):
        if found["name"]:
            while scopes and scopes[-1][0] >= len(found["indent"]):
                scopes.pop()
            scopes.append((len(found["indent"]), found["name"]))
        elif ">>>" in (found["text"] or ""):
            yield ".".join(name for _, name in scopes), found["text"]
