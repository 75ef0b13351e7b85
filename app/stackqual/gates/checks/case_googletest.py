"""What a GoogleTest program prints."""

import re

from stackqual.gates.checks.case_faults import FAILURES
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import MAX_TEXT, Case, Inner, State

SKIPPED_IN_SET_UP = "a global or suite set-up skipped it"
FAILED_FAST = "GoogleTest skipped the tests after its first failure; leave out --gtest_fail_fast"

# A test's own output may lack its last newline, so no marker is bound to the start of a line.
_EVENT = re.compile(
    r"\[==========\] (?:Running (?P<planned>\d{1,9}) tests? from|(?P<ran>\d+) tests? from .* ran\.)"
    r"|\[ +(?P<word>RUN|OK|FAILED|SKIPPED|DISABLED) +\] (?P<name>[^\s,]+)(?P<rest>.*)"
)
_ENDINGS = {"OK": State.PASSED, "FAILED": State.FAILED, "SKIPPED": State.SKIPPED}
_FAILURE = re.compile(r"^.*(?:: Failure$|: error: )", re.MULTILINE)
_SKIP = re.compile(r":(\d{1,9}): Skipped\n(.*)")
_DEFINES = re.compile(r"^(?!.*SKIP).*\b(?:TYPED_)?TEST(?:_[FP])?\s*\(")
_FILTER = re.compile(r"^Note: Google Test filter = (.*)", re.MULTILINE)


def read_googletest(text: str, tree: Tree) -> Inner | None:
    events = [*_EVENT.finditer(text)] if "[==========] Running " in text else []
    if not events:
        return None
    ended = {event["name"] for event in events if event["word"] in _ENDINGS}
    inner, running = Inner(), None
    planned = finished = unclosed = 0
    has_failed, begun = False, (0, 0)

    def add(name: str, state: State, output: str = "") -> None:
        start = found.start() if (found := _FAILURE.search(output)) else None
        message = "" if start is None else output[start : start + 2000].partition("\n\n")[0]
        kept = output[start:][:MAX_TEXT] if state is State.FAILED else ""
        hints, count = _hints(name, tree), len(_FAILURE.findall(output))
        if state is State.SKIPPED and (skip := _SKIP.search(output)):
            message = skip[2]
            if not message and has_failed and not _skips_itself(int(skip[1]), hints, tree):
                inner.unfinished = FAILED_FAST
        faults = {FAILURES: count} if count > 1 else {}
        inner.cases.append(Case(name, state, message, kept, hints=hints, faults=faults))

    for event in events:
        word, name = event["word"], event["name"]
        if running:
            if word in _ENDINGS and name == running["name"]:
                add(name, _ENDINGS[word], text[running.end() : event.start()])
                running, finished = None, finished + 1
                has_failed |= word == "FAILED"
        elif event["planned"]:
            planned, unclosed = planned + int(event["planned"]), unclosed + 1
            has_failed, begun = False, (event.end(), finished)
        elif event["ran"]:
            unclosed -= 1
            # After a skip in a global set-up it says that every test ran and passed.
            skip = _SKIP.search(text, begun[0], event.start()) if finished == begun[1] else None
            if skip:
                planned -= int(event["ran"])
                inner.skipped = skip[2] or SKIPPED_IN_SET_UP
        elif word == "RUN" and name in ended:
            running = event
        elif word == "RUN":
            add(name, State.FAILED, text[event.end() : event.end() + MAX_TEXT])
            inner.unfinished = f"it stopped in {name}"
        elif word == "DISABLED":
            add(name, State.SKIPPED)
        elif word == "FAILED" and event["rest"].startswith(" SetUpTestSuite"):
            inner.cases.append(Case(name.rstrip(":"), State.FAILED, event["rest"]))
    if not inner.unfinished and (unclosed or finished != planned):
        inner.unfinished = f"it stopped after {finished:,} of its {planned:,} cases"
    if finished or inner.unfinished:
        inner.skipped = ""
    inner.singled_out = planned == 1 and _FILTER.findall(text) == [c.name for c in inner.cases]
    return inner


def _skips_itself(line: int, hints: tuple[str, ...], tree: Tree) -> bool:
    """Under fail-fast a skip is placed at the test's definition, and not at a ``GTEST_SKIP``."""
    source = tree.text(tree.relative(hints[0]) or "") if hints else ""
    return bool(source) and not _DEFINES.search("".join(source.split("\n")[line - 1 : line]))


def _hints(name: str, tree: Tree) -> tuple[str, ...]:
    """Parameters and types add parts to both halves, as in ``Prefix/Suite/0.Name/1``."""
    suites, _, own = name.partition(".")
    for ending in (f".{own.partition('/')[0]}", ""):
        for suite in reversed(suites.split("/")):
            if files := tree.googletest_files.get(suite + ending):
                return tree.hint_at(files)
    return ()
