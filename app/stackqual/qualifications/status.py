"""Loads a pull's qualification document, which is its stored judgement and its current status.

The merge blockers, ``stack_verdict``, ``fresh`` and the layer that a reason blames all depend on
other rows. They are worked out at each read and never stored, so a stored PASS cannot outlive a
change to its stack.

There are three ways to read a pull's status, and all three pass it to ``core.merge_blockers``:

- ``pull_document`` handles every case, with a few queries. Start reading there.
- ``in_one_read`` handles the common case with one statement, for the route that scripts poll.
- The module ``summaries`` reads the status of thousands of pulls at once, for lists.

This module also decides when a document must show less: it removes output that may quote a private
repository, and withholds the verdict of a pull whose webhook could not be recorded. Its last
section serves the callers that wait for a verdict.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Row, bindparam, exists, func, select
from sqlalchemy.orm import Session, aliased

from stackqual.context import Context
from stackqual.core.document import (
    LayerStatus,
    Qualification,
    is_requalification_due,
    is_superseded,
    stack_verdict,
)
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.facts import Inputs
from stackqual.core.merge_blockers import MergeBlocker, PullStatus, merge_blockers
from stackqual.core.pulls import Pull, PullState
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import GateReport, Judgement, State, Verdict
from stackqual.core.reviews import Approvals, person_of
from stackqual.core.text import split_name
from stackqual.db import intake, pulls, qualifications, repositories, reviews
from stackqual.db.columns import now
from stackqual.db.database import JsonRows, read_one
from stackqual.db.lookup import find_pull, find_repository
from stackqual.db.qualifications import SERVICE, UNSETTLED
from stackqual.db.tables import (
    DecisionRow,
    LinkRow,
    PullPollRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    TargetRow,
)
from stackqual.qualifications.broken_prerequisite import (
    JudgedLayer,
    may_be_broken_from_below,
    reasons_naming_prerequisites,
)
from stackqual.stacks.policies import policy_of

MOST_RESOLVE_ATTEMPTS = 5
"""A pull is INCONCLUSIVE after this many failures to resolve its stack. The retries continue."""

_QUEUED = LayerStatus(State.QUEUED)
_UNJUDGED = LayerStatus(State.FINISHED, Verdict.INCONCLUSIVE)
_PRIVATE_TEXT = "This is withheld, since it may quote a private repository that is not shared."
_PRIVATE_STEP = "Those who can read both repositories can still open its items and logs."
_UNRECORDED = "a delivery about it could not be recorded."
"""The ``problem`` of a pull whose verdict is withheld. It is stored, so it must not change."""
_NEVER = timedelta(days=36_500)

_Document = TypeVar("_Document", bound=Qualification)
_Judged = QualificationRow | Row[*tuple[Any, ...]]
"""A qualification's row, or a result row that has the same columns."""


# A qualification with the state of its pull. The API publishes this class's name.
class PresentQualification(Qualification):
    pull_state: PullState
    """Only an open pull's qualification is kept up to date."""


class OtherHeadError(StackqualError):
    """The head that the service knows for the pull is not the one that the caller asked for."""


@dataclass(frozen=True)
class AwaitedVerdict:
    repo: str
    number: int
    head: str | None = None
    """The commit id that the pull must be at, or the start of it, in lower case."""


class _LayerRow(NamedTuple):
    """A pull and one of its qualifications. If it has none, ``id`` and what follows are null."""

    key: str
    is_stale: bool
    tries: int
    id: int
    head: str
    state: str
    verdict: str | None
    base_tree: str


def pull_document(session: Session, pull: PullRow) -> Qualification:
    """Return the document of the pull's current head, or a placeholder if the pull is stale."""
    if pull.stale and pull.state == "open":
        return placeholder_document(pull.pull, _judgement_while_resolving(pull), PullStatus())
    row = qualifications.latest(session, pull.id)
    if row is None or row.head != pull.pull.head:
        raise NotFoundError(f"{pull.pull.name} has not been qualified at its current head.")
    return qualification_document(session, row)


