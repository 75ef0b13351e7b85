"""``Expect: breaks PATTERN`` for tests, whose names are any text and not only paths."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from stackqual.domain.declarations.claims import AFTER_PATTERN, expectations_in, pattern_in
from stackqual.domain.expectations import Expectation
from stackqual.domain.globs import path_matcher
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.trial import Trial
from stackqual.domain.wording import counted, listed
from stackqual.gates.breaks import patterns_of
from stackqual.gates.checks.cases import own_name, programs_of
from stackqual.gates.suites.items import label

Aliases = Mapping[str, Sequence[str]]
"""All that each test may be called, the most exact first."""
_LOST_IN_MARKDOWN = re.compile(r"""</?[A-Za-z][^<>]*>|["'`\\\u2018\u2019\u201c\u201d]""")
_MOST_ADVISED = 8


def aliases_of(name: str, file: str | None) -> list[str]:
    """As reports print it, as its tool does, without its parameters, and what holds it."""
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
    holders = [file or "", *(program.strip() for program in programs_of(name))]
    return list(dict.fromkeys(filter(None, [*endings, *bare, *holders])))


def claims_for(expectations: Sequence[Expectation], tests: Aliases) -> dict[str, Expectation]:
    """The claim that covers each test, if one does."""
    claims = [claim for claim in expectations if claim.claim == "breaks" and claim.name]
    named = defaultdict(list)
    for test, aliases in tests.items() if claims else ():
        for alias in aliases:
            named[_plain(alias)].append(test)
    found: dict[str, Expectation] = {}
    for claim in claims:
        text = _plain(claim.words or claim.name or "")
        # A name comes first, since its " - " or ": " would pass for the start of a remark.
        for name in sorted((name for name in named if name and name in text), key=len)[::-1]:
            listed_name = (
                rf"(?:^|(?<=, )|(?<= and )){re.escape(name)}(?=$|, | and |{AFTER_PATTERN})"
            )
            if (at := re.search(listed_name, text)) and _is_before_remark(text, at.start()):
                text = f"{text[: at.start()]}\0{text[at.end() :]}"
                found = dict.fromkeys(named[name], claim) | found
        rest = pattern_in(text) if "\0" in text else claim.name
        if patterns := tuple(one for one in patterns_of(rest or "") if "\0" not in one):
            matches = path_matcher(patterns)
            found = {t: claim for t, aliases in tests.items() if any(map(matches, aliases))} | found
    return found


def _is_before_remark(text: str, at: int) -> bool:
    return not re.search(" because ", text[:at])


def _plain(text: str) -> str:
    return " ".join(_LOST_IN_MARKDOWN.sub("", text).split()).rstrip(".;")


def line_for(tests: Aliases) -> str:
    """A line that covers the first few of them. It is read back here, so it works as printed."""
    some = dict(list(tests.items())[:_MOST_ADVISED])
    names = [
        next((alias for alias in aliases if _covers([alias], {test: aliases})), "**")
        for test, aliases in some.items()
    ]
    names = list(dict.fromkeys(names))
    return _line(names if _covers(names, some) else names[:1])


def _line(names: Sequence[str]) -> str:
    return f"Expect: breaks {', '.join(names)}"


def _covers(names: Sequence[str], tests: Aliases) -> bool:
    claims = expectations_in([line := _line(names)])
    is_whole = len(claims) == 1 and "`" not in line
    return is_whole and claims_for(claims, tests).keys() == tests.keys()


def advice(tests: Aliases) -> str:
    line = line_for(tests)
    is_all = claims_for(expectations_in([line]), tests).keys() == tests.keys()
    return (
        f"If that is meant, add the line `{line}` to the pull's description, or to a commit "
        f"message of a local branch{'' if is_all else ', and name the others or use a pattern'}. "
        "Otherwise put the tests back and mend the change."
    )


def claim_notes(
    trial: Trial, claims: Mapping[str, Expectation], files: Mapping[str, str | None]
) -> Iterator[Reason]:
    covered = defaultdict(list)
    for test, claim in claims.items():
        covered[claim].append(test)
    for claim, tests in covered.items():
        names = map(label, tests)
        yield Reason(
            code=Code.EXPECTED_BREAK,
            message=f'The pull says "{claim.quote}", and in gate {trial.name} it does away with '
            f"{counted(len(tests), 'test')} whose old form does not pass: {listed(names, 20)}.",
            next_step="Review by eye whether those may break.",
            gate=trial.name,
            files=tuple(dict.fromkeys(files.get(test) or test for test in tests[:100])),
        )
