"""The tests that stand inside a Rust source file: test items, and examples in doc comments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stackqual.domain.old_tests.examples import OLD
from stackqual.domain.old_tests.merging import Part, merged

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
class Item:
    text: str = ""
    """With the comments and attributes above it."""
    attributes: list[str] = field(default_factory=list)
    docs: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    opens: int | None = None
    """Where in the text its body starts."""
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
    def wording(self) -> tuple[str, ...]:
        """Its name first. Layout and comments are left out."""
        return self.name, *self.attributes, *self.words

    @property
    def is_function_of_tests(self) -> bool:
        return any(map(_TEST.match, self.attributes))

    @property
    def is_test(self) -> bool:
        return (
            self.is_function_of_tests
            or any(map(_ONLY_IN_TESTS.match, self.attributes))
            or bool(_TEST_MACRO.match(self.head))
        )

    @property
    def body(self) -> str | None:
        """Of an item that holds items."""
        found = _NAMED.search(self.head)
        holds = _IMPL.match(self.head) or (found and found[1] in ("mod", "trait"))
        return self.text[self.opens : -1] if holds and self.opens and self.text[-1] == "}" else None


def items_of(text: str) -> list[Item]:
    """Their texts add up to the whole."""
    items, item, start, at, depth = [], Item(), 0, 0, 0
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
            item, start, depth = Item(), at, 0
    item.text = text[start:]
    return [*items, item]


def _end_of_comment(text: str, at: int) -> int:
    depth = 1
    for found in _IN_COMMENT.finditer(text, at):
        if not (depth := depth + (1 if found[0] == "/*" else -1)):
            return found.end()
    return len(text)


def walk(text: str, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Item]]:
    """Every item at any depth, after the names of those around it."""
    for item in items_of(text):
        yield path, item
        if len(path) < _MOST_NESTED and (body := item.body):
            yield from walk(body, (*path, item.name))


def code_of_tests(text: str, depth: int = 0) -> str:
    return "\n".join(
        item.text if item.is_test else code_of_tests(item.body or "", depth + 1)
        for item in (items_of(text) if text and depth < _MOST_NESTED else ())
        if item.is_test or item.body
    )


def functions_of_tests(text: str) -> list[Item]:
    return [item for _, item in walk(text) if item.is_function_of_tests]


def newly_panicking(old: str, new: str) -> list[str]:
    """The tests that gain ``#[should_panic]`` and nothing else, which is Rust's XFAIL."""

    def panics(item: Item) -> bool:
        return any(attribute.startswith("#[should_panic") for attribute in item.attributes)

    calm = {tuple(item.words) for item in functions_of_tests(old) if not panics(item)}
    return [
        item.name for item in functions_of_tests(new) if panics(item) and tuple(item.words) in calm
    ]


def modules_of_tests(text: str) -> list[str]:
    """The names of the modules in other files that only tests compile."""
    declared = (item for item in items_of(text) if item.is_test and item.opens is None)
    return [item.name for item in declared if "mod" in item.words]


def with_old_tests(old: str, new: str, depth: int = 0) -> str:
    before, after = items_of(old), items_of(new)
    code = {item.head: item for item in reversed(before) if not item.is_test}
    tests = {item.head: item for item in before if item.is_test}
    # A helper of the tests may have become part of the product, and a test may have been unmarked.
    promoted = {
        item.head
        for item in after
        if not item.is_test and item.head in tests and item.head not in code
    }
    unmarked = {
        head
        for head in promoted
        if tests[head].is_function_of_tests or functions_of_tests(tests[head].body or "")
    }

    def part(item: Item, *, is_test: bool) -> Part:
        return Part(item.text, is_test, item.text.strip() if is_test else item.head)

    def new_part(item: Item) -> Part:
        twin, body = code.get(item.head), item.body
        if item.is_test or item.head in unmarked:
            return part(item, is_test=True)
        if twin and twin.body and body is not None and twin.body != body and depth < _MOST_NESTED:
            inside = with_old_tests(twin.body, body, depth + 1)
            return Part(f"{item.text[: item.opens]}{inside}}}", False, item.head)
        return part(item, is_test=False)

    promoted -= unmarked
    kept = [one for one in before[:-1] if one.head not in promoted]
    # The last part is what follows the last item, and may end in a comment.
    parts = [part(item, is_test=item.is_test) for item in kept]
    return merged(parts, list(map(new_part, after[:-1]))) + after[-1].text


def old_examples(old: str, new: str) -> str:
    """Items that carry each doc comment whose examples changed, under the names that had them.

    An example is compiled as a user of the crate, so it runs alike wherever it stands.
    """
    now = {(path, example) for path, docs in _documented(new) for example in _examples(docs)}
    carriers = []
    for number, (path, docs) in enumerate(_documented(old)):
        if any((path, example) not in now for example in _examples(docs)):
            *around, own = (f"{OLD}{number}_{name}" for name in path or ("",))
            opening = "".join(f"mod {name} {{\n" for name in around)
            text = "\n".join(f"{doc[:2]}{doc[1]}{doc[3:]}" for doc in docs)
            carriers.append(
                f"\n#[cfg(doctest)]\n{opening}{text}\nmod {own} {{}}{'}' * len(around)}\n"
            )
    return "".join(carriers)


def _documented(text: str) -> Iterator[tuple[tuple[str, ...], Sequence[str]]]:
    for path, item in walk(text) if "```" in text or "~~~" in text or "     " in text else ():
        if item.docs:
            yield (*path, *filter(None, [item.name])), item.docs


def _examples(docs: Sequence[str]) -> list[str]:
    return [found[0] for found in _EXAMPLE.finditer("\n".join(docs))]
