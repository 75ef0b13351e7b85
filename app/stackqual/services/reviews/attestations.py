"""Takes labs' results, and tells labs what awaits them."""

import json
from collections.abc import Collection, Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.attestations import Attestation, LabResult, address
from stackqual.domain.errors import StackqualError
from stackqual.domain.records import Record
from stackqual.domain.reports import Outcome, Verdict
from stackqual.domain.wording import listed, suggestion
from stackqual.services.context import Context
from stackqual.services.judging.advance import rejudge, rejudging
from stackqual.services.judging.policies import policy_of
from stackqual.services.lookup import find_pull, find_repository
from stackqual.services.stacks import merge_groups
from stackqual.services.views.paging import Page, Window, count
from stackqual.store import attestations, audit, qualifications, repositories
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import PullRow, QualificationRow
from stackqual.store.tables.attestations import AttestationRow

MOST_RESULTS = 25
"""For one gate and candidate. Past it, only a result that says something new is taken."""


class Awaited(Record):
    """A gate that waits for a lab."""

    pull: str
    number: int | None
    """Null for a merge group."""
    title: str
    draft: bool
    qualification: int
    verdict: Verdict | None
    """Null while other gates run. A lab that is short of time can leave out what fails anyway."""
    gate: str
    commit: str
    """The candidate, which is what to test."""
    baseline: str
    elsewhere: dict[str, str]
    """The tree of each other repository that holds a prerequisite."""
    from_outsiders: bool
    """It holds approved code of people without write access, which workers run only sandboxed."""
    address: str
    """Where to post the result."""


def attest(
    context: Context, repo: str, number: int | None, result: LabResult, by: str
) -> tuple[Attestation, bool]:
    """The record, and whether it is new. With no number, the commit is a merge group's."""
    with rejudging(context) as session:
        repositories.registered(session, repo)
        pull = find_pull(session, repo, number) if number else _group(session, repo, result.commit)
        session.refresh(pull, with_for_update=True)
        if retried := attestations.find(session, pull.id, result, by):
            return retried, False
        row = _present(session, pull)
        _check_gate(row, result.gate)
        _check_candidate(row, result)
        _check_room(attestations.of_candidate(session, row).get(result.gate, ()), result)
        added = attestations.add(session, pull.id, result, by)
        detail = f"{result.gate}: {result.outcome} at {result.commit}"
        audit.record(session, by, "attest", pull.pull.name, detail)
        rejudge(context, session, pull)
    return added, True


def of_pull(context: Context, repo: str, number: int, window: Window) -> Page[Attestation]:
    with context.database.read() as session:
        query = select(AttestationRow).filter_by(pull_id=find_pull(session, repo, number).id)
        rows = session.scalars(window.cut(query.order_by(AttestationRow.id.desc())))
        return window.holding(list(map(attestations.attestation_of, rows)), count(session, query))


def awaited(context: Context, repo: str, gates: Collection[str], window: Window) -> Page[Awaited]:
    """Oldest first. With no gates named, of all."""
    judged = QualificationRow
    query = select(judged).join(PullRow).where(PullRow.state == "open", PullRow.stale == 0)
    query = query.where(judged.run == SERVICE, ~judged.superseded)
    with context.database.read() as session:
        query = query.where(PullRow.repository_id == find_repository(session, repo).id)
        rows = session.scalars(query.order_by(judged.id).execution_options(yield_per=100))
        found = [one for row in rows for one in _awaited(row) if not gates or one.gate in gates]
    return window.holding(found[window.offset : window.offset + window.per_page], len(found))


def _awaited(row: QualificationRow) -> Iterator[Awaited]:
    """An outsider's gates are ``not_run`` until it is approved, so no lab is sent its code."""
    stack = row.inputs.stack
    if not (stack.baseline and stack.candidate and (where := address(stack))):
        return
    for gate in row.judgement.gates:
        if gate.attested and gate.outcome is Outcome.INCONCLUSIVE and gate.detail.get("awaiting"):
            yield Awaited(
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


def _group(session: Session, repo: str, commit: str) -> PullRow:
    groups = merge_groups.open_groups(session, repositories.registered(session, repo))
    if found := next((group for group in groups if group.pull.head == commit), None):
        return found
    heads = listed(group.pull.head for group in groups)
    present = f"The present ones are at {heads}." if heads else "None is open."
    raise StackqualError(f"No merge group has the candidate {commit!r}. {present}")


def _present(session: Session, pull: PullRow) -> QualificationRow:
    if pull.state != "open":
        raise StackqualError(f"{pull.pull.name} is {pull.state}, so it takes no more results.")
    row = qualifications.latest(session, pull.id, SERVICE)
    if row is None or row.superseded or row.head != pull.pull.head:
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


def _check_candidate(row: QualificationRow, result: LabResult) -> None:
    stack, elsewhere = row.inputs.stack, row.inputs.elsewhere
    if stack.candidate is None:
        raise StackqualError(f"{stack.pull} has no candidate; its qualification says why.")
    if result.commit != (present := stack.candidate.commit):
        what = "is not the candidate"
        if result.commit == stack.head:
            what = "is the head as pushed, not the candidate"
        elif present.startswith(result.commit):
            what = "is not all 40 digits"
        raise StackqualError(
            f"{result.commit!r} {what}. The present candidate of {stack.pull} is {present}."
        )
    if result.elsewhere != elsewhere:
        raise StackqualError(
            f"With the present prerequisites of {stack.pull}, elsewhere is {json.dumps(elsewhere)}."
        )


def _check_room(earlier: Collection[Attestation], result: LabResult) -> None:
    """The limit must not let a heap of passes keep a failure out."""
    said = {(one.outcome, one.baseline) for one in earlier}
    if len(earlier) >= MOST_RESULTS and (result.outcome, result.baseline) in said:
        raise StackqualError(
            f"Gate {result.gate} has {MOST_RESULTS} results for this candidate, which is the "
            "limit, and this outcome is among them."
        )
