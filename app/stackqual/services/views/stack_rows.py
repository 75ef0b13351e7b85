"""The rows of a stack's pulls in one repository, read many at a time."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.document import Qualification
from stackqual.domain.pulls import split_name
from stackqual.services.views.glances import Glance, glances
from stackqual.services.views.layers import Layer
from stackqual.store import qualifications
from stackqual.store.tables import LinkRow, PullRow, QualificationRow


class StackRows:
    def __init__(self, session: Session, start: PullRow) -> None:
        self._session, self._start = session, start
        self._asked: set[str] = set()
        self._pulls: dict[str, PullRow] = {}
        self._glances: dict[int, Glance] = {}
        self._judged: dict[int, QualificationRow] = {}
        self._above = defaultdict[str, set[str]](set)

    def __contains__(self, name: str) -> bool:
        return name in self._asked

    def load(self, names: Iterable[str]) -> None:
        """Those of other repositories are passed over."""
        new, session, here = set(names) - self._asked, self._session, self._start.repository
        self._asked |= new
        keys = [key for repo, key in map(split_name, new) if repo.lower() == here.key]
        if not keys:
            return
        is_here, is_named = PullRow.repository_id == here.id, PullRow.key.in_(keys)
        self._pulls |= {p.key: p for p in session.scalars(select(PullRow).where(is_here, is_named))}
        found = glances(session, [here.id], None, is_named)
        self._glances |= {one.id: one for one in found}
        newest = QualificationRow.id.in_([one.judged for one in found])
        judged = session.scalars(select(QualificationRow).where(newest))
        self._judged |= {row.pull_id: row for row in judged}
        linked = LinkRow.link.in_([f"pull:{here.key}{key.lower()}" for key in keys])
        query = select(LinkRow.link, PullRow.key, PullRow.repository_id).join(PullRow)
        query, repo = query.where(linked, PullRow.state == "open"), self._start.pull.repo
        # With the repository in the query, SQLite would go through all of its pulls.
        for link, key, repository in session.execute(query):
            if repository == here.id and key.startswith("#"):
                self._above[link].add(repo + key)

    def find(self, key: str) -> PullRow | None:
        return self._pulls.get(key)

    def latest(self, pull: PullRow) -> QualificationRow | None:
        if pull.id in self._glances:
            return self._judged.get(pull.id)
        return qualifications.latest(self._session, pull.id)

    def resting_on(self, name: str) -> set[str]:
        return self._above[f"pull:{name.lower()}"]

    def layer_alone(self, pull: PullRow) -> Layer | None:
        """Its present layer, if a glance tells it, with no claim for the chain below.

        Reading each layer's chain would take time in the square of a stack's depth.
        """
        one = self._glances.get(pull.id)
        if one is None or one.position is None:
            return None
        row = self._judged[pull.id]
        found = Qualification(
            **vars(row.inputs.stack) | vars(row.judgement) | {"title": pull.pull.title},
            id=row.id,
            stack_verdict=None,
            fresh=False,
            ready=one.position.ready,
            requalification_due=one.position.requalification_due,
            approvals=one.position.approvals,
            policy=row.inputs.policy.name,
        )
        return Layer(pull.pull, found, one.local, created_at=row.created_at)
