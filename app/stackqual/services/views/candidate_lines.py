"""Gates name the candidate's lines, while diffs and findings number the head's."""

from stackqual.domain.errors import NotFoundError
from stackqual.git.following import Follower, Place
from stackqual.services.context import Context
from stackqual.services.views.layers import Layer, find_qualification


def in_head(
    context: Context, layer: Layer, id: int, head: str, path: str, line: int | None
) -> Place:
    """Where a place in the candidate of qualification ``id``, one of that pull's, is in a head."""
    with context.database.read() as session:
        row = find_qualification(session, id)
        is_own = row.pull.pull.name == layer.pull.name
        candidate = row.inputs.stack.candidate
    if not is_own or candidate is None:
        raise NotFoundError(f"There is no qualification {id}.")
    mirror = context.mirror(layer.pull.repo)
    if not (mirror.has_commit(candidate.commit) and mirror.has_commit(head)):
        return Place(None)
    return Follower(mirror).follow(candidate.commit, head, path, line)
