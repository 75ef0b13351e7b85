"""What a GoogleTest program prints."""

import re

from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import MAX_TEXT, Case, Inner, State

# A test's own output may lack its last newline, so no marker is bound to the start of a line.
_EVENT = re.compile(
    r"\[==========\] (?:Running (?P<planned>\d{1,9}) tests? from|(?P<ran>\d+) tests? from .* ran\.)"
    r"|\[ +(?P<word>RUN|OK|FAILED|SKIPPED|DISABLED) +\] (?P<name>[^\s,]+)(?P<rest>.*)"
)
_ENDINGS = {"OK": State.PASSED, "FAILED": State.FAILED, "SKIPPED": State.SKIPPED}
_FAILURE = re.compile(r"^.*(?:: Failure$|: error: )", re.MULTILINE)
_FILTER = re.compile(r"^Note: Google Test filter = (.*)", re.MULTILINE)


def read_googletest(text: str, tree: Tree) -> Inner | None:
    events = [*_EVENT.finditer(text)] if "[==========] Running " in text else []
    if not events:
        return None
    ended = {event["name"] for event in events if event["word"] in _ENDINGS}
    inner, running = Inner(), None
    planned = finished = unclosed = 0

    def add(name: str, state: State, output: str = "") -> None:
        start = found.start() if (found := _FAILURE.search(output)) else None
        message = "" if start is None else output[start : start + 2000].partition("\n\n")[0]
        kept = output[start:][:MAX_TEXT] if state is State.FAILED else ""
        inner.cases.append(Case(name, state, message, kept, hints=_hints(name, tree)))

    for event in events:
        word, name = event["word"], event["name"]
        if running:
            if word in _ENDINGS and name == running["name"]:
                add(name, _ENDINGS[word], text[running.end() : event.start()])
                running, finished = None, finished + 1
        elif event["planned"]:
            planned, unclosed = planned + int(event["planned"]), unclosed + 1
        elif event["ran"]:
            unclosed -= 1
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
    inner.singled_out = planned == 1 and _FILTER.findall(text) == [c.name for c in inner.cases]
    return inner


def _hints(name: str, tree: Tree) -> tuple[str, ...]:
    """Parameters and types add parts to both halves, as in ``Prefix/Suite/0.Name/1``."""
    suites, _, own = name.partition(".")
    for ending in (f".{own.partition('/')[0]}", ""):
        for suite in reversed(suites.split("/")):
            if files := tree.googletest_files.get(suite + ending):
                return tree.hint_at(files)
    return ()
