"""A person's request to qualify a pull again."""

from stackqual.domain.errors import StackqualError
from stackqual.domain.facts import Rerun
from stackqual.domain.wording import suggestion
from stackqual.services.context import Context, TaskName
from stackqual.services.documents import find_open_pull
from stackqual.store import audit, pulls, qualifications


def check_gates(asked: tuple[str, ...], known: list[str]) -> None:
    for name in asked:
        if name not in known:
            raise StackqualError(f"The policy has no gate {name!r}. {suggestion(name, known)}")


def request_rerun(context: Context, repo: str, number: int, rerun: Rerun, by: str) -> None:
    with context.database.write() as session:
        row = find_open_pull(session, repo, number)
        current = qualifications.latest(session, row.id)
        if current and current.judgement.gates:
            check_gates(rerun.gates, [gate.name for gate in current.judgement.gates])
        row.rerun = rerun.joined(row.rerun)
        row.stale, row.tries, row.retry_at = row.stale + 1, 0, None
        pulls.touch_above(session, row)
        action = "probe" if rerun.probe else "rerun" if rerun != Rerun() else "requalify"
        audit.record(session, by, action, row.pull.name, ", ".join(rerun.gates))
    context.send(TaskName.REFRESH)
