"""A pull's document from one statement, since round trips are most of what a status costs.

Which target, change and layers count is inside the stored inputs. So the statement brings all
that could, and the choice is made here. The rules are those of ``documents``.
"""

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import aliased

from stackqual.domain.broken_below import Judged, may_be_from_below
from stackqual.domain.pulls import split_name
from stackqual.domain.reports import State
from stackqual.services.context import Context
from stackqual.services.judging import documents
from stackqual.services.judging.awaited import Awaited, PresentQualification
from stackqual.services.judging.chains import LayerRow, layer_columns, standings
from stackqual.store import backlog
from stackqual.store.statements import Gathered, read_one
from stackqual.store.tables import LinkRow, PullRow, QualificationRow, RepositoryRow, TargetRow
from stackqual.store.tables.decisions import DecisionRow

_lower, _other = aliased(PullRow), aliased(QualificationRow)
_LATEST = select(func.max(_other.id)).where(_other.pull_id == PullRow.id).correlate(PullRow)
_TIPS = select(Gathered(TargetRow.branch, TargetRow.commit)).where(
    TargetRow.repository_id == RepositoryRow.id, TargetRow.pushes == 0
)
_APPROVALS = select(Gathered(DecisionRow.id, DecisionRow.change, DecisionRow.made_by)).where(
    DecisionRow.pull_id == PullRow.id, DecisionRow.kind == "approval", DecisionRow.ended.is_(None)
)
_linked_key = func.substr(LinkRow.link, func.length("pull:" + RepositoryRow.key) + 1)
_LAYERS = (
    select(Gathered(*layer_columns(_lower, _other)))
    .select_from(LinkRow)
    .join(_lower, (_lower.repository_id == RepositoryRow.id) & (_lower.key == _linked_key))
    .outerjoin(_other, (_other.pull_id == _lower.id) & (_other.run == QualificationRow.run))
    .where(LinkRow.pull_id == PullRow.id)
    .correlate(RepositoryRow, PullRow, QualificationRow)
)
_STATUS = (
    select(
        RepositoryRow.id.label("repository_id"),
        RepositoryRow.name,
        RepositoryRow.private,
        PullRow.pull,
        QualificationRow.id,
        QualificationRow.inputs,
        QualificationRow.judgement,
        QualificationRow.stands_at,
        _TIPS.scalar_subquery().label("tips"),
        _APPROVALS.scalar_subquery().label("approvals"),
        _LAYERS.scalar_subquery().label("layers"),
    )
    .join_from(RepositoryRow, PullRow)
    .join(QualificationRow, QualificationRow.id == _LATEST.scalar_subquery())
    .where(RepositoryRow.key == bindparam("repo"), ~RepositoryRow.local)
    .where(PullRow.key == bindparam("key"), PullRow.stale == 0, ~QualificationRow.superseded)
    .where(backlog.NEWEST.scalar_subquery().is_(None))
)


def in_one_read(
    context: Context, awaited: Awaited
) -> tuple[RepositoryRow, PresentQualification] | None:
    """What ``awaited.present`` would give, and as much of the repository as decides access.

    None where that has more to do: for a delivery in the backlog, an error, a pull that is being
    resolved, a baseline that is broken, or a layer that is in another repository or out of scope.
    """
    key = awaited.repo.lower()
    row = read_one(context.database, _STATUS, {"repo": key, "key": f"#{awaited.number}"})
    if row is None:
        return None
    pull, inputs, stack = row.pull, row.inputs, row.inputs.stack
    if stack.head != pull.head or not pull.head.startswith(awaited.head or ""):
        return None
    if may_be_from_below(Judged(stack, row.judgement)):
        return None
    layers = [LayerRow(*layer) for layer in row.layers or ()]
    known = {(key, layer.key) for layer in layers}
    heads = {}
    for below in (one for one in stack.prerequisites if not one.merged):
        repo, lower = split_name(below.pull)
        if (repo.lower(), lower) not in known:
            return None
        heads[lower] = below.head
    if any(layer.state == State.OUT_OF_SCOPE for layer in layers):
        return None
    approvals = sorted(row.approvals or ())
    approvers = (by for _, change, by in approvals if change and change == stack.change)
    document = documents.assembled(
        PresentQualification,
        row,
        tip=dict(row.tips or ()).get(stack.target),
        chain=standings(layers, heads, inputs.base_tree, is_live=True),
        approvals=documents.own_approvals(inputs, row.judgement.state, approvers),
        is_current=pull.state == "open",
        title=pull.title,
        pull_state=pull.state,
    )
    repository = RepositoryRow(
        id=row.repository_id, key=key, name=row.name, private=row.private, local=False
    )
    return repository, document