def qualification_document(
    session: Session, row: QualificationRow, *, replaced: bool = False
) -> Qualification:
    """Return a qualification's document. ``replaced`` means that the pull has a newer one."""
    pull, stack = row.pull, row.inputs.stack
    target = repositories.target(session, pull.repository_id, stack.target)
    tip = target.commit if target and not target.pushes else None
    status = PullStatus(
        state=pull.pull.state,
        superseded=is_row_superseded(row, replaced=replaced),
        local=pull.repository.local,
        requalification_due=is_requalification_due(tip, stack.base, row.stands_at),
        approvals=approvals_of(session, row),
    )
    chain = _chain(session, row)
    judgement = _with_prerequisites_named(session, row, chain)
    found = _assemble(Qualification, row, judgement, status, chain, tip, title=pull.pull.title)
    return without_private_output(session, pull.repository, found)


def document_without_chain(
    session: Session, row: QualificationRow, status: PullStatus
) -> Qualification:
    """Return a document without reading the layers below, given the status from ``summaries``.

    Its ``stack_verdict`` is null and ``fresh`` is false.
    """
    found = _assemble(Qualification, row, row.judgement, status, title=row.pull.pull.title)
    return without_private_output(session, row.pull.repository, found)


def placeholder_document(pull: Pull, judgement: Judgement, status: PullStatus) -> Qualification:
    """Return a document with no id, for a pull that has no qualification to show."""
    about = pull.model_dump(include={"repo", "number", "title", "draft", "head"})
    found = Qualification(
        **about, **vars(judgement), pull=pull.name, stack_verdict=judgement.verdict
    )
    return found.model_copy(update={"merge_blockers": merge_blockers(found, judgement, status)})


def is_row_superseded(row: QualificationRow, *, replaced: bool = False) -> bool:
    return is_superseded(
        replaced=replaced or row.superseded,
        judged_head=row.head,
        pull_head=row.pull.pull.head,
        pull_is_stale=bool(row.pull.stale),
    )


def _assemble(
    model: type[_Document],
    row: _Judged,
    judgement: Judgement,
    status: PullStatus,
    chain: Mapping[str, LayerStatus] | None = None,
    tip: str | None = None,
    **fields: object,
) -> _Document:
    """Build a document from a qualification's row and the pull's status.

    ``chain`` is None if the layers below were not read. ``tip`` is the target's commit.
    """
    stack, own = row.inputs.stack, LayerStatus(judgement.state, judgement.verdict)
    return model(
        **vars(stack) | vars(judgement) | fields,
        id=row.id,
        merge_blockers=merge_blockers(stack, judgement, status),
        stack_verdict=None if chain is None else stack_verdict(own, chain),
        fresh=chain is not None
        and tip == stack.base
        and all(layer.same_base for layer in chain.values()),
        requalification_due=status.requalification_due,
        approvals=status.approvals,
        policy=row.inputs.policy.name,
    )


def _judgement_while_resolving(pull: PullRow) -> Judgement:
    if not pull.tries:
        return Judgement(state=State.QUEUED)
    problem = Reason(
        code=Code.INFRASTRUCTURE,
        message=f"The pull's stack cannot be resolved: {pull.problem}",
        next_step="See stackqual's own log, then redeliver it or change the pull."
        if is_withheld(pull)
        else "Check the repository's URL and access to it. stackqual keeps trying.",
    )
    if pull.tries < MOST_RESOLVE_ATTEMPTS:
        return Judgement(state=State.QUEUED, notes=(problem,))
    return Judgement(state=State.FINISHED, verdict=Verdict.INCONCLUSIVE, reasons=(problem,))


# Approvals


def approvals_of(session: Session, row: QualificationRow) -> Approvals:
    """Return a pull's approvals. A merge group has those of its first pull that lacks some."""
    stack = row.inputs.stack
    if stack.number is None:
        members = pulls.group_members(session, row).values()
        each = (_member_approvals(session, row, member) for member in members)
        return next((approvals for approvals in each if approvals.lacking), Approvals())
    approving = reviews.valid_decisions(session, "approval", stack.change)
    return own_approvals(row.inputs, row.state, (each.made_by for each in approving))


