"""Matches a pull's ``Expect: breaks PATTERN`` lines with tests, and suggests such lines.

Unlike an item's path, a test's name can be any text, and a test has several names.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from stackqual.core.claims import AFTER_PATTERN, expectations_in, pattern_in
from stackqual.core.gate_context import GateContext
from stackqual.core.patterns import path_matcher
from stackqual.core.reasons import Code, Reason
from stackqual.core.stack import Expectation
from stackqual.core.text import counted, listed
from stackqual.gates.formats.test_reports.cases import own_name, programs_of
from stackqual.gates.pull_claims import break_patterns
from stackqual.gates.tests.comparison import label

_Aliases = Mapping[str, Sequence[str]]
"""For each test, every name that a claim may use for it, with the most exact name first."""
_LOST_IN_MARKDOWN = re.compile(r"""</?[A-Za-z][^<>]*>|["'`\\\u2018\u2019\u201c\u201d]""")
_MOST_ADVISED = 8


def aliases_of(name: str, file: str | None) -> list[str]:
    """Returns the names that a claim may use for a test.

    These are its name in the report, its name as its runner prints it, those names without
    parameters, and its file and programs.
    """
    name = name.partition("\t")[0]
    parts = name.split("::")
    endings = ["::".join(parts[n:]).strip() for n in range(min(len(parts), 10))]
    endings += [f"{file}::{ending}" for ending in endings[1:] if file]
    if file and file.endswith(".py") and (group := parts[0].rpartition(".")[2])[:1].isupper():
        endings.append("::".join([file, group, *parts[1:]]))
    endings += [own_name(name), name.rpartition(" - ")[2]]
    # Meson puts the project and the suite first.
    endings += [re.split(r" / |:(?!:)", parts[0])[-1]]
    bare = [ending.partition("[")[0] for ending in endings]
    containers = [file or "", *(program.strip() for program in programs_of(name))]
    return list(dict.fromkeys(filter(None, [*endings, *bare, *containers])))


def claims_for(expectations: Sequence[Expectation], tests: _Aliases) -> dict[str, Expectation]:
    """Maps each test that a claim covers to that claim."""
    claims = [claim for claim in expectations if claim.claim == "breaks" and claim.name]
    named = defaultdict(list)
    for test, aliases in tests.items() if claims else ():
        for alias in aliases:
            named[_plain(alias)].append(test)
    found: dict[str, Expectation] = {}
    for claim in claims:
        text = _plain(claim.words or claim.name or "")
        # Match full names first: " - " or ": " in a name looks like the start of an explanation.
        for name in sorted((name for name in named if name and name in text), key=len)[::-1]:
            listed_name = (
                rf"(?:^|(?<=, )|(?<= and )){re.escape(name)}(?=$|, | and |{AFTER_PATTERN})"
            )
            if (at := re.search(listed_name, text)) and _is_before_explanation(text, at.start()):
                text = f"{text[: at.start()]}\0{text[at.end() :]}"
                found = dict.fromkeys(named[name], claim) | found
        rest = pattern_in(text) if "\0" in text else claim.name
        if patterns := tuple(one for one in break_patterns(rest or "") if "\0" not in one):
            matches = path_matcher(patterns)
            found = {t: claim for t, aliases in tests.items() if any(map(matches, aliases))} | found
    return found


def claim_line(tests: _Aliases) -> str:
    """Returns an ``Expect: breaks`` line that covers the first few tests.

    The line is parsed here again, to make sure that it works as printed.
    """
    some = dict(list(tests.items())[:_MOST_ADVISED])
    names = [
        next((alias for alias in aliases if _covers([alias], {test: aliases})), "**")
        for test, aliases in some.items()
    ]
    names = list(dict.fromkeys(names))
    return _line(names if _covers(names, some) else names[:1])


def claim_advice(tests: _Aliases) -> str:
    """Returns the next step for removed tests that the change breaks."""
    line = claim_line(tests)
    is_all = claims_for(expectations_in([line]), tests).keys() == tests.keys()
    return (
        f"If that is intended, add the line `{line}` to the pull's description, or to a commit "
        f"message of a local branch{'' if is_all else ', and name the others or use a pattern'}. "
        "Otherwise put the tests back and fix the change."
    )


def claim_notes(
    context: GateContext, claims: Mapping[str, Expectation], files: Mapping[str, str | None]
) -> Iterator[Reason]:
    """Yields one note for each claim, which lists the tests that it covers."""
    covered = defaultdict(list)
    for test, claim in claims.items():
        covered[claim].append(test)
    for claim, tests in covered.items():
        names = map(label, tests)
        yield Reason(
            code=Code.EXPECTED_BREAK,
            message=f'The pull says "{claim.quote}", and in gate {context.name} it removes '
            f"{counted(len(tests), 'test')} that would no longer pass: {listed(names, 20)}.",
            next_step="Check in review that breaking these tests is acceptable.",
            gate=context.name,
            files=tuple(dict.fromkeys(files.get(test) or test for test in tests[:100])),
        )


def _is_before_explanation(text: str, at: int) -> bool:
    return not re.search(" because ", text[:at])


def _plain(text: str) -> str:
    return " ".join(_LOST_IN_MARKDOWN.sub("", text).split()).rstrip(".;")


def _line(names: Sequence[str]) -> str:
    return f"Expect: breaks {', '.join(names)}"


def _covers(names: Sequence[str], tests: _Aliases) -> bool:
    claims = expectations_in([line := _line(names)])
    is_one_claim = len(claims) == 1 and "`" not in line
    return is_one_claim and claims_for(claims, tests).keys() == tests.keys()
