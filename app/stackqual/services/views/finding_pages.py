"""What the pages about findings show besides the findings."""

from dataclasses import dataclass

from stackqual.domain.document import Qualification
from stackqual.domain.errors import NotFoundError
from stackqual.domain.findings import Severity
from stackqual.domain.reports import State
from stackqual.services.context import Context
from stackqual.services.documents import find_pull
from stackqual.services.placing import Excerpt, Placer
from stackqual.services.views.findings import Counts, counts
from stackqual.services.views.layers import Layer, present_layer
from stackqual.store import findings


@dataclass(frozen=True)
class Frame:
    layer: Layer
    counts: Counts
    revisions: list[str]
    """Oldest first."""
    unvetted: dict[str, Severity]


def frame(context: Context, repo: str, number: int) -> Frame:
    with context.database.read() as session:
        row = find_pull(session, repo, number)
        try:
            layer = present_layer(session, row)
        except NotFoundError:  # Findings outlast their pull's qualifications.
            known = row.pull.model_dump(include={"repo", "number", "title", "draft", "head"})
            unjudged = Qualification(**known, pull=row.pull.name, state=State.QUEUED)
            layer = Layer(row.pull, unjudged, row.repository.local, superseded=True)
        heads = [revision.head for revision in row.revisions]
        tally = counts(session, [row.id])[row.id]
        return Frame(layer, tally, heads, findings.unvetted(session, row))


def excerpt(
    context: Context, repo: str, number: int, revision: str, file: str | None, line: int | None
) -> Excerpt | None:
    with context.database.read() as session:
        placer = Placer(context, session, find_pull(session, repo, number))
        return placer.excerpt(revision, file, line)