def own_approvals(inputs: Inputs, state: str, approvers: Iterable[str]) -> Approvals:
    """Count each person once, against the number that the policy requires."""
    people: dict[str, str] = {}
    for approver in approvers:
        people.setdefault(person_of(approver), approver)
    # A pull's own policy may ask for more approvals than the target's, and never for fewer.
    policies = filter(None, [policy_of(inputs.policy), inputs.own_policy])
    required = max((policy.approvals for policy in policies), default=0)
    in_scope = state != State.OUT_OF_SCOPE
    return Approvals(required=required if in_scope else 0, by=tuple(people.values()))


def _member_approvals(session: Session, group: QualificationRow, pull: PullRow | None) -> Approvals:
    """Return a group member's approvals. It has none until its current own change is known."""
    row = qualifications.latest(session, pull.id, SERVICE) if pull else None
    if pull and row and row.head == pull.pull.head:
        return approvals_of(session, row)
    return own_approvals(group.inputs, group.state, ())


# The layers below


def _chain(session: Session, row: QualificationRow) -> dict[str, LayerStatus]:
    """Return the status of each unmerged prerequisite, at the head that this layer depends on.

    A prerequisite in a repository that is unknown or hidden is left out.
    """
    stack = row.inputs.stack
    by_repo: dict[str, dict[str, str | None]] = defaultdict(dict)
    for prerequisite in stack.prerequisites:
        if not prerequisite.merged:
            repo, key = split_name(prerequisite.pull)
            by_repo[repo.lower()][key] = prerequisite.head
    chain: dict[str, LayerStatus] = {}
    for repo, heads in by_repo.items():
        if repo == stack.repo.lower():
            layers = _layers_in(session, row, row.pull.repository_id, row.run, heads)
        elif other := repositories.find_readable(session, row.pull.repository, repo):
            layers = _layers_in(session, row, other.id, SERVICE, heads)
        else:
            continue
        chain |= {repo + key: layer for key, layer in layers.items()}
    return chain


def _layers_in(
    session: Session,
    top: QualificationRow,
    repository_id: int,
    run: str,
    heads: dict[str, str | None],
) -> dict[str, LayerStatus]:
    """Return the part of the chain below ``top`` that is in one repository."""
    is_here = repository_id == top.pull.repository_id
    judged = QualificationRow
    query = select(*_layer_columns(PullRow, judged)).outerjoin(
        judged, (judged.pull_id == PullRow.id) & (judged.run == run)
    )
    query = query.where(PullRow.repository_id == repository_id, PullRow.key.in_(heads))

    def counts(row: _LayerRow) -> bool:
        """Return whether a lower layer's qualification counts for ``top``.

        A layer that was judged out of scope for another target does not count, because merging
        ``top`` would land it on this target unchecked.
        """
        if not is_here or row.state != State.OUT_OF_SCOPE or top.state == State.OUT_OF_SCOPE:
            return True
        return session.get_one(judged, row.id).inputs.stack.target == top.inputs.stack.target

    rows = [_LayerRow(*row) for row in session.execute(query)]
    base_tree = top.trees[0] if is_here else None
    layers = _layer_statuses(rows, heads, base_tree, is_live=not top.superseded, counts=counts)
    if run != top.run:  # `stackqual check` does not wait for the service.
        return {key: layer if layer.state.settled else _UNJUDGED for key, layer in layers.items()}
    return layers


def _layer_columns(pull: type[PullRow], judged: type[QualificationRow]) -> tuple[Any, ...]:
    """Return the columns of a ``_LayerRow``."""
    of_pull = pull.key, (pull.stale > 0) & (pull.state == "open"), pull.tries
    base_tree = judged.trees[0].as_string()
    return *of_pull, judged.id, judged.head, judged.state, judged.verdict, base_tree


