"""The qualification document of a pull, as it stands now.

``stack_verdict``, ``fresh``, ``ready`` and the layer that a reason names depend on other rows. They
are worked out at each read, so there is no moment in which a stored PASS speaks for a stack that
has changed under it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from stackqual.domain.broken_below import Judged, may_be_from_below, with_layers_named
from stackqual.domain.decisions import Approvals, person
from stackqual.domain.document import Qualification, Standing, is_due, is_ready, stack_verdict
from stackqual.domain.errors import NotFoundError
from stackqual.domain.facts import Inputs
from stackqual.domain.pulls import split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import State
from stackqual.services.events.withholding import is_withheld
from stackqual.services.judging.chains import (
    OPEN,
    PATIENCE,
    UNJUDGED,
    LayerRow,
    layer_columns,
    standings,
)
from stackqual.services.judging.policies import policy_of
from stackqual.services.security.closed_code import without_closed_code
from stackqual.store import decisions, groups, qualifications, repositories
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import PullRow, QualificationRow

Q = TypeVar("Q", bound=Qualification)


def pull_document(session: Session, pull: PullRow) -> Qualification:
    if pull.stale and pull.state == "open":
        return _unresolved(pull)
    row = qualifications.latest(session, pull.id)
    if row is None or row.head != pull.pull.head:
        raise NotFoundError(f"{pull.pull.name} has not been qualified at its present head.")
    return document(session, row)


def document(session: Session, row: QualificationRow) -> Qualification:
    pull = row.pull
    target = repositories.target(session, pull.repository_id, row.inputs.stack.target)
    is_outdated = row.superseded or pull.stale or row.head != pull.pull.head
    chain = _chain(session, row)
    found = assembled(
        Qualification,
        row,
        tip=target.commit if target and not target.pushes else None,
        chain=chain,
        approvals=_approvals(session, row),
        is_current=pull.state == "open" and not is_outdated,
        title=pull.pull.title,
        reasons=_reasons(session, row, chain),
    )
    return without_closed_code(session, pull.repository, found)


def assembled(
    model: type[Q],
    row: QualificationRow | Row[*tuple[Any, ...]],
    *,
    tip: str | None,
    chain: Mapping[str, Standing],
    approvals: Approvals,
    is_current: bool,
    **fields: object,
) -> Q:
    """``tip`` is the target's commit, unless a push to it is still to be fetched."""
    stack, judgement = row.inputs.stack, row.judgement
    due = is_due(tip, stack.base, row.stands_at)
    return model(
        **vars(stack) | vars(judgement) | fields,
        id=row.id,
        stack_verdict=stack_verdict(Standing(judgement.state, judgement.verdict), chain),
        ready=is_current and is_ready(stack, judgement.verdict, due, approvals),
        fresh=tip == stack.base and all(layer.same_base for layer in chain.values()),
        requalification_due=due,
        approvals=approvals,
        policy=row.inputs.policy.name,
    )


def own_approvals(inputs: Inputs, state: str, actors: Iterable[str]) -> Approvals:
    """Each person counts once."""
    people: dict[str, str] = {}
    for actor in actors:
        people.setdefault(person(actor), actor)
    return Approvals(required=_required_approvals(inputs, state), by=tuple(people.values()))


def _required_approvals(inputs: Inputs, state: str) -> int:
    """A pull's own policy may ask for more than the target's, and never for fewer."""
    if state == State.OUT_OF_SCOPE:
        return 0
    asked = policy.approvals if (policy := policy_of(inputs.policy)) else 0
    return max(asked, inputs.own_policy.approvals if inputs.own_policy else 0)


def _approvals(session: Session, row: QualificationRow) -> Approvals:
    stack = row.inputs.stack
    if stack.number is None:
        each = (_of_member(session, row, pull) for pull in groups.members(session, row).values())
        return next((approvals for approvals in each if approvals.lacking), Approvals())
    approving = decisions.holding(session, "approval", stack.change)
    return own_approvals(row.inputs, row.state, (each.made_by for each in approving))


