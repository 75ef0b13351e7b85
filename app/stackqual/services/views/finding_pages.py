"""What the pages about findings show besides the findings."""

from dataclasses import dataclass

from stackqual.domain.findings import Severity
from stackqual.services.context import Context
from stackqual.services.lookup import find_pull
from stackqual.services.reviews.placing import Excerpt, Placer
from stackqual.services.views.findings import Counts, counts
from stackqual.services.views.layers import Layer, standing_layer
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
        heads = [revision.head for revision in row.revisions]
        layer = standing_layer(session, row)
        return Frame(layer, counts(session, row.id), heads, findings.unvetted(session, row))


def excerpt(
    context: Context, repo: str, number: int, revision: str, file: str | None, line: int | None
) -> Excerpt | None:
    with context.database.read() as session:
        placer = Placer(context, session, find_pull(session, repo, number))
        return placer.excerpt(revision, file, line)
