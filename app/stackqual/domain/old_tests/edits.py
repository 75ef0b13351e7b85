"""What an edit does to a file of tests: only add some, take some out, or expect some to fail."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from stackqual.domain.old_tests.merging import differences
from stackqual.domain.old_tests.paths import SOURCES, suffix_of
from stackqual.domain.old_tests.records import Removal
from stackqual.domain.old_tests.rust import functions_of_tests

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


def only_adds(path: str, old: str, new: str) -> bool:
    """Whether each old test is sure to be as it was. Doubt only costs a run of the old form."""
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
            words = (set(_NAME.findall(" ".join(lines))) for lines in (before[a:b], after[c:d]))
            if not all(map(_IMPORT.match, [*before[a:b], *after[c:d]])) or next(words) - next(
                words
            ):
                return False
        # An insertion can be read as starting at any of the lines that its two ends share.
        elif not any(
            _are_additions(after, start, start + d - c, added, added - known)
            for start in _starts(after, c, d)
        ):
            return False
    return True


def _starts(lines: list[str], start: int, end: int) -> Iterator[int]:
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
    """Whole new definitions, imports, assertions, and lines that call a new definition."""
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


def removals(path: str, old: str, new: str, test_files: set[str]) -> Iterator[Removal]:
    """``test_files`` has the names of the suite's files, which a script may run one by one."""
    if len(_SKIP.findall(new)) > len(_SKIP.findall(old)):
        yield Removal(kind="mark", file=path)
    if "RUN:" in old:
        return
    before, after = _code(path, old), _code(path, new)
    had, has = Counter(_NAME.findall(before)), Counter(_NAME.findall(after))
    remaining = {name for name, _ in _definitions(after.splitlines())}
    # A test that is only renamed, and is run as it was, has not gone.
    for name, other in renames(path, old, new).items():
        has[name] = has[other]
        remaining.add(name)
    tests = [called or listed for called, listed in _RUN.findall(before)]
    for name, line in dict(_definitions(before.splitlines())).items():
        if "(" in name and name not in remaining:
            words = ".".join(part.strip(" \"'") for part in name.partition("(")[2].split(","))
            yield Removal(kind="case", file=path, name=words)
        # A helper takes arguments, and is mentioned more often than to be run once.
        elif _TEST_NAME.fullmatch(name) and (_WITHOUT_ARGUMENTS.search(line) or had[name] <= 2):
            tests.append(name)
    if path.endswith(".rs"):
        tests += (item.name for item in functions_of_tests(old))
    for name in dict.fromkeys(tests):
        if has[name] < had[name]:
            yield Removal(kind="case", file=path, name=name)
    if suffix_of(path) not in SOURCES or suffix_of(path) == ".py":
        for word in Counter(_PATH.findall(before)) - Counter(_PATH.findall(after)):
            if word.rpartition("/")[2] in test_files and word not in remaining:
                yield Removal(kind="listing", file=path, name=word.removeprefix("./"))


def renames(path: str, old: str, new: str, *, with_calls: bool = False) -> dict[str, str]:
    """The new name of each definition that keeps its body.

    ``with_calls`` lets a call differ, if the file has its old name no more and its new one anew.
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


def expects_failure(old: str, new: str) -> bool:
    """Whether it gains a mark under which a failure is reported as a pass."""
    return bool(Counter(_XFAIL.findall(new)) - Counter(_XFAIL.findall(old)))


def _definitions(lines: list[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        found = _DEFINITION.match(line[:500])
        # `TEST(x == 1);` is an assertion.
        if found and not (
            found["macro"] and "TEST" in found["macro"][:40] and line.rstrip().endswith(";")
        ):
            name = found["named"] or found["macro"] or found["typed"] or found["shell"]
            yield name, line


def _bodies(code: str) -> dict[str, str]:
    """The lines under each definition, up to the next one."""
    lines = [line.rstrip() for line in code.splitlines() if line.strip()]
    starts = {at: name for at, line in enumerate(lines) for name, _ in _definitions([line])}
    bodies = {}
    for at, following in pairwise([*starts, len(lines)]):
        own = lines[at:following]
        bodies[starts[at]] = "\n".join(own[1 : _end_of_block(own, 0)]).strip("{} \t\n")
    return bodies


def _code(path: str, text: str) -> str:
    has_slashes = suffix_of(path) in SOURCES - {".py", ".rb"}
    return (_SLASH_COMMENT if has_slashes else _HASH_COMMENT).sub(
        lambda found: found[1] or "", text
    )
