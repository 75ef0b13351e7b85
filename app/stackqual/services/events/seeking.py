"""Fetches the pulls that others rest on, and that closed before stackqual was listening."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from sqlalchemy import select

from stackqual.domain.comments import with_comments
from stackqual.domain.edges import written_edges
from stackqual.domain.pulls import pull_number
from stackqual.github.payloads import PullRequest
from stackqual.services.events.reading import Found, Reader
from stackqual.store.tables import LinkRow, PullRow
from stackqual.store.tables.intake import SoughtRow

_MOST_FROM_BRANCH = 5


class Seeker:
    """A key is ``#N``, or ``@branch`` for the pulls from a branch."""

    def __init__(self, reader: Reader, listed: Mapping[int, PullRequest], requests: int) -> None:
        """``requests`` is the most to spend: anyone may write a text that names thousands."""
        self.reader, self.listed, self.requests = reader, listed, requests
        self.repository, self.database = reader.repository, reader.context.database
        self.branches = {
            sent.head.ref: sent
            for sent in listed.values()
            if not sent.as_pull(self.repository.name).from_fork
        }
        self.done: set[int] = set()
        here = {"repository_id": self.repository.id}
        with self.database.read() as session:
            self.known = set(session.scalars(select(PullRow.key).filter_by(**here)))
            self.known |= set(session.scalars(select(SoughtRow.key).filter_by(**here)))
        self.known.add(f"@{self.repository.default_branch}")

    def linked(self) -> list[str]:
        """What resolved stacks rest on, other repositories' and maintainers' edges included."""
        prefixes = {f"pull:{self.repository.key}#": "#", f"branch:{self.repository.id}:": "@"}
        links = select(LinkRow.link).join(PullRow).where(PullRow.state == "open").distinct()
        with self.database.read() as session:
            return [
                sign + link.removeprefix(prefix)
                for prefix, sign in prefixes.items()
                for link in session.scalars(
                    links.where(LinkRow.link.startswith(prefix, autoescape=True))
                )
            ]

    def store(self, numbers: Iterable[int], keys: Iterable[str] = ()) -> None:
        """The pulls together with what they rest on, so that none is resolved without it."""
        batch = [self._read(n, self.listed.get(n)) for n in numbers if n not in self.done]
        waiting = deque([*keys, *(key for found in batch for key in self._needs(found))])
        sought = []
        while waiting:
            if (key := waiting.popleft()) in self.known:
                continue
            number = pull_number("", key)
            sent = self.listed.get(number) if number else self.branches.get(key[1:])
            if sent:
                more = [] if f"#{sent.number}" in self.known else [self._read(sent.number, sent)]
            elif self.requests > 0:
                self.requests -= 1
                sought.append(key)
                more = self._seek(key, number)
            else:
                continue
            self.known.add(key)
            batch += more
            waiting += (key for found in more for key in self._needs(found))
        if batch:
            self.reader.store(batch)
        if sought:
            with self.database.write() as session:
                for key in sought:
                    session.merge(SoughtRow(repository_id=self.repository.id, key=key))

    def _read(self, number: int, sent: PullRequest | None) -> Found:
        self.done.add(number)
        found = self.reader.read(number, sent)
        self.known.add(f"#{number}")
        return found

    def _seek(self, key: str, number: int | None) -> list[Found]:
        if key.startswith("#"):
            return [self._read(number, None)] if number and number < 2**31 else []
        head = f"{self.repository.name.partition('/')[0]}:{key[1:]}"
        listing = self.reader.github.get(self.repository.name, "pulls", state="closed", head=head)
        found = [p for p in map(PullRequest.model_validate, listing) if p.head.ref == key[1:]]
        new = [p for p in found[:_MOST_FROM_BRANCH] if f"#{p.number}" not in self.known]
        return [self._read(p.number, p) for p in new]

    def _needs(self, found: Found) -> Iterator[str]:
        if found.pull is None:
            return
        pull = found.pull.as_pull(self.repository.name)
        if pull.state != "open" and pull.base_branch == self.repository.default_branch:
            return
        yield f"@{pull.base_branch}"
        said = (comment.as_comment() for comment in found.comments)
        for edge in written_edges(with_comments(pull, said, self.reader.context.settings.bots)):
            if number := pull_number(pull.repo, edge.pull):
                yield f"#{number}"
