"""The qualification document of a pull, as it stands now.

``stack_verdict``, ``fresh`` and ``ready`` depend on other rows. They are worked out at each read,
so there is no moment in which a stored PASS speaks for a stack that has changed under it.
"""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from stackqual.domain.decisions import Approvals, person
from stackqual.domain.document import Qualification, Standing, is_ready, stack_verdict
from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.facts import Inputs
from stackqual.domain.pulls import split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import State, Verdict
from stackqual.gates.policy_file import parse_policy
from stackqual.store import decisions, groups, pulls, qualifications, repositories
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow, TargetRow
from stackqual.store.tables.decisions import DecisionRow

PATIENCE = 5
"""After this many failures to resolve a pull, its document says so. The tries go on."""

_OPEN = Standing(State.QUEUED)
_UNJUDGED = Standing(State.FINISHED, Verdict.INCONCLUSIVE)

# Building a statement costs more than running it, and every status request runs these.
_TARGET_AND_APPROVERS = (
    select(TargetRow.commit, TargetRow.pushes, DecisionRow.made_by)
    .select_from(RepositoryRow)
    .outerjoin(
        TargetRow,
        (TargetRow.repository_id == RepositoryRow.id) & (TargetRow.branch == bindparam("branch")),
    )
    .outerjoin(
        DecisionRow,
        (DecisionRow.change == bindparam("change"))
        & (DecisionRow.kind == "approval")
        & DecisionRow.ended.is_(None),
    )
    .where(RepositoryRow.id == bindparam("repository"))
    .order_by(DecisionRow.id)
)
_LAYERS = (
    select(
        PullRow.key,
        ((PullRow.stale > 0) & (PullRow.state == "open")).label("is_stale"),
        PullRow.tries,
        QualificationRow.id,
        QualificationRow.head,
        QualificationRow.state,
        QualificationRow.verdict,
        QualificationRow.trees,
    )
    .outerjoin(
        QualificationRow,
        (QualificationRow.pull_id == PullRow.id) & (QualificationRow.run == bindparam("run")),
    )
    .where(PullRow.repository_id == bindparam("repository"))
    .where(PullRow.key.in_(bindparam("keys", expanding=True)))
    .order_by(QualificationRow.id)
)


def find_repository(session: Session, repo: str) -> RepositoryRow:
    """The registered repository, or else what ``check`` has stored under that name."""
    row = repositories.find(session, repo) or repositories.find(session, repo, local=True)
    return row or repositories.registered(session, repo)


def find_pull(session: Session, repo: str, number: int) -> PullRow:
    repository = find_repository(session, repo)
    if row := pulls.find(session, repository.id, f"#{number}"):
        return row
    raise NotFoundError(f"{repository.name} has no pull {number} that stackqual has heard of.")


def find_open_pull(session: Session, repo: str, number: int) -> PullRow:
    """For those who would change it."""
    repositories.registered(session, repo)
    row = find_pull(session, repo, number)
    if row.state != "open":
        raise StackqualError(f"{row.pull.name} is {row.state}, so nothing can be asked of it.")
    return row


def pull_document(
    session: Session, pull: PullRow, latest: QualificationRow | None = None
) -> Qualification:
    """``latest`` spares a query, if the caller has read it."""
    if pull.stale and pull.state == "open":
        return _unresolved(pull)
    row = latest or qualifications.latest(session, pull.id)
    if row is None or row.head != pull.pull.head:
        raise NotFoundError(f"{pull.pull.name} has not been qualified at its present head.")
    return document(session, row)


def document(session: Session, row: QualificationRow) -> Qualification:
    stack, judgement, pull = row.inputs.stack, row.judgement, row.pull
    asked = {"repository": pull.repository_id, "branch": stack.target, "change": stack.change}
    found = session.execute(_TARGET_AND_APPROVERS, asked).all()
    tip = None if found[0].pushes else found[0].commit
    due = tip is None or tip not in (stack.base, row.stands_at)
    current = (
        not (row.superseded or pull.stale) and pull.state == "open" and row.head == pull.pull.head
    )
    own, chain = Standing(judgement.state, judgement.verdict), _chain(session, row)
    fresh = tip == stack.base and all(layer.same_base for layer in chain.values())
    approvals = _approvals(session, row, [each.made_by for each in found if each.made_by])
    return Qualification(
        **vars(stack) | vars(judgement) | {"title": pull.pull.title},
        id=row.id,
        stack_verdict=stack_verdict(own, chain),
        ready=current and is_ready(stack, judgement.verdict, due, approvals),
        fresh=fresh,
        requalification_due=due,
        approvals=approvals,
        policy=row.inputs.policy.name,
    )


def required_approvals(inputs: Inputs) -> int:
    """A pull's own policy may ask for more than the target's, and never for fewer."""
    file = inputs.policy
    asked = 0 if file.error else parse_policy(file.text, file.name).approvals
    return max(asked, inputs.own_policy.approvals if inputs.own_policy else 0)


def _approvals(session: Session, row: QualificationRow, approvers: Iterable[str]) -> Approvals:
    stack = row.inputs.stack
    if stack.number is None:
        each = (_of_member(session, row, pull) for pull in groups.members(session, row).values())
        return next((approvals for approvals in each if approvals.lacking), Approvals())
    people: dict[str, str] = {}
    for actor in approvers:
        people.setdefault(person(actor), actor)
    required = 0 if row.state == State.OUT_OF_SCOPE else required_approvals(row.inputs)
    return Approvals(required=required, by=tuple(people.values()))


def _of_member(session: Session, group: QualificationRow, pull: PullRow | None) -> Approvals:
    """Until the own change of its head is known, nobody has approved of that."""
    row = qualifications.latest(session, pull.id, SERVICE) if pull else None
    if pull and row and row.head == pull.pull.head:
        approving = decisions.holding(session, "approval", row.inputs.stack.change)
        return _approvals(session, row, (each.made_by for each in approving))
    is_judged = group.state != State.OUT_OF_SCOPE
    return Approvals(required=required_approvals(group.inputs) if is_judged else 0)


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
    asked = {"repository": repository_id, "keys": list(heads), "run": run}
    rows = session.execute(_LAYERS, asked).all()
    newest = {row.key: row for row in rows if row.id and heads[row.key] in (row.head, None)}
    layers = dict.fromkeys(heads, _UNJUDGED)
    for key, row in newest.items():
        # A layer that was let off for its target still lands in this one's.
        let_off = is_here and row.state == State.OUT_OF_SCOPE and top.state != State.OUT_OF_SCOPE
        if (
            let_off
            and session.get_one(QualificationRow, row.id).inputs.stack.target
            != top.inputs.stack.target
        ):
            continue
        verdict = Verdict(row.verdict) if row.verdict else None
        layers[key] = Standing(
            State(row.state), verdict, not is_here or row.trees[0] == top.trees[0]
        )
    if not top.superseded:
        for row in (row for row in rows if row.is_stale):
            layers[row.key] = _OPEN if row.tries < PATIENCE else _UNJUDGED
    if run != top.run:  # A check does not wait for the service.
        return {key: layer if layer.state.settled else _UNJUDGED for key, layer in layers.items()}
    return layers


def _unresolved(row: PullRow) -> Qualification:
    pull, stuck = row.pull, row.tries >= PATIENCE
    standing = _UNJUDGED if stuck else _OPEN
    problem = Reason(
        code=Code.INFRASTRUCTURE,
        message=f"The pull's stack cannot be resolved: {row.problem}",
        next_step="Check the repository's URL and access to it. stackqual keeps trying.",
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
