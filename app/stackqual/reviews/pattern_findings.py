"""Writes the text of a finding about a pattern of changed outputs."""

import re
from typing import NamedTuple
from urllib import parse

from stackqual.context import Context
from stackqual.core.change_phrases import item_name, whereabouts
from stackqual.core.errors import NotFoundError
from stackqual.core.reviews import LONGEST_TITLE
from stackqual.core.text import cut
from stackqual.db.lookup import find_pull
from stackqual.qualifications.changes import changes_of
from stackqual.qualifications.exports import code
from stackqual.qualifications.layers import find_qualification

_NAME_WIDTH, _LONGEST_DIFF = 300, 10_000


class FindingDraft(NamedTuple):
    title: str
    body: str
    head: str
    """The head that has the pattern."""


def draft_finding(
    context: Context, repo: str, number: int, id: int, gate: str, pattern_id: str, site: str
) -> FindingDraft:
    """A finding that shows a pattern of qualification ``id``, and links to its page on ``site``."""
    with context.database.read() as session:
        row, pull = find_qualification(session, id), find_pull(session, repo, number)
    if row.pull_id != pull.id:
        raise NotFoundError(f"{pull.pull.name} has no qualification {id}.")
    pattern = changes_of(context, id, gate, with_items=False).gates[0].pattern(pattern_id)

    def quote(text: str) -> str:
        return code(text, _NAME_WIDTH)

    where = whereabouts(pattern, quote)
    paragraphs = [f"Gate {quote(gate)} shows {quote(pattern.title)} in {where}."]
    if diff := pattern.example.diff[:_LONGEST_DIFF].rstrip("\n"):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", diff))])
        paragraphs.append(f"{fence}diff\n{diff}\n{fence}")
    url = f"{site}/qualifications/{id}/gates/{parse.quote(gate, safe='')}/patterns/{pattern.id}"
    item = item_name(pattern.example, quote)
    paragraphs.append(
        f"To check a repair, read the diff of {item} in that gate. [See the pattern]({url})."
    )
    title = cut(f"{gate}: {pattern.title}", LONGEST_TITLE)
    return FindingDraft(title, "\n\n".join(paragraphs), row.head)