def _layer_statuses(
    rows: Sequence[_LayerRow],
    heads: Mapping[str, str | None],
    base_tree: str | None,
    *,
    is_live: bool,
    counts: Callable[[_LayerRow], bool] = lambda row: True,
) -> dict[str, LayerStatus]:
    """Return the status of each pull in ``heads``, from its newest qualification at that head.

    ``base_tree`` is None for another repository. ``is_live`` means that the layer on top has not
    been replaced, so it waits for any prerequisite whose stack is being resolved again.
    """
    rows = sorted((row for row in rows if row.key in heads), key=lambda row: row.id or 0)
    newest = {row.key: row for row in rows if row.id and heads[row.key] in (row.head, None)}
    layers = dict.fromkeys(heads, _UNJUDGED)
    for key, row in newest.items():
        if counts(row):
            verdict = Verdict(row.verdict) if row.verdict else None
            same_base = base_tree in (None, row.base_tree)
            layers[key] = LayerStatus(State(row.state), verdict, same_base, row.id)
    for row in rows:
        if is_live and row.is_stale:
            layers[row.key] = _QUEUED if row.tries < MOST_RESOLVE_ATTEMPTS else _UNJUDGED
    return layers


def _with_prerequisites_named(
    session: Session, row: QualificationRow, chain: Mapping[str, LayerStatus]
) -> Judgement:
    """Name the layer that broke the baseline. It is not stored, as layers finish in any order."""
    layer = JudgedLayer(row.inputs.stack, row.judgement)
    if not may_be_broken_from_below(layer) or (policy := policy_of(row.inputs.policy)) is None:
        return row.judgement
    ids = [one.qualification for one in chain.values() if one.qualification and one.same_base]
    lower = select(QualificationRow).where(QualificationRow.id.in_(ids))
    below = [
        JudgedLayer(one.inputs.stack, one.judgement)
        for one in session.scalars(lower.order_by(QualificationRow.id))
        if one.inputs.stack.repo == layer.stack.repo
    ]
    reasons = reasons_naming_prerequisites(layer, below, policy, is_served=row.run == SERVICE)
    return row.judgement.model_copy(update={"reasons": reasons})


# Reading a document with one statement
#
# Round trips are most of what the status route costs. Only the stored inputs say which target,
# own change and layers matter. The statement therefore fetches all of the repository's targets and
# all of the pull's approvals and linked pulls, and `in_one_read` picks from them.

_lower, _other = aliased(PullRow), aliased(QualificationRow)
_LATEST = select(func.max(_other.id)).where(_other.pull_id == PullRow.id).correlate(PullRow)
_TIPS = select(JsonRows(TargetRow.branch, TargetRow.commit)).where(
    TargetRow.repository_id == RepositoryRow.id, TargetRow.pushes == 0
)
_APPROVALS = select(JsonRows(DecisionRow.id, DecisionRow.change, DecisionRow.made_by)).where(
    DecisionRow.pull_id == PullRow.id, DecisionRow.kind == "approval", DecisionRow.ended.is_(None)
)
_linked_key = func.substr(LinkRow.link, func.length("pull:" + RepositoryRow.key) + 1)
_LAYERS = (
    select(JsonRows(*_layer_columns(_lower, _other)))
    .select_from(LinkRow)
    .join(_lower, (_lower.repository_id == RepositoryRow.id) & (_lower.key == _linked_key))
    .outerjoin(_other, (_other.pull_id == _lower.id) & (_other.run == QualificationRow.run))
    .where(LinkRow.pull_id == PullRow.id)
    .correlate(RepositoryRow, PullRow, QualificationRow)
)
_STATUS = (
    select(
        *(RepositoryRow.id.label("repository_id"), RepositoryRow.name, RepositoryRow.private),
        *(PullRow.pull, PullRow.stale),
        *(QualificationRow.id, QualificationRow.inputs, QualificationRow.judgement),
        *(QualificationRow.superseded, QualificationRow.stands_at),
        _TIPS.scalar_subquery().label("tips"),
        _APPROVALS.scalar_subquery().label("approvals"),
        _LAYERS.scalar_subquery().label("layers"),
    )
    .join_from(RepositoryRow, PullRow)
    .join(QualificationRow, QualificationRow.id == _LATEST.scalar_subquery())
    .where(RepositoryRow.key == bindparam("repo"), ~RepositoryRow.local)
    .where(PullRow.key == bindparam("key"), intake.NEWEST_DELIVERY.scalar_subquery().is_(None))
)


