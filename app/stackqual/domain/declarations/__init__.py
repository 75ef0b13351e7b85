"""The prerequisites that a pull's description and comments name."""

import re
from collections.abc import Callable, Iterator

from stackqual.domain.declarations.mentions import Certainty
from stackqual.domain.declarations.phrases import HINT
from stackqual.domain.declarations.reader import Statement, read
from stackqual.domain.declarations.references import may_name_a_pull
from stackqual.domain.pulls import MOST_PULLS, Pull
from stackqual.domain.records import Record
from stackqual.domain.stack import Source

__all__ = [
    "Certainty",
    "Declaration",
    "declared_by",
    "listed_with",
    "overlong_range",
    "unresolved_mentions",
]


class Declaration(Record):
    pull: str
    source: Source
    commit: str | None = None
    """The commit that the text pins the pull to, perhaps abbreviated."""
    quote: str = ""
    """The line that it came from, in at most 200 characters."""
    host: str | None = None
    """Of the URL that named the pull, if one did."""
    in_range: bool = False
    """Only the inside of a range names it, so the number may be that of an issue."""


def declared_by(pull: Pull) -> tuple[Declaration, ...]:
    """In the order written. A pull appears again only with another pin."""
    if pull.number is None:
        # A local branch has no text but the other branches that it merged, as `Clone` lists them.
        lines = re.finditer(r"^Depends on (\S+)$", pull.body, re.M)
        return tuple(
            Declaration(pull=line[1], source="base_branch", quote=line[0][:200]) for line in lines
        )
    found: dict[tuple[str, str | None], Declaration] = {}
    for statement, source in _statements(pull, may_name_a_pull):
        if (named := statement.reference) and not statement.beside:
            key = named.pull.lower(), named.commit
            if key not in found or (found[key].in_range and not statement.in_range):
                found[key] = Declaration(
                    pull=named.pull,
                    source=source,
                    commit=named.commit,
                    quote=statement.quote,
                    host=named.host,
                    in_range=statement.in_range,
                )
    return tuple(found.values())


def unresolved_mentions(pull: Pull, least: Certainty = Certainty.POSSIBLE) -> tuple[str, ...]:
    """Quotes that declare a dependency but do not say on which pull."""
    unnamed = (each for each, _ in _statements(pull, HINT.search) if not each.reference)
    return tuple(dict.fromkeys(each.quote for each in unnamed if each.certainty >= least))


def listed_with(pull: Pull) -> tuple[str, ...]:
    """All the pulls of its stack lists, itself included."""
    members = (each.reference for each, _ in _statements(pull, may_name_a_pull) if each.beside)
    return tuple(dict.fromkeys(member.pull for member in members if member))[:MOST_PULLS]


def overlong_range(pull: Pull) -> str | None:
    """The quote of a range that was not read, as it has more pulls than a stack may hold."""
    statements = _statements(pull, may_name_a_pull)
    return next((each.quote for each, _ in statements if each.too_many), None)


def _statements(
    pull: Pull, worth_parsing: Callable[[str], object]
) -> Iterator[tuple[Statement, Source]]:
    if pull.number is None:
        return
    if worth_parsing(pull.body):
        for statement in read(pull.repo, pull.number, pull.body):
            yield statement, "stack_list" if statement.in_stack_list else "text"
    for comment in pull.comments:
        # Deleted accounts have no name, and are not all the same person.
        by_author = bool(pull.author) and comment.author.lower() == pull.author.lower()
        if (by_author or comment.trusted) and worth_parsing(comment.body):
            for statement in read(pull.repo, pull.number, comment.body):
                yield statement, "comment"
