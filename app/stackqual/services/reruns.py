"""A person's request to qualify a pull again."""

from stackqual.domain.errors import StackqualError
from stackqual.domain.facts import Rerun
from stackqual.domain.wording import suggestion
from stackqual.services.context import Context, TaskName
from stackqual.services.documents import find_pull
from stackqual.store import qualifications, repositories


def check_gates(asked: tuple[str, ...], known: list[str]) -> None:
    for name in asked:
        if name not in known:
            raise StackqualError(f"The policy has no gate {name!r}. {suggestion(name, known)}")


def request_rerun(context: Context, repo: str, number: int, rerun: Rerun) -> None:
    with context.database.write() as session:
        repositories.registered(session, repo)
        row = find_pull(session, repo, number)
        if row.state != "open":
            raise StackqualError(f"{row.pull.name} is {row.state}, so it cannot be rerun.")
        current = qualifications.latest(session, row.id)
        if current and current.judgement.gates:
            check_gates(rerun.gates, [gate.name for gate in current.judgement.gates])
        row.rerun = rerun.joined(row.rerun)
        row.stale, row.tries, row.retry_at = row.stale + 1, 0, None
    context.send(TaskName.REFRESH)
