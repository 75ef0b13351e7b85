"""One qualification, found by its pull or by its id."""

from stackqual.domain.document import Qualification
from stackqual.services.context import Context
from stackqual.services.documents import find_pull, pull_document


def of_pull(context: Context, repo: str, number: int) -> Qualification:
    with context.database.read() as session:
        return pull_document(session, find_pull(session, repo, number))
