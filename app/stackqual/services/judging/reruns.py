"""A person's request to qualify a pull again."""

from sqlalchemy.orm import Session

from stackqual.domain.errors import StackqualError
from stackqual.domain.facts import Rerun
from stackqual.domain.wording import suggestion
from stackqual.services.context import Context, TaskName
from stackqual.services.judging.policies import policy_of
from stackqual.services.lookup import find_open_pull
from stackqual.store import audit, pulls, qualifications
from stackqual.store.tables import PullRow


def check_gates(asked: tuple[str, ...], known: list[str]) -> None:
    for name in asked:
        if name not in known:
            raise StackqualError(f"The policy has no gate {name!r}. {suggestion(name, known)}")


def request_rerun(context: Context, repo: str, number: int, rerun: Rerun, by: str) -> None:
    with context.database.write() as session:
        record_rerun(session, find_open_pull(session, repo, number), rerun, by)
    context.send(TaskName.REFRESH)


def record_rerun(session: Session, row: PullRow, rerun: Rerun, by: str) -> None:
    """For a merge group too, and for a caller who must note in one transaction that it asked."""
    if current := qualifications.latest(session, row.id):
        policy = policy_of(current.inputs.policy)
        judged = [gate.name for gate in current.judgement.gates]
        if known := judged or list(policy.gates if policy else ()):
            check_gates(rerun.gates, known)
    row.rerun = rerun.joined(row.rerun)
    pulls.mark_stale(row)
    pulls.touch_above(session, row)
    asked = {"probe": rerun.probe, "run_full": rerun.full, "rerun": rerun.everything or rerun.gates}
    for action in list(filter(asked.get, asked)) or ["requalify"]:
        audit.record(session, by, action, row.pull.name, ", ".join(rerun.gates))