def _of_member(session: Session, group: QualificationRow, pull: PullRow | None) -> Approvals:
    """Until the own change of its head is known, nobody has approved of that."""
    row = qualifications.latest(session, pull.id, SERVICE) if pull else None
    if pull and row and row.head == pull.pull.head:
        return _approvals(session, row)
    return own_approvals(group.inputs, group.state, ())


def _reasons(
    session: Session, row: QualificationRow, chain: Mapping[str, Standing]
) -> tuple[Reason, ...]:
    """Layers finish in any order, so the one that broke this baseline is named at each read."""
    layer = Judged(row.inputs.stack, row.judgement)
    if not may_be_from_below(layer) or (policy := policy_of(row.inputs.policy)) is None:
        return row.judgement.reasons
    ids = [one.qualification for one in chain.values() if one.qualification and one.same_base]
    lower = select(QualificationRow).where(QualificationRow.id.in_(ids))
    below = [
        Judged(one.inputs.stack, one.judgement)
        for one in session.scalars(lower.order_by(QualificationRow.id))
        if one.inputs.stack.repo == layer.stack.repo
    ]
    return with_layers_named(layer, below, policy, is_served=row.run == SERVICE)


def _chain(session: Session, row: QualificationRow) -> dict[str, Standing]:
    """Each unmerged prerequisite in a known repository, at the head that this layer rests on."""
    stack = row.inputs.stack
    by_repo: dict[str, dict[str, str | None]] = defaultdict(dict)
    for prerequisite in stack.prerequisites:
        if not prerequisite.merged:
            repo, key = split_name(prerequisite.pull)
            by_repo[repo.lower()][key] = prerequisite.head
    chain: dict[str, Standing] = {}
    for repo, heads in by_repo.items():
        if repo == stack.repo.lower():
            layers = _layers(session, row, row.pull.repository_id, row.run, heads)
        elif other := repositories.seen_from(session, row.pull.repository, repo):
            layers = _layers(session, row, other.id, SERVICE, heads)
        else:
            continue
        chain |= {repo + key: standing for key, standing in layers.items()}
    return chain


def _layers(
    session: Session,
    top: QualificationRow,
    repository_id: int,
    run: str,
    heads: dict[str, str | None],
) -> dict[str, Standing]:
    is_here = repository_id == top.pull.repository_id
    judged = QualificationRow
    query = select(*layer_columns(PullRow, judged)).outerjoin(
        judged, (judged.pull_id == PullRow.id) & (judged.run == run)
    )
    query = query.where(PullRow.repository_id == repository_id, PullRow.key.in_(heads))

    def is_let_off(row: LayerRow) -> bool:
        """A layer that was let off for its target still lands in this one's."""
        if not is_here or row.state != State.OUT_OF_SCOPE or top.state == State.OUT_OF_SCOPE:
            return False
        return session.get_one(judged, row.id).inputs.stack.target != top.inputs.stack.target

    rows = [LayerRow(*row) for row in session.execute(query)]
    base_tree = top.trees[0] if is_here else None
    layers = standings(rows, heads, base_tree, is_live=not top.superseded, is_void=is_let_off)
    if run != top.run:  # A check does not wait for the service.
        return {key: layer if layer.state.settled else UNJUDGED for key, layer in layers.items()}
    return layers


def _unresolved(row: PullRow) -> Qualification:
    pull, stuck = row.pull, row.tries >= PATIENCE
    standing = UNJUDGED if stuck else OPEN
    problem = Reason(
        code=Code.INFRASTRUCTURE,
        message=f"The pull's stack cannot be resolved: {row.problem}",
        next_step="See stackqual's own log, then redeliver it or change the pull."
        if is_withheld(row)
        else "Check the repository's URL and access to it. stackqual keeps trying.",
    )
    return Qualification(
        **pull.model_dump(include={"repo", "number", "title", "draft", "head"}),
        pull=pull.name,
        state=standing.state,
        verdict=standing.verdict,
        stack_verdict=standing.verdict,
        reasons=(problem,) if stuck else (),
        notes=(problem,) if row.tries and not stuck else (),
    )
