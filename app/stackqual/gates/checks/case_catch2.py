"""What a Catch2 program, v2 or v3, prints. It has to be asked for the cases that pass."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from stackqual.gates.checks.case_faults import FAILURES, named_faults
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import MAX_TEXT, Case, Inner, State

OTHERS = "(the cases that pass)"

_STARTS = re.compile(r" is a Catch2? v[\d.]+\S* host application\.$|^Randomness seeded to: ", re.M)
_TOTALS = re.compile(
    r"^All tests passed \(\d+ assertions? in (?P<all>\d{1,9}) test cases?\)$"
    r"|^test cases: +(?P<total>\d{1,9})(?P<parts> \|.*)?\nassertions: ",
    re.MULTILINE,
)
_HEADER = re.compile(r"-{70,200}\n((?:.+\n){1,50}?)-{70,200}\n.*\n\.{70,200}\n")
_VERDICT = re.compile(r"^.*: (FAILED|SKIPPED):$", re.MULTILINE)
_FATAL = "due to a fatal error condition:"
_LISTED_V2 = re.compile(r'^(?:"(#.*)"|(.*))\t@(.*):\d+$', re.MULTILINE)
_LISTED_V3 = re.compile(r"<Name>([^<]*)</Name>(?:\s*<(?!File>|Name>)[^<]*)*<File>([^<]*)</File>")


def read_catch2(
    text: str, tree: Tree, command: Sequence[str] = (), folder: str = ""
) -> Inner | None:
    totals = [*_TOTALS.finditer(text)]
    if not totals and not _STARTS.search(text):
        return None
    counts = Counter[str]()
    for found in totals:
        counts["total"] += int(found["all"] or found["total"])
        counts["passed"] += int(found["all"] or 0)
        for number, word in re.findall(r"\| +(\d{1,9}) ([a-z ]*[a-z])", found["parts"] or ""):
            counts[word] += int(number)
    told = _told(text)
    crashed = next((case.name for case in told.values() if _FATAL in case.text), None)
    # A filter that fits one case is how catch_discover_tests runs each.
    filters = "".join(re.findall(r"^Filters: (.*)", text, re.MULTILINE)).replace("\\", "")
    if filters and counts["total"] == 1 and (not crashed or crashed in filters):
        name = filters.removeprefix('"').removesuffix('"')
        hints = tree.hint_at(tree.quoting_files.get(name, set()))
        cases = [*told.values()] or [Case(name, State.PASSED)]
        return Inner([replace(case, hints=hints) for case in cases], singled_out=True)

    can_ask = len(totals) == 1 and bool(command) and tree.is_compiled(command[0])
    if can_ask and counts["failed as expected"]:
        for name, _ in _listed([command[0], "[!mayfail],[!shouldfail]"], folder, tree):
            if (key := _key(name)) in told and _FATAL not in told[key].text:
                told[key] = Case(name, State.EXPECTED_FAILURE)
    inner = Inner([*told.values()])
    if crashed or not totals or _STARTS.search(text, totals[-1].end()):
        inner.unfinished = f"it stopped in {crashed}" if crashed else "it stopped before its totals"
        return inner
    listed = _listed(command, folder, tree) if can_ask else []
    inner.cases = [*_named(listed, told)]
    if len(listed) != counts["total"] or told.keys() - {_key(name) for name, _ in listed}:
        inner.cases = [*told.values(), *[Case(OTHERS, State.PASSED)] * bool(counts["passed"])]
    if counts["failed"] and len(listed) > counts["total"]:
        inner.unfinished = f"it stopped after {counts['total']:,} of its {len(listed):,} cases"
    elif sum(case.state is State.FAILED for case in inner.cases) < counts["failed"]:
        inner.unfinished = "it counts more failures than it names"
    return inner


def _told(text: str) -> dict[str, Case]:
    """The cases that failed or were skipped. Each section of one has a header of its own."""
    told: dict[str, Case] = {}
    failures, sections = Counter[str](), defaultdict(set)
    parts = _HEADER.split(text)
    for header, body in zip(parts[1::2], parts[2::2], strict=True):
        # A long name is wrapped, and the sections under it are indented by two.
        lines = takewhile(lambda line: not re.match(r"  \S", line), header.splitlines())
        name = " ".join(map(str.strip, lines))
        failure = next((found for found in _VERDICT.finditer(body) if found[1] == "FAILED"), None)
        known = told.get(key := _key(name))
        if failure:
            failures[key] += _VERDICT.findall(body).count("FAILED")
            sections[key].add(" ".join(header.split())[len(name) :].strip())
        if failure and (not known or known.state is State.SKIPPED or _FATAL in body):
            shown = body[failure.start() :][:MAX_TEXT]
            told[key] = Case(name, State.FAILED, shown.partition("\n\n")[0], shown)
        elif not known and (skip := _VERDICT.search(body)):
            why = body[skip.end() :][:2000].partition("\n\n")[0].partition("with message:")[2]
            told[key] = Case(name, State.SKIPPED, why)
    for key, count in failures.items():
        told[key] = replace(told[key], faults={FAILURES: count, **named_faults(sections[key])})
    return told


def _key(name: str) -> str:
    """Wrapping adds a hyphen or a line break in the middle of a word."""
    return name if len(name) < 60 else re.sub(r"[\s-]", "", name)


def _listed(command: Sequence[str], folder: str, tree: Tree) -> list[tuple[str, str]]:
    """The names and files of the cases that the command runs. Each version refuses one option."""
    text = tree.ask([*command, "--list-test-names-only", "--verbosity", "high"], folder)
    if found := _LISTED_V2.findall(text):
        return [(quoted or name, file) for quoted, name, file in found]
    text = tree.ask([*command, "--list-tests", "--reporter", "xml"], folder)
    return [(html.unescape(name), html.unescape(file)) for name, file in _LISTED_V3.findall(text)]


def _named(listed: Sequence[tuple[str, str]], told: dict[str, Case]) -> Iterator[Case]:
    for name, file in listed:
        case = told.get(_key(name)) or Case(name, State.PASSED)
        yield replace(case, name=name, hints=(re.sub(r"^(\.\./)+", "", file),))
