"""A pull's revisions, and where the own change of each starts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.pulls import Pull, split_name
from stackqual.domain.records import Record
from stackqual.domain.reports import Verdict
from stackqual.domain.stack import Stack
from stackqual.git.history import holds
from stackqual.git.landings import landing_in
from stackqual.git.mirror import Mirror
from stackqual.git.own_commits import Ownership
from stackqual.services.context import Context
from stackqual.services.stacks.bases import Bases
from stackqual.services.stacks.stored_stacks import StoredStacks
from stackqual.store import repositories
from stackqual.store.tables import PullRow, QualificationRow

_SHORT_ID = re.compile(r"[0-9a-f]{7,40}")


class Revision(Record):
    number: int
    """From 1, in the order that the heads were seen."""
    head: str
    seen_at: datetime
    current: bool
    qualification: int | None
    """The newest one of this head."""
    verdict: Verdict | None


@dataclass(frozen=True)
class OwnChange:
    head: str
    ground: str
    """The branch without its own commits."""
    commits: tuple[str, ...]
    carried: tuple[str, ...]
    estimated: bool = False


def revisions_of(session: Session, pull: PullRow) -> list[Revision]:
    row = QualificationRow
    query = select(row.head, row.id, row.verdict).filter_by(pull_id=pull.id).order_by(row.id)
    newest = {head: (id, verdict) for head, id, verdict in session.execute(query)}
    found = []
    for number, revision in enumerate(pull.revisions, 1):
        id, verdict = newest.get(revision.head, (None, None))
        found.append(
            Revision(
                number=number,
                head=revision.head,
                seen_at=revision.seen_at,
                current=revision.head == pull.pull.head,
                qualification=id,
                verdict=Verdict(verdict) if verdict else None,
            )
        )
    return found


def named_revision(revisions: Sequence[Revision], name: str) -> Revision:
    by_number = {str(revision.number): revision for revision in revisions}
    by_head = {revision.head: revision for revision in revisions}
    if found := by_number.get(name) or by_head.get(named_commit(list(by_head), name) or ""):
        return found
    raise NotFoundError(f"This pull has no revision {name!r}; give its number or its head.")


def named_commit(commits: Sequence[str], name: str) -> str | None:
    if not _SHORT_ID.fullmatch(name := name.lower()):
        return None
    found = [commit for commit in commits if commit.startswith(name)]
    if len(found) > 1:
        raise StackqualError(f"More than one commit starts with {name}; give more of its id.")
    return found[0] if found else None


def own_change(context: Context, session: Session, pull: PullRow, revision: Revision) -> OwnChange:
    mirror, head = context.mirror(pull.repository.name), revision.head
    if not mirror.has_commit(head):
        raise NotFoundError(f"Revision {revision.number}, at {head[:10]}, has not been fetched.")
    stack = None
    if revision.qualification:
        stack = session.get_one(QualificationRow, revision.qualification).inputs.stack
        if stack.layers and mirror.has_commit(ground := stack.layers[-1].merge_base):
            return OwnChange(head, ground, stack.own_commits, stack.carried)
    return _estimated(context, session, pull, head, stack)


def _estimated(
    context: Context, session: Session, row: PullRow, head: str, stack: Stack | None
) -> OwnChange:
    """For a head that was replaced before it was resolved, or whose graph is broken."""
    query = select(QualificationRow.inputs).filter_by(pull_id=row.id)
    if stack is None and (
        inputs := session.scalar(query.order_by(QualificationRow.id.desc()).limit(1))
    ):
        stack = inputs.stack
    stored = StoredStacks(context, session, row.repository)
    mirror, known, heads = stored.mirror, stored.pulls, [r.head for r in row.revisions]
    earlier = tuple(heads[: heads.index(head)])
    pull = row.pull.model_copy(update={"head": head, "earlier_heads": earlier})

    def last_known(branch: str) -> str:
        if found := repositories.target(session, row.repository_id, branch):
            return found.commit
        raise NotFoundError(f"{branch} has not been fetched.")

    # A page must not wait for the network.
    lookups = replace(stored.lookups, tip_of=last_known, branch_names=tuple)
    branches = Bases(mirror, known, row.repository.default_branch, last_known, lookups).branches
    below = [*reversed(list(branches.chain(pull))[1:])]
    for prerequisite in stack.prerequisites if stack else ():
        if split_name(prerequisite.pull)[0].lower() == pull.repo.lower():
            below += filter(None, [known.named(prerequisite.pull)])
    below = list({other.name: other for other in below if other.name != pull.name}.values())
    below = [other for other in below if mirror.has_commit(other.head)]
    target = repositories.target(session, row.repository_id, branches.target(pull))
    base = _base(mirror, pull, [target.commit if target else None, stack.base if stack else None])
    landings = {
        other.name: landing
        for other in below
        if other.state != "open" and (landing := landing_in(mirror, base, other))
    }
    own = Ownership(mirror, known, base, [*below, pull], landings).own_commits(pull, below)
    carried = tuple(share.pull.name for share in own.carried)
    return OwnChange(head, own.merge_base, own.commits, carried, estimated=True)


def _base(mirror: Mirror, pull: Pull, known: list[str | None]) -> str:
    """The newest known commit of the target at which the head had not landed."""
    if pull.landing and mirror.has_commit(pull.landing):
        known = [*known, *map(str, mirror.commit(pull.landing).parent_ids[:1])]
    for base in known:
        if base and mirror.has_commit(base) and not holds(mirror.path, base, pull.head):
            return base
    raise NotFoundError(
        f"Where the own change of {pull.head[:10]} starts is not known: it has no resolved stack, "
        "and no commit of its target from before it landed has been fetched."
    )
