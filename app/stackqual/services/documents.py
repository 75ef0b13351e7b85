"""The qualification document of a pull, as it stands now.

``stack_verdict``, ``fresh`` and ``ready`` depend on other rows. They are worked out at each read,
so there is no moment in which a stored PASS speaks for a stack that has changed under it.
"""

from collections import defaultdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.decisions import Approvals
from stackqual.domain.document import Qualification, Standing, is_ready, stack_verdict
from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.facts import Inputs
from stackqual.domain.pulls import split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import State, Verdict
from stackqual.gates.policy_file import parse_policy
from stackqual.store import decisions, groups, pulls, qualifications, repositories
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow

PATIENCE = 5
"""After this many failures to resolve a pull, its document says so. The tries go on."""

_OPEN = Standing(State.QUEUED)
_UNJUDGED = Standing(State.FINISHED, Verdict.INCONCLUSIVE)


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


def pull_document(session: Session, pull: PullRow) -> Qualification:
    if pull.stale and pull.state == "open":
        return _unresolved(pull)
    row = qualifications.latest(session, pull.id)
    if row is None or row.head != pull.pull.head:
        raise NotFoundError(f"{pull.pull.name} has not been qualified at its present head.")
    return document(session, row)


def document(session: Session, row: QualificationRow) -> Qualification:
    stack, judgement, pull = row.inputs.stack, row.judgement, row.pull
    target = repositories.target(session, pull.repository_id, stack.target)
    tip = target.commit if target and not target.pushes else None
    due = tip is None or tip not in (stack.base, row.stands_at)
    current = (
        not (row.superseded or pull.stale) and pull.state == "open" and row.head == pull.pull.head
    )
    own, chain = Standing(judgement.state, judgement.verdict), _chain(session, row)
    fresh = tip == stack.base and all(layer.same_base for layer in chain.values())
    approvals = _approvals(session, row)
    return Qualification(
        **dict(stack) | dict(judgement) | {"title": pull.pull.title},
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


def _approvals(session: Session, row: QualificationRow) -> Approvals:
    stack = row.inputs.stack
    if stack.number is None:
        each = (_of_member(session, row, pull) for pull in groups.members(session, row).values())
        return next((approvals for approvals in each if approvals.lacking), Approvals())
    by = decisions.approvers(session, [stack.change]).get(stack.change, ()) if stack.change else ()
    required = 0 if row.state == State.OUT_OF_SCOPE else required_approvals(row.inputs)
    return Approvals(required=required, by=by)


def _of_member(session: Session, group: QualificationRow, pull: PullRow | None) -> Approvals:
    """Until the own change of its head is known, nobody has approved of that."""
    row = qualifications.latest(session, pull.id, SERVICE) if pull else None
    if pull and row and row.head == pull.pull.head:
        return _approvals(session, row)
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
    below = PullRow.repository_id == repository_id, PullRow.key.in_(heads)
    judged = QualificationRow
    query = select(PullRow.key, judged.id, judged.head, judged.state, judged.verdict, judged.trees)
    rows = session.execute(query.join(judged).where(*below, judged.run == run).order_by(judged.id))
    newest = {row.key: row for row in rows if heads[row.key] in (row.head, None)}
    layers = dict.fromkeys(heads, _UNJUDGED)
    for key, row in newest.items():
        # A layer that was let off for its target still lands in this one's.
        let_off = is_here and row.state == State.OUT_OF_SCOPE and top.state != State.OUT_OF_SCOPE
        if (
            let_off
            and session.get_one(judged, row.id).inputs.stack.target != top.inputs.stack.target
        ):
            continue
        verdict = Verdict(row.verdict) if row.verdict else None
        layers[key] = Standing(
            State(row.state), verdict, not is_here or row.trees[0] == top.trees[0]
        )
    if not top.superseded:
        stale = select(PullRow.key, PullRow.tries).where(PullRow.stale > 0, PullRow.state == "open")
        for key, tries in session.execute(stale.where(*below)):
            layers[key] = _OPEN if tries < PATIENCE else _UNJUDGED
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