def in_one_read(
    context: Context, repo: str, number: int, head: str | None = None
) -> tuple[RepositoryRow, PresentQualification] | None:
    """Return a pull's document, and the columns of its repository that decide access.

    Return None if the caller has to use ``pull_document``. That is the case when a webhook is
    still queued, the pull is not found or not at ``head``, its qualification is superseded, its
    baseline is broken, or a layer is in another repository or out of scope.
    """
    key = repo.lower()
    row = read_one(context.database, _STATUS, {"repo": key, "key": f"#{number}"})
    if row is None or not row.pull.head.startswith(head or ""):
        return None
    pull, inputs, stack, judgement = row.pull, row.inputs, row.inputs.stack, row.judgement
    superseded = is_superseded(
        replaced=row.superseded,
        judged_head=stack.head,
        pull_head=pull.head,
        pull_is_stale=bool(row.stale),
    )
    if superseded or may_be_broken_from_below(JudgedLayer(stack, judgement)):
        return None
    layers = [_LayerRow(*layer) for layer in row.layers or ()]
    if any(layer.state == State.OUT_OF_SCOPE for layer in layers):
        return None
    known, heads = {(key, layer.key) for layer in layers}, {}
    for below in (one for one in stack.prerequisites if not one.merged):
        lower_repo, lower_key = split_name(below.pull)
        if (lower_repo.lower(), lower_key) not in known:
            return None
        heads[lower_key] = below.head

    tip = dict(row.tips or ()).get(stack.target)
    approvals = sorted(row.approvals or ())
    approvers = (by for _, change, by in approvals if change and change == stack.change)
    status = PullStatus(
        state=pull.state,
        requalification_due=is_requalification_due(tip, stack.base, row.stands_at),
        approvals=own_approvals(inputs, judgement.state, approvers),
    )
    chain = _layer_statuses(layers, heads, inputs.base_tree, is_live=True)
    about = {"title": pull.title, "pull_state": pull.state}
    repository = RepositoryRow(
        id=row.repository_id, key=key, name=row.name, private=row.private, local=False
    )
    return repository, _assemble(PresentQualification, row, judgement, status, chain, tip, **about)


# Code from private repositories


def repositories_used(found: Qualification) -> set[str]:
    """Return the other repositories whose code the qualification's builds and gates could see."""
    known = (split_name(one.pull)[0] for one in found.prerequisites if one.head)
    return {name for name in known if name.lower() != found.repo.lower()}


def without_private_output(session: Session, viewer: RepositoryRow, found: _Document) -> _Document:
    """Remove all that commands printed, if they could see a repository that is now hidden.

    Verdicts, codes and counts stay.
    """
    if not repositories.hidden(session, viewer, repositories_used(found)):
        return found

    def reason(one: Reason) -> Reason:
        return Reason(code=one.code, message=_PRIVATE_TEXT, next_step=_PRIVATE_STEP, gate=one.gate)

    def blocker(one: MergeBlocker) -> MergeBlocker:
        if one.reason and one.pulls:
            return one.model_copy(update={"message": one.reason.cause, "pulls": ()})
        return one

    def gate(one: GateReport) -> GateReport:
        kept = {"name", "kind", "outcome", "required", "attested", "counts", "log", "runs"}
        return GateReport(**{name: getattr(one, name) for name in kept}, summary=_PRIVATE_TEXT)

    return found.model_copy(
        update={
            "reasons": tuple(dict.fromkeys(map(reason, found.reasons))),
            "notes": tuple(dict.fromkeys(map(reason, found.notes))),
            "merge_blockers": tuple(dict.fromkeys(map(blocker, found.merge_blockers))),
            "gates": tuple(map(gate, found.gates)),
            "builds": tuple(one.model_copy(update={"message": ""}) for one in found.builds),
            "probe": (),
        }
    )


# Withholding the verdict of a pull whose webhook could not be recorded


