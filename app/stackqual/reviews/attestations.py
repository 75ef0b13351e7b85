"""Records the results that labs report for external gates, and lists the gates that await one."""

import json
from collections.abc import Collection, Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.document import is_superseded
from stackqual.core.errors import StackqualError
from stackqual.core.records import Record
from stackqual.core.reports import Outcome, Verdict
from stackqual.core.reviews import Attestation, AttestationRequest, attestation_path
from stackqual.core.text import listed, suggestion
from stackqual.db import audit, qualifications, repositories, reviews
from stackqual.db.lookup import find_pull, find_repository
from stackqual.db.paging import Page, Window, count
from stackqual.db.qualifications import SERVICE
from stackqual.db.tables import AttestationRow, PullRow, QualificationRow
from stackqual.qualifications import merge_groups
from stackqual.qualifications.advance import rejudge, rejudging
from stackqual.stacks.policies import policy_of

MOST_RESULTS = 25
"""The limit for one gate and candidate. Beyond it, only a new outcome is accepted."""


class AwaitedAttestation(Record):
    """A gate that waits for a lab."""

    pull: str
    number: int | None
    """Null for a merge group."""
    title: str
    draft: bool
    qualification: int
    verdict: Verdict | None
    """Null while other gates run. A lab that is short of time can skip a pull that fails anyway."""
    gate: str
    commit: str
    """The candidate's commit, which is the one to test."""
    baseline: str
    elsewhere: dict[str, str]
    """The tree of each other repository that contains a prerequisite."""
    from_outsiders: bool
    """Whether the candidate contains approved code by people without write access.

    Workers run such code only in a sandbox.
    """
    address: str
    """Where to post the result."""


def attest(
    context: Context, repo: str, number: int | None, result: AttestationRequest, by: str
) -> tuple[Attestation, bool]:
    """Record a lab's result, and return the attestation and whether it is new.

    Without a ``number``, the result is for the merge group whose head is the result's commit.
    """
    with rejudging(context) as session:
        repositories.registered(session, repo)
        pull = (
            find_pull(session, repo, number)
            if number
            else _merge_group_at(session, repo, result.commit)
        )
        session.refresh(pull, with_for_update=True)
        if duplicate := reviews.find_attestation(session, pull.id, result, by):
            return duplicate, False
        row = _current_qualification(session, pull)
        _check_gate(row, result.gate)
        _check_candidate(row, result)
        _check_limit(reviews.candidate_attestations(session, row).get(result.gate, ()), result)
        added = reviews.add_attestation(session, pull.id, result, by)
        detail = f"{result.gate}: {result.outcome} at {result.commit}"
        audit.record(session, by, "attest", pull.pull.name, detail)
        rejudge(context, session, pull)
    return added, True


def list_attestations(
    context: Context, repo: str, number: int, window: Window
) -> Page[Attestation]:
    """A pull's attestations, newest first."""
    with context.database.read() as session:
        query = select(AttestationRow).filter_by(pull_id=find_pull(session, repo, number).id)
        rows = session.scalars(window.cut(query.order_by(AttestationRow.id.desc())))
        return window.page_of(list(map(reviews.attestation_of, rows)), count(session, query))


def list_awaited(
    context: Context, repo: str, gates: Collection[str], window: Window
) -> Page[AwaitedAttestation]:
    """The gates that await a lab, oldest first. ``gates`` narrows the list, unless it is empty."""
    judged = QualificationRow
    query = select(judged).join(PullRow).where(PullRow.state == "open", PullRow.stale == 0)
    query = query.where(judged.run == SERVICE, ~judged.superseded)
    with context.database.read() as session:
        query = query.where(PullRow.repository_id == find_repository(session, repo).id)
        rows = session.scalars(query.order_by(judged.id).execution_options(yield_per=100))
        found = [one for row in rows for one in _awaited(row) if not gates or one.gate in gates]
    return window.page_of(window.part(found), len(found))


def _awaited(row: QualificationRow) -> Iterator[AwaitedAttestation]:
    """The gates of one qualification that await a lab.

    An outsider's gates are ``not_run`` until the run is approved, so no lab gets unapproved code.
    """
    stack = row.inputs.stack
    if not (stack.baseline and stack.candidate and (where := attestation_path(stack))):
        return
    for gate in row.judgement.gates:
        if gate.attested and gate.outcome is Outcome.INCONCLUSIVE and gate.detail.get("awaiting"):
            yield AwaitedAttestation(
                **stack.model_dump(include={"pull", "number", "title", "draft"}),
                qualification=row.id,
                verdict=row.judgement.verdict,
                gate=gate.name,
                commit=stack.candidate.commit,
                baseline=stack.baseline.commit,
                elsewhere=row.inputs.elsewhere,
                from_outsiders=bool(stack.outsiders),
                address=where,
            )


def _merge_group_at(session: Session, repo: str, commit: str) -> PullRow:
    groups = merge_groups.open_groups(session, repositories.registered(session, repo))
    if found := next((group for group in groups if group.pull.head == commit), None):
        return found
    heads = listed(group.pull.head for group in groups)
    hint = f"The open ones are at {heads}." if heads else "None is open."
    raise StackqualError(f"No merge group has the candidate {commit!r}. {hint}")


def _current_qualification(session: Session, pull: PullRow) -> QualificationRow:
    if pull.state != "open":
        raise StackqualError(f"{pull.pull.name} is {pull.state}, so it takes no more results.")
    row = qualifications.latest(session, pull.id, SERVICE)
    # A result is accepted while the stack is being resolved again, because it names its candidate.
    if row is None or is_superseded(
        replaced=row.superseded, judged_head=row.head, pull_head=pull.pull.head, pull_is_stale=False
    ):
        raise StackqualError(
            f"The candidate of {pull.pull.name} at head {pull.pull.head} is still being composed; "
            "ask for it again shortly."
        )
    return row


def _check_gate(row: QualificationRow, name: str) -> None:
    policy, stack = policy_of(row.inputs.policy), row.inputs.stack
    gates = {n: gate for n, gate in policy.gates.items() if gate.attested} if policy else {}
    if name not in gates:
        hint = suggestion(name, gates)
        raise StackqualError(f"The policy of {stack.pull} has no external gate {name!r}. {hint}")


def _check_candidate(row: QualificationRow, result: AttestationRequest) -> None:
    stack, elsewhere = row.inputs.stack, row.inputs.elsewhere
    if stack.candidate is None:
        raise StackqualError(f"{stack.pull} has no candidate; its qualification says why.")
    if result.commit != (current := stack.candidate.commit):
        what = "is not the candidate"
        if result.commit == stack.head:
            what = "is the head as pushed, not the candidate"
        elif current.startswith(result.commit):
            what = "is not all 40 digits"
        raise StackqualError(
            f"{result.commit!r} {what}. The current candidate of {stack.pull} is {current}."
        )
    if result.elsewhere != elsewhere:
        raise StackqualError(
            f"With the current prerequisites of {stack.pull}, elsewhere is {json.dumps(elsewhere)}."
        )


def _check_limit(earlier: Collection[Attestation], result: AttestationRequest) -> None:
    """Refuse only repeated outcomes, so that many passes cannot keep a failure out."""
    seen = {(one.outcome, one.baseline) for one in earlier}
    if len(earlier) >= MOST_RESULTS and (result.outcome, result.baseline) in seen:
        raise StackqualError(
            f"Gate {result.gate} has {MOST_RESULTS} results for this candidate, which is the "
            "limit, and this outcome is among them."
        )