def withhold_verdict(session: Session, row: PullRow, missed: datetime) -> None:
    """Make a pull INCONCLUSIVE, because a webhook about it could not be recorded.

    The stored pull may be out of date, so judging it again would prove nothing. ``missed`` is the
    time of the lost version. Nothing is withheld if a later version is already known.
    """
    read = session.get(PullPollRow, (row.repository_id, row.pull.number))
    if _is_late(row, missed) or (read and read.updated_at and read.updated_at >= missed):
        return
    pulls.mark_changed(session, row)
    row.updated_at, row.problem = missed, _UNRECORDED
    stop_resolving(row)


def release_verdict(session: Session, row: PullRow, recorded: datetime) -> None:
    """Stop withholding the verdict, if the version just recorded is no older than the lost one."""
    if is_withheld(row) and not _is_late(row, recorded):
        row.problem = None
        pulls.mark_changed(session, row)


def is_withheld(row: PullRow) -> bool:
    return row.problem == _UNRECORDED


def stop_resolving(row: PullRow) -> None:
    """Stop trying to resolve the pull's stack, which leaves the pull INCONCLUSIVE."""
    row.tries, row.retry_at = MOST_RESOLVE_ATTEMPTS, now() + _NEVER


def _is_late(row: PullRow, version: datetime) -> bool:
    return row.updated_at is not None and version < row.updated_at


# Waiting for a verdict


def current_document(context: Context, awaited: AwaitedVerdict) -> PresentQualification:
    with context.database.read() as session:
        return _awaited_document(session, awaited)


def document_if_decided(context: Context, awaited: AwaitedVerdict) -> PresentQualification | None:
    """Return None while further waiting could still bring a ``stack_verdict``."""
    with context.database.read() as session:
        return _if_decided(session, awaited)


def answerable(context: Context, among: Collection[AwaitedVerdict]) -> list[AwaitedVerdict]:
    """Return the awaited verdicts that are available now, or that will never come.

    One query first rules out the pulls whose qualifications are still running.
    """
    newer = aliased(QualificationRow)
    running = (
        select(RepositoryRow.name, PullRow.key)
        .select_from(QualificationRow)
        .join(PullRow)
        .join(RepositoryRow)
        .where(UNSETTLED, QualificationRow.run == SERVICE, PullRow.stale == 0)
        .where(~exists().where(newer.pull_id == PullRow.id, newer.id > QualificationRow.id))
    )
    with context.database.read() as session:
        busy = {(repo, key) for repo, key in session.execute(running)}
        rest = [one for one in among if (one.repo, f"#{one.number}") not in busy]
        return [one for one in rest if _has_answer(session, one)]


def _has_answer(session: Session, awaited: AwaitedVerdict) -> bool:
    try:
        return _if_decided(session, awaited) is not None
    except NotFoundError:
        return True


def _awaited_document(session: Session, awaited: AwaitedVerdict) -> PresentQualification:
    pull = find_pull(session, awaited.repo, awaited.number)
    if awaited.head and not pull.pull.head.startswith(awaited.head):
        raise OtherHeadError(
            f"The head of {pull.pull.name} is {pull.pull.head[:10]}, not {awaited.head[:10]}: "
            "stackqual has not received that push yet, or a later push has replaced it."
        )
    return PresentQualification(**dict(pull_document(session, pull)), pull_state=pull.pull.state)


def _if_decided(session: Session, awaited: AwaitedVerdict) -> PresentQualification | None:
    try:
        found = _awaited_document(session, awaited)
    except (OtherHeadError, NotFoundError):
        if awaited.head:  # The webhook for the push, or for opening the pull, may be on its way.
            return None
        raise
    if found.stack_verdict or found.pull_state != "open":
        return found
    # A stack that is out of scope from top to bottom never gets a verdict.
    if found.state is not State.OUT_OF_SCOPE:
        return None
    here = find_repository(session, awaited.repo)
    below = (one.pull for one in found.prerequisites if not one.merged)
    return None if any(_is_unsettled(session, here, name) for name in below) else found


def _is_unsettled(session: Session, here: RepositoryRow, name: str) -> bool:
    repo, key = split_name(name)
    repository = repositories.find_readable(session, here, repo)
    if pull := repository and pulls.find(session, repository.id, key):
        with suppress(NotFoundError):
            return not pull_document(session, pull).state.settled
    return False
